//! Names the vendor whose challenge or block a response is, by the rules in `static/blockers.json`.
//!
//! A vendor's presence is not a block, and articles quote markers. So a page that is long and was not refused can only
//! match by an element's id.

use std::{cell::LazyCell, sync::LazyLock};

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::markup::Markup;

/// Challenge and block pages say less than this.
const SHORT_PAGE_WORDS: u32 = 200;
/// Room for a block page with its logos inline, and a bound on the work that one page can cause.
const MAX_MARKUP_BYTES: usize = 512 * 1024;

static VENDORS: LazyLock<Vec<Vendor>> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../static/blockers.json")).expect("the rules are valid"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Vendor {
    id: String,
    name: String,
    #[serde(default)]
    headers: Vec<HeaderRule>,
    #[serde(default)]
    pages: Vec<PageRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HeaderRule {
    name: String,
    value: Option<String>,
    status: Option<u16>,
}

/// Matches when every member that is given does.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PageRule {
    status: Vec<u16>,
    short: bool,
    id: Option<String>,
    tag: Option<String>,
    title: Option<Pattern>,
    code: Vec<Pattern>,
    source: Vec<Pattern>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        RegexBuilder::new(&pattern).unicode(false).case_insensitive(true).build().map(Self)
    }
}

/// Whether a status turns the client away, as opposed to reporting a fault.
pub fn is_refusal(status: u32) -> bool {
    matches!(status, 400..=499 | 503 | 600..)
}

pub fn blocker_name(id: &str) -> &str {
    VENDORS.iter().find(|vendor| vendor.id == id).map_or(id, |vendor| &vendor.name)
}

pub(super) fn from_headers(status: u16, header: &dyn Fn(&str) -> Option<String>) -> Option<&'static str> {
    let matches = |rule: &HeaderRule| {
        rule.status.is_none_or(|wanted| wanted == status)
            && header(&rule.name)
                .is_some_and(|value| rule.value.as_ref().is_none_or(|wanted| value.trim().eq_ignore_ascii_case(wanted)))
    };
    VENDORS.iter().find(|vendor| vendor.headers.iter().any(matches)).map(|vendor| &*vendor.id)
}

pub(super) fn from_page(status: u16, source: &[u8], words: u32) -> Option<&'static str> {
    let source = &source[..source.len().min(MAX_MARKUP_BYTES)];
    let markup = LazyCell::new(|| Markup::of(source));
    let short = words <= SHORT_PAGE_WORDS;
    let refused = is_refusal(status.into()) && status != 404;

    let has_element = |id: &str, tag: Option<&str>| {
        memmem::find(source, id.as_bytes()).is_some()
            && markup
                .ids
                .iter()
                .any(|(name, found)| found == id.as_bytes() && tag.is_none_or(|tag| name == tag.as_bytes()))
    };
    // A short refusal is no article, so there a marker counts wherever it stands.
    let in_code = |code: &Pattern| code.0.is_match(source) && (short && refused || code.0.is_match(&markup.code));
    let matches = |rule: &PageRule| {
        (short || !rule.short && (refused || rule.id.is_some()))
            && (rule.status.is_empty() || rule.status.contains(&status))
            && rule.id.as_ref().is_none_or(|id| has_element(id, rule.tag.as_deref()))
            && rule.source.iter().all(|pattern| pattern.0.is_match(source))
            && rule.code.iter().all(in_code)
            && rule.title.as_ref().is_none_or(|title| markup.title.as_ref().is_some_and(|text| title.0.is_match(text)))
    };
    VENDORS.iter().find(|vendor| vendor.pages.iter().any(matches)).map(|vendor| &*vendor.id)
}
