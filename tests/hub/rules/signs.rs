//! The comparison with the browser's text, on real pages.

use std::collections::BTreeMap;

use observer_hub::{
    base::body::Body,
    rules::fields::{Fetched, PageCache, Response, Signs, VERSIONS, derive},
};

use crate::support::shared_data;

const HTML: &str = "text/html; charset=utf-8";

/// The signs of a crawler that gets `body`, where a browser gets `browser`.
fn signs(browser: &str, body: &str, content_type: &str, pages: &PageCache) -> Signs {
    let bodies = [browser, body].map(|body| Body::new(body.to_owned()));
    let answers = [("browser", &bodies[0], HTML), ("gptbot", &bodies[1], content_type)];
    let fetches = answers.map(|(identity, body, content_type)| {
        let header = Box::new(move |name: &str| (name == "content-type").then(|| content_type.into()));
        let response = Response { status: 200, url_final: None, header, body: Some(body) };
        Fetched { identity, outcome: Ok(response), excerpt: None, asked_again: false, rate_limited: false }
    });
    let (_, mut signs) = derive(&"https://site.example".parse().unwrap(), &fetches, pages, VERSIONS);
    signs.remove("gptbot").unwrap_or_default()
}

#[test]
#[ignore = "needs the real pages in ../shared"]
fn real_pages_have_text_and_none_passes_for_another() {
    let files = std::fs::read_dir(shared_data("pages")).unwrap().map(|file| file.unwrap().path());
    let read = |file: std::path::PathBuf| {
        (file.file_stem().unwrap().display().to_string(), std::fs::read_to_string(file).unwrap())
    };
    let all: BTreeMap<String, String> = files.filter(|file| file.extension().unwrap() == "html").map(read).collect();
    assert!(all.len() > 40);
    let pages = PageCache::default();
    let mut wrong = Vec::new();
    for (index, (name, page)) in all.iter().enumerate() {
        let own = signs(page, &format!("{page}<p>One more line"), HTML, &pages);
        if own.no_text || own.other_text.is_some() || own.noindex.is_some() != (name == "mozilla-2") {
            wrong.push(format!("{name}: {own:?}"));
        }
        // Its neighbours in the alphabet are the likeliest to be from the same site.
        for (other_name, other) in all.iter().skip(index.saturating_sub(2)).take(5).filter(|(other, _)| *other != name)
        {
            if signs(page, other, HTML, &pages).other_text.is_none() {
                wrong.push(format!("{other_name} passes for {name}"));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}
