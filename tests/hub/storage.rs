//! What a store keeps, and what it refuses.

use std::os::unix::fs::PermissionsExt;

use observer_hub::{
    base::{crypto::Digest, timestamp::Clock},
    rules::protocol::Profile,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::*;

/// Text that does not compress well, with `token` in its middle.
fn page(seed: u64, token: usize) -> Vec<u8> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut half = || (0..6000).map(|_| format!("{:x} ", random.random::<u32>())).collect::<String>();
    format!("<p>{}<i data-token={token}>{}", half(), half()).into()
}

async fn has_body(hub: &TestHub, body: &[u8]) -> bool {
    hub.storage
        .open()
        .await
        .unwrap()
        .bodies
        .get(Digest::of(body))
        .await
        .unwrap()
        .is_some_and(|stored| stored.bytes() == body)
}

#[tokio::test]
async fn near_copies_take_little_room_and_read_back_exactly_also_after_a_restart() {
    let mut hub = TestHub::start(&[]).await;
    let [a] = hub.observers().await;
    for tokens in [0..5, 5..10] {
        for token in tokens {
            a.at(&hub).submit(URL, |identity| Page::of(page(identity.len() as u64, token))).await;
        }
        hub = hub.restart(&[]).await;
    }
    for (seed, token) in (0..10).flat_map(|token| [(6, token), (7, token)]) {
        assert!(has_body(&hub, &page(seed, token)).await);
    }
    assert_eq!(hub.storage.number("SELECT COUNT(*) FROM bodies WHERE length(packed) > 500").await, 2);
}

#[tokio::test]
async fn expiry_spares_latest_readings_reused_bodies_and_their_bases() {
    let hub = TestHub::start(&[]).await;
    let [a, gone] = hub.observers().await;
    let store = &hub.storage.open().await.unwrap();
    let [base, old_copy, reused, left_behind, unrelated] = [page(1, 0), page(1, 1), page(1, 2), page(2, 0), page(3, 0)];
    for body in [&base, &old_copy, &reused, &unrelated] {
        a.sees(Page::of(&**body)).await;
    }
    gone.sees(Page::of(&*left_behind)).await;
    hub.clock.advance(DAY * 100);
    a.sees(Page::of(&*reused)).await;
    a.sees(Page::usual()).await;
    assert_eq!(store.bodies.expire(hub.clock.now() - DAY * 90).await.unwrap(), 2);
    for (body, kept) in [(&base, true), (&old_copy, false), (&reused, true), (&left_behind, true), (&unrelated, false)]
    {
        assert_eq!(has_body(&hub, body).await, kept);
    }
    hub.storage.assert_audit_passes().await;

    // The hub still believes that it has the body that expired.
    a.sees(Page::of(&*unrelated)).await;
    assert!(has_body(&hub, &unrelated).await);
}

#[tokio::test]
async fn a_base_that_another_process_expires_while_it_is_in_use_costs_no_body() {
    let hub = TestHub::start(&[]).await;
    let [a] = hub.observers().await;
    a.sees(Page::of(page(1, 0))).await;
    a.sees(Page::of("small")).await;
    hub.clock.advance(DAY * 2);
    let _expiring = TestHub::start_on(hub.storage.clone(), hub.clock.clone(), &["--keep-bodies=1d"]).await.unwrap();
    eventually("the expiry", async || (!has_body(&hub, &page(1, 0)).await).then_some(())).await;
    a.sees(Page::of(page(1, 1))).await;
    assert!(has_body(&hub, &page(1, 1)).await);
    hub.storage.assert_audit_passes().await;
}

