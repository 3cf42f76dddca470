//! `check`, which needs no hub.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect},
};

use crate::support::*;

async fn check(arguments: &[&str]) -> (i32, String) {
    let home = Storage::on_sqlite();
    let outcome = run(command().arg("check").args(arguments).current_dir(home.path(""))).await;
    assert_eq!(std::fs::read_dir(home.path("")).unwrap().count(), 0, "it stores nothing");
    outcome
}

async fn site_that_blocks_gptbot() -> Site {
    Site::start(|path, agent| match path {
        "/robots.txt" => StatusCode::NOT_FOUND.into_response(),
        "/" if agent.contains("GPTBot") => (StatusCode::FORBIDDEN, "Your request was blocked.").into_response(),
        _ => html(words(50)),
    })
    .await
}

#[tokio::test]
async fn it_names_the_problem_on_one_screen_and_exits_by_what_was_asked() {
    let site = site_that_blocks_gptbot().await;
    let (code, output) = check(&[site.domain()]).await;
    assert!(code == 1 && output.contains("GPTBot get 403 from Cloudflare") && output.contains("Fix: "), "{output}");
    assert!(output.lines().count() <= 24 && !output.contains('\u{1b}'), "{output}");
    assert_has(run(command().args(["check", &site.url]).env("CLICOLOR_FORCE", "1")).await.1, "\u{1b}[31m");

    for flags in [["--fail-on", "noindex"], ["--expect", "gptbot=block"], ["--expect", "training=verified"]] {
        assert_eq!(check(&[&site.url, flags[0], flags[1]]).await.0, 0, "{flags:?}");
    }
    let (code, output) = check(&[&site.url, "--expect", "gtpbot=block"]).await;
    assert!(code == 2 && output.contains("is for nobody"), "{output}");
}

#[tokio::test]
async fn the_readme_shows_what_it_prints() {
    let site = site_that_blocks_gptbot().await;
    let output = check(&[&site.url]).await.1.replace(&site.url, "https://example.com/");
    assert_eq!(output, between(include_str!("../../README.md"), "```text\n", "```"));
}

#[tokio::test]
async fn a_problem_leads_to_its_entry_in_a_terminal_and_on_a_hub() {
    let entry = "It only counts once it has come twice.";
    let site = site_that_blocks_gptbot().await;
    assert_has(check(&[&site.url]).await.1, "observer-hub explain blocked");
    let (code, output) = run(command().args(["explain", "Blocked"])).await;
    assert_has(output.split_whitespace().collect::<Vec<_>>().join(" "), entry);
    assert!(code == 0 && !output.contains("noindex"), "{output}");
    assert_has(run(command().args(["explain", "nothing"])).await.1, "the codes are unreachable, no_page");

    let hub = TestHub::start(&[]).await;
    hub.primary().sees_gptbot_blocked().await;
    assert_has(hub.get("/site/site.example").await.text(), "href=\"/codes#blocked\"");
    assert_has(between(&hub.get("/codes").await.text(), "id=\"blocked\"", "</section>"), entry);
}

#[tokio::test]
async fn many_pages_come_back_in_order_as_json_or_markdown() {
    let site = site_that_blocks_gptbot().await;
    let home = Storage::on_sqlite();
    let list = home.file("pages.csv", format!("Name;URL\r\nAbout;{0}a|b\r\nHome;{0}\r\n", site.url));
    let (code, output) = check(&["--from", &list, "--json"]).await;
    let pages = serde_json::from_str::<Value>(&output).unwrap()["pages"].take();
    assert_eq!((code, each(&pages, "state")), (1, json!(["healthy", "blocked"])));
    assert_eq!(find(&pages[1]["access"], "identity", "gptbot")["state"], "blocked_everywhere");
    let markdown = check(&["--from", &list, "--format", "markdown"]).await.1;
    assert_has(&markdown, "a\\|b: healthy");
    assert_has(&markdown, "More: `observer-hub explain blocked` |");
    assert_has(check(&["--from", &list]).await.1, "2 pages: 1 healthy, 1 with an alarm");

    let (code, output) = check(&["--from", &home.file("bad.txt", format!("{}\nnot a page\n", site.url))]).await;
    assert!(code == 2 && output.contains("line 2"), "{output}");
}

