//! The word count, on real pages.

use observer_hub::{
    base::body::Body,
    rules::fields::{PageCache, PageFacts},
};

use crate::support::shared_data;

/// The facts from the cache, after checking that they equal the uncached ones.
fn facts(body: &[u8], content_type: &str, pages: &PageCache) -> std::sync::Arc<PageFacts> {
    let facts = pages.facts(&Body::new(body.to_vec()), content_type, 200);
    assert_eq!(*facts, PageFacts::of(body, content_type, 200));
    facts
}

#[test]
#[ignore = "needs the real pages in ../shared"]
fn real_pages_are_within_one_percent_and_none_is_a_block() {
    let expected: std::collections::BTreeMap<String, u32> =
        serde_json::from_slice(&std::fs::read(shared_data("pages/words.json")).unwrap()).unwrap();
    assert!(expected.len() > 40);
    for (name, count) in expected {
        let page = std::fs::read(shared_data("pages").join(&name)).unwrap();
        let facts = facts(&page, "text/html; charset=utf-8", &PageCache::default());
        assert!(facts.words.unwrap().abs_diff(count) * 100 <= count && facts.blocker.is_none(), "{name}: {facts:?}");
    }
}