#[tokio::test]
async fn a_store_needs_its_own_key_and_keeps_its_files_private() {
    let storage = TestHub::start_on(Storage::on_sqlite(), Clock::system(), &[]).await.unwrap().stop().await;
    for file in ["hub.key", "hub.db"] {
        assert_eq!(std::fs::metadata(storage.path(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let refusal =
        async || format!("{:#}", TestHub::start_on(storage.clone(), Clock::system(), &[]).await.err().unwrap());
    std::fs::remove_file(storage.path("hub.key")).unwrap();
    assert_has(refusal().await, "--key-file");
    assert!(!storage.path("hub.key").exists());
    observer_hub::runtime::key_file::load_or_create(&storage.path("hub.key")).unwrap();
    assert_has(refusal().await, "not by");
}

#[tokio::test]
async fn first_starts_may_race_and_a_newer_store_is_refused_untouched() {
    let storage = Storage::new().await;
    let stores = futures_util::future::try_join_all((0..4).map(|_| storage.open())).await.unwrap();
    assert!(stores.iter().all(|store| store.db.origin() == stores[0].db.origin()));
    storage.execute("INSERT INTO migrations VALUES (1000)").await;
    let version = storage.number("SELECT version FROM head").await;
    assert_has(storage.run(&["target", "add", "site.example"]).await.1, "run the newer release");
    assert_eq!(storage.number("SELECT version FROM head").await, version);
}

/// The sample backup of a store format.
fn sample_backup(format: u8) -> Storage {
    let read = |name| std::fs::read(format!("{}/fixtures/store-{format}/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let saved = Storage::on_sqlite();
    saved.file("hub.db", zstd::decode_all(&read("hub.db.zst")[..]).unwrap());
    saved.file("hub.key", read("sample.key"));
    saved
}

/// Audits the sample, and restores it.
async fn restored_sample(format: u8) -> Storage {
    let storage = Storage::new().await;
    let saved = sample_backup(format);
    let bytes = std::fs::read(saved.path("hub.db")).unwrap();
    saved.assert_audit_passes().await;
    assert_eq!(storage.run(&["restore", &saved.path("").display().to_string()]).await.0, 0);
    assert!(std::fs::read(saved.path("hub.db")).unwrap() == bytes, "the backup is left as it was");
    storage
}

#[tokio::test]
async fn the_store_of_format_2_opens_whole() {
    const MANAGERS_TOKEN: &str = "51add0177547ab574bd29f5354ca1af6241c2c8ea85de5c5";
    let clock = Clock::manual("2027-01-09T18:00:00Z".parse().unwrap());
    let hub = TestHub::start_on(restored_sample(2).await, clock, &["--profiles=", "--watch="]).await.unwrap();
    for (site, state) in [("news.example", "blocked"), ("shop.example", "disallowed"), ("app.example", "healthy")] {
        assert_eq!(hub.site(site).await["state"], state);
    }
    assert_eq!(hub.site("news.example").await["pace"]["rate"], 600);
    assert_has(hub.get("/site/news.example/history").await.text(), "GPTBot get 403 from Cloudflare");
    assert_has(hub.storage.run(&["alert", "list"]).await.1, "seo@shop.example");
    let of_group = hub.request(reqwest::Method::GET, "/api/sites?group=Acme").bearer_auth(MANAGERS_TOKEN);
    assert_eq!(each(&Answer::to(of_group).await.ok()["sites"], "domain"), json!(["shop.example"]));
    let keys = hub.get(observer_hub::rules::tlog::KEY_DIRECTORY).await.json();
    assert_eq!(keys["keys"].as_array().unwrap().len(), 2);
    assert_eq!(hub.storage.number("SELECT COUNT(*) FROM readings").await, 139);
    hub.storage.assert_audit_passes().await;
}

#[tokio::test]
async fn the_store_of_format_1_opens_whole() {
    let storage = restored_sample(1).await;
    let clock = Clock::manual("2027-01-04T12:30:00Z".parse().unwrap());
    let hub = TestHub::start_on(storage, clock, &["--profiles=", "--watch="]).await.unwrap();
    let answer = hub.corroboration("http://news.example/").await;
    assert_eq!(row(&answer, "gptbot", "blocker")["uncounted"]["ind:cloud-vm"], "cloudflare");
    assert_eq!(answer["profile_sha256"], json!(Profile::built_in().sha256()));

    assert_eq!(each(&hub.site("news.example").await["pages"], "url"), json!(["http://news.example/"]));
    assert_eq!(hub.news("shop.example").await, ["blocked"]);

    // The alarm that release 1 announced goes on without a word, and ends with one.
    let shop = "http://shop.example/";
    let announced = hub.events(shop).await;
    assert_eq!(announced, json!(["blocked"]));
    hub.primary()
        .submit(shop, |identity| if identity == "claudebot" { Page::forbidden() } else { Page::usual() })
        .await;
    assert_eq!(hub.events(shop).await, announced);
    hub.primary().submit(shop, |_| Page::usual()).await;
    assert_eq!(hub.events(shop).await, json!(["blocked", "unblocked"]));
    assert_eq!(hub.storage.number("SELECT COUNT(*) FROM events WHERE incident_id > 0").await, 1);
    hub.storage.assert_audit_passes().await;
}

#[tokio::test]
async fn the_pages_of_a_release_1_store_are_gathered_into_sites() {
    let saved = sample_backup(1);
    for (id, url) in [(100, "https://www.news.example/sport"), (101, "http://news.example:8080/")] {
        let rows = format!(
            "INSERT INTO targets VALUES ({id}, '{url}', 1, 1); INSERT INTO sites VALUES ({id}, '{url}', 7, 0, CAST('{{}}' AS BLOB))"
        );
        saved.execute(&rows).await;
    }
    let storage = Storage::new().await;
    assert_eq!(storage.run(&["restore", &saved.path("").display().to_string()]).await.0, 0);
    let sites: Value = serde_json::from_str(&storage.run(&["site", "list", "--json"]).await.1).unwrap();
    assert_eq!(find(&sites, "site", "news.example")["page_count"], 2);
    assert_eq!(find(&sites, "site", "news.example:8080")["page_count"], 1);
    assert_eq!(storage.number("SELECT COUNT(*) FROM scans WHERE site = 'news.example'").await, 2);
}
