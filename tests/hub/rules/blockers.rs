//! The rules for blockers, on real block pages.

use observer_hub::{
    base::body::Body,
    rules::fields::{Fetched, PageCache, Response, VERSIONS, Versions, derive},
};

use crate::support::{Value, shared_data};

fn blocker(response: Response, versions: Versions) -> String {
    let fetch =
        Fetched { identity: "bot", outcome: Ok(response), excerpt: None, asked_again: false, rate_limited: false };
    let (fields, _) = derive(&"https://site.example".parse().unwrap(), &[fetch], &PageCache::default(), versions);
    fields["bot"].blocker.as_ref().unwrap().to_string()
}

#[test]
#[ignore = "needs the real block pages in ../shared"]
fn real_block_pages_are_named() {
    let cases: Vec<Value> =
        serde_json::from_slice(&std::fs::read(shared_data("blockpages/index.json")).unwrap()).unwrap();
    assert!(cases.len() > 5);
    for case in cases {
        let body = std::fs::read(shared_data("blockpages").join(case["file"].as_str().unwrap())).unwrap();
        let status = case["status"].as_u64().unwrap() as u16;
        let header = |name: &str| case["headers"][name].as_str().map(String::from);
        let found = blocker(
            Response { status, url_final: None, header: Box::new(header), body: Some(&Body::new(body)) },
            VERSIONS,
        );
        assert_eq!(found, case["blocker"].as_str().unwrap_or("none"), "{}", case["file"]);
    }
}