#[tokio::test]
async fn a_page_too_large_to_attach_is_still_judged_by_check_and_by_a_hub() {
    let site = Site::start(|path, _| match path {
        "/robots.txt" => StatusCode::NOT_FOUND.into_response(),
        _ => html(format!("<style>{}</style><meta name=robots content=noindex>{}", " ".repeat(3 << 20), words(50))),
    })
    .await;
    let (code, output) = check(&[&site.url]).await;
    assert!(code == 1 && output.contains("says noindex") && !output.contains("no_text"), "{output}");

    let hub = TestHub::scanning(&site.url, &[]).await;
    eventually("the alarm", async || (hub.events(&site.url).await == json!(["noindex"])).then_some(())).await;
    hub.storage.assert_audit_passes().await;
}

#[tokio::test]
async fn secrets_go_only_to_the_typed_origin_and_are_never_printed() {
    let other = Site::start(|_, _| html(words(50))).await;
    let next = other.url.clone();
    let staging = Site::serving(move |request| {
        let headers = request.headers();
        let may_enter = headers.contains_key("x-bypass")
            && headers.get("authorization").is_some_and(|user| user == "Basic bWU6aHVudGVyMg==");
        std::future::ready(if may_enter {
            Redirect::to(&next).into_response()
        } else {
            StatusCode::UNAUTHORIZED.into_response()
        })
    })
    .await;
    let (code, output) =
        check(&[&staging.url, "--header", "X-Bypass: hunter2", "--user", "me:hunter2", "--json"]).await;
    assert!(code == 0 && !output.contains("hunter2"), "{output}");
    let is_secret = |name: &axum::http::HeaderName| name == "x-bypass" || name == "authorization";
    assert!(
        other.requests().len() >= 20 && !other.requests().iter().any(|request| request.headers().keys().any(is_secret))
    );

    let with_password = staging.url.replace("//", "//me:hunter2@");
    for arguments in
        [&[&*staging.url, "--header", "hunter2"][..], &[&staging.url, "--user", "hunter2"], &[&with_password]]
    {
        let (code, output) = check(arguments).await;
        assert!(code == 2 && !output.contains("hunter2"), "{output}");
    }
}

#[tokio::test]
async fn a_page_that_is_not_on_this_machine_cannot_redirect_into_it() {
    let inner = Site::start(|_, _| html("private")).await;
    let next = inner.url.clone();
    // It stands for the proxy and for the site behind it, whose name nobody resolves.
    let proxy = Site::start(move |_, _| Redirect::to(&next).into_response()).await;
    let (code, output) = check(&["http://site.invalid/", "--proxy", &proxy.url]).await;
    assert!(code == 2 && output.contains("not public"), "{output}");
    assert!(proxy.requests().iter().all(|request| request.uri().host() == Some("site.invalid")));

    let (_socket, dead_proxy) = closed_port();
    assert_eq!(check(&[&inner.url, "--proxy", &dead_proxy]).await.0, 2);
    assert_eq!(inner.requests().len(), 0);
}

#[tokio::test]
async fn a_loop_that_a_cookie_ends_is_a_note_and_one_that_only_sets_cookies_is_an_alarm() {
    for (ends, expected) in [(true, (0, "needs_cookie")), (false, (1, "no_page"))] {
        let site = Site::serving(move |request| {
            let has_cookie = request.headers().get("cookie").is_some_and(|cookie| cookie == "seen=1");
            let again = ([("set-cookie", "seen=1; Path=/")], Redirect::to("/")).into_response();
            std::future::ready(if ends && has_cookie { html(words(50)) } else { again })
        })
        .await;
        let (code, output) = check(&[&site.url, "--json"]).await;
        let problems = serde_json::from_str::<Value>(&output).unwrap()["pages"][0]["problems"].take();
        assert_eq!((code, each(&problems, "code")), (expected.0, json!([expected.1])));
    }
}
