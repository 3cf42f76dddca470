//! Names the vendor whose challenge or block a response is, by the rules in `static/blockers.json`.
//!
//! A site may use a vendor without blocking anyone, and an article may quote a block page. So a long page that was not
//! refused can only match by an element's id.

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
    LazyLock::new(|| serde_json::from_str(include_str!("../../../static/blockers.json")).expect("the rules are valid"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Vendor {
    id: String,
    name: String,
    /// How its customer lets a crawler in.
    fix: String,
    #[serde(default)]
    headers: Vec<HeaderRule>,
    #[serde(default)]
    redirects: Vec<RedirectRule>,
    #[serde(default)]
    pages: Vec<PageRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HeaderRule {
    #[serde(default)]
    since: u8,
    name: String,
    value: Option<String>,
    status: Option<u16>,
}

/// Matches the URL that a fetch was sent on to.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RedirectRule {
    since: u8,
    url: Pattern,
}

/// Matches when every member that is given does.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PageRule {
    since: u8,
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

/// A rule that matched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blocker {
    /// The id of the rule's vendor.
    pub vendor: &'static str,
    /// The version of the `blocker` field that added the rule; 0 for one that was always there.
    since: u8,
}

/// The vendor that `version` of the rules names. Older rules go first, so that adding one changes no earlier result.
pub(super) fn choose(matches: [Option<Blocker>; 3], version: u8) -> Option<&'static str> {
    let known = matches.into_iter().flatten().filter(|blocker| blocker.since <= version);
    known.min_by_key(|blocker| blocker.since).map(|blocker| blocker.vendor)
}

/// The oldest rule that matches, where `since` gives the version of a vendor's oldest matching rule.
fn oldest_match(since: impl Fn(&Vendor) -> Option<u8>) -> Option<Blocker> {
    let matches = VENDORS.iter().filter_map(|vendor| Some(Blocker { vendor: &vendor.id, since: since(vendor)? }));
    matches.min_by_key(|blocker| blocker.since)
}

/// Whether a status turns the client away, as opposed to reporting a fault.
fn is_refusal(status: u32) -> bool {
    matches!(status, 400..=499 | 503 | 600..)
}

/// The name that people know a vendor by.
pub fn blocker_name(id: &str) -> &str {
    VENDORS.iter().find(|vendor| vendor.id == id).map_or(id, |vendor| &vendor.name)
}

/// A sentence on how to let a crawler past this vendor's wall.
pub(crate) fn blocker_fix(id: &str) -> Option<&'static str> {
    VENDORS.iter().find(|vendor| vendor.id == id).map(|vendor| &*vendor.fix)
}

/// Matches the URL that a fetch was redirected to. A rule that also matches the target's own URL is ignored.
pub(super) fn from_redirect(target: &str, url_final: &str) -> Option<Blocker> {
    if url_final == target {
        return None;
    }
    let matches =
        |rule: &&RedirectRule| rule.url.0.is_match(url_final.as_bytes()) && !rule.url.0.is_match(target.as_bytes());
    oldest_match(|vendor| vendor.redirects.iter().filter(matches).map(|rule| rule.since).min())
}

/// A refusal that is neither HTML nor text, such as JSON. Version 1 of the rules did not read those.
pub(super) fn from_data(status: u16, body: &[u8]) -> Option<Blocker> {
    const MAX_BYTES: usize = 4096;
    if !is_refusal(status.into()) || body.len() > MAX_BYTES {
        return None;
    }
    let blocker = from_page(status, body, 0)?;
    Some(Blocker { since: blocker.since.max(2), ..blocker })
}

pub(super) fn from_headers(status: u16, header: &dyn Fn(&str) -> Option<String>) -> Option<Blocker> {
    let matches = |rule: &HeaderRule| {
        rule.status.is_none_or(|wanted| wanted == status)
            && header(&rule.name)
                .is_some_and(|value| rule.value.as_ref().is_none_or(|wanted| value.trim().eq_ignore_ascii_case(wanted)))
    };
    oldest_match(|vendor| vendor.headers.iter().filter(|rule| matches(rule)).map(|rule| rule.since).min())
}

pub(super) fn from_page(status: u16, source: &[u8], words: u32) -> Option<Blocker> {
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
    // A short refusal cannot be an article that quotes a marker, so there a marker counts anywhere in the source.
    let in_code = |code: &Pattern| code.0.is_match(source) && (short && refused || code.0.is_match(&markup.code));
    let matches = |rule: &PageRule| {
        (short || !rule.short && (refused || rule.id.is_some()))
            && (rule.status.is_empty() || rule.status.contains(&status))
            && rule.id.as_ref().is_none_or(|id| has_element(id, rule.tag.as_deref()))
            && rule.source.iter().all(|pattern| pattern.0.is_match(source))
            && rule.code.iter().all(in_code)
            && rule.title.as_ref().is_none_or(|title| markup.title.as_ref().is_some_and(|text| title.0.is_match(text)))
    };
    oldest_match(|vendor| vendor.pages.iter().filter(|rule| matches(rule)).map(|rule| rule.since).min())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use crate::{
        base::body::Body,
        rules::fields::{Fetched, PageCache, Response, VERSIONS, Versions, derive},
    };

    /// A status, and one of: a header as `name: value`, the URL that the fetch ended on, or a body.
    type Sample<'a> = (u16, &'a str);

    /// For each rule: its vendor, a response that it matches, and a near miss.
    #[rustfmt::skip]
    const RULES: [(&str, Sample, Sample); 36] = [
        ("cloudflare", (403, "cf-mitigated: challenge"), (403, "cf-ray: 8a1")),
        (
            "cloudflare",
            (200, "<script>window._cf_chl_opt={}</script>"),
            (200, "<script>window.__CF$cv$params={};'/cdn-cgi/challenge-platform/scripts/jsd/main.js'</script>"),
        ),
        (
            "cloudflare",
            (503, "<form><input name=jschl_vc>"),
            (200, "<form><div class=cf-turnstile></div>jschl_vc</form>"),
        ),
        (
            "cloudflare",
            (403, "<title>Attention Required! | Cloudflare</title>"),
            (200, "<title>What is Attention Required! | Cloudflare?</title>"),
        ),
        ("cloudflare", (403, "<span class=cf-error-code>1020</span>"), (522, "<span class=cf-error-code>522</span>")),
        ("pay-per-crawl", (402, "crawler-price: USD 0.01"), (200, "crawler-charged: USD 0.01")),
        ("aws-waf", (202, "x-amzn-waf-action: challenge"), (200, "x-amzn-requestid: 1")),
        (
            "aws-waf",
            (405, "<script>window.gokuProps={}</script>"),
            (200, "<script src=//a.awswaf.com/challenge.js></script>"),
        ),
        (
            "cloudfront",
            (403, "<h2>The request could not be satisfied.</h2>"),
            (404, "<h2>The request could not be satisfied.</h2>"),
        ),
        ("vercel", (429, "x-vercel-mitigated: challenge"), (429, "server: Vercel")),
        ("vercel", (200, "<title>Vercel Security Checkpoint</title>"), (200, "<h1>Vercel Security Checkpoint</h1>")),
        (
            "akamai",
            (403, "<title>Access Denied</title>Reference&#32;&#35;18.1"),
            (403, "<title>Access Denied</title>Ask us"),
        ),
        ("akamai", (200, "<iframe id=sec-cpt-if></iframe>"), (200, "<p>sec-cpt-if")),
        ("akamai", (200, "<script src=/_sec/cp_challenge/a.js></script>"), (503, "server: AkamaiGHost")),
        ("datadome", (403, "x-dd-b: 1"), (200, "x-datadome: protected")),
        (
            "datadome",
            (403, "<script>var dd={'host':'geo.captcha-delivery.com'}</script>"),
            (200, "<meta content='script-src geo.captcha-delivery.com'>\
                   <script src=//js.datadome.co/tags.js></script>"),
        ),
        ("perimeterx", (403, "<div id=px-captcha></div>"), (200, "<style>#px-captcha{}</style>")),
        (
            "perimeterx",
            (403, "<script>window._pxAppId='a';'/a/captcha/captcha.js'</script>"),
            (200, "<script>window._pxAppId='a'</script>"),
        ),
        (
            "imperva",
            (200, "<script src='/_Incapsula_Resource?SWJIYLWA=5074a7,719d34'></script>"),
            (200, "<script src='/_Incapsula_Resource?SWJIYLWA=719d34'></script>"),
        ),
        ("imperva", (403, "<p>Incapsula incident ID: 1"), (403, "x-iinfo: 1")),
        ("imperva", (200, "<title>Pardon Our Interruption</title>"), (200, "<p>Pardon Our Interruption")),
        ("sucuri", (403, "x-sucuri-block: BNP005"), (200, "x-sucuri-id: 1")),
        ("sucuri", (307, "<script>sucuri_cloudproxy_js=''</script>"), (200, "<code>sucuri_cloudproxy_js</code>")),
        (
            "sucuri",
            (403, "<title>Sucuri WebSite Firewall - Access Denied</title>"),
            (200, "<title>Sucuri WebSite Firewall</title>"),
        ),
        (
            "fastly",
            (200, "<title>Client Challenge</title><link href=/_fs-ch-1/a.css>"),
            (200, "<title>Shop</title><link href=/_fs-ch-1/a.css>"),
        ),
        ("anubis", (200, "<script id=anubis_challenge>{}</script>"), (200, "<h2 id=anubis_challenge>Anubis</h2>")),
        ("kasada", (429, "<script src=/a/b/ips.js></script>"), (429, "x-kpsdk-ct: 1")),
        (
            "wordfence",
            (503, "<em>Generated by Wordfence at noon</em>"),
            (403, "<script src=/plugins/wordfence/a.js></script>"),
        ),
        ("modsecurity", (406, "<p>This error was generated by Mod_Security."), (403, "server: Apache mod_security")),
        ("siteground", (202, "sg-captcha: challenge"), (200, "sg-optimizer-worker-status: ok")),
        (
            "siteground",
            (202, "<meta http-equiv=refresh content='0;/.well-known/sgcaptcha/?r=1'>"),
            (200, "<a href=/.well-known/sgcaptcha/>Help</a>"),
        ),
        ("ddos-guard", (403, "<title>DDoS-Guard</title>"), (200, "<title>DDoS-Guard</title>")),
        ("ddos-guard", (403, "<script src=/.well-known/ddos-guard/check></script>"), (403, "server: ddos-guard")),
        (
            "f5",
            (200, "<p>The requested URL was rejected. Your support ID is: 1"),
            (200, "<p>The requested URL was rejected."),
        ),
        ("cloudflare", (200, "cf-mitigated: Challenge"), (403, "<h1>Forbidden</h1>")),
        ("pay-per-crawl", (402, "crawler-price: USD 1"), (200, "crawler-price: USD 1")),
    ];

    /// The same, for the rules that version 2 added.
    #[rustfmt::skip]
    const LATER_RULES: [(&str, Sample, Sample); 16] = [
        ("cloudflare", (403, "<span class=cf-error-code>1005</span>"), (403, "<span class=cf-error-code>1003</span>")),
        (
            "cloudflare",
            (403, "<title>Access denied | a.example used Cloudflare to restrict access</title>"),
            (200, "<title>Access denied | a.example used Cloudflare to restrict access</title>"),
        ),
        ("cloudflare", (403, "error code: 1010"), (403, "error code: 1000")),
        ("cloudflare", (403, "error code: 1005\n"), (522, "error code: 522")),
        ("cloudflare", (403, "Your request was blocked."), (403, "<p>Your request was blocked. Contact support.")),
        (
            "cloudflare",
            (402, r#"{"message":"Please contact the site owner for access."}"#),
            (402, "server: cloudflare"),
        ),
        ("tollbit", (402, "https://tollbit.site.example/"), (200, "https://tollbit.example/site.example")),
        (
            "tollbit",
            (402, r#"[{"message":"Not without a valid TollBit Token."}]"#),
            (200, "<p>How to get a valid TollBit Token"),
        ),
        ("imunify360", (200, "<form><input name=wsidchk>"), (200, "<p>What is wsidchk?")),
        (
            "imunify360",
            (200, "<title>One moment, please...</title>Please wait while your request is being verified..."),
            (200, "<title>One moment, please...</title>Loading"),
        ),
        (
            "imunify360",
            (403, r#"{"message":"Access denied by Imunify360 bot-protection."}"#),
            (200, "<p>Access denied by Imunify360, and why"),
        ),
        (
            "consent-wall",
            (200, "https://consent.site.example/m?continue=1"),
            (200, "https://site.example/?from=consent.site.example/"),
        ),
        ("consent-wall", (200, "https://site.example/consent/tcf/"), (200, "https://site.example/informed-consent/")),
        (
            "consent-wall",
            (200, "<title>Before you continue</title><form action=//consent.site.example/save>"),
            (200, "<title>Shop</title><form action=//consent.site.example/save>"),
        ),
        ("consent-wall", (200, "<title>Example Privacy Gate</title>"), (200, "<title>Privacy Gate: a review</title>")),
        ("consent-wall", (200, "<body id=tcf2-layer1>"), (200, "<body><div id=tcf2-layer1>")),
    ];

    fn blocker(response: Response, versions: Versions) -> String {
        let fetch =
            Fetched { identity: "bot", outcome: Ok(response), excerpt: None, asked_again: false, rate_limited: false };
        let (fields, _) = derive(&"https://site.example".parse().unwrap(), &[fetch], &PageCache::default(), versions);
        fields["bot"].blocker.as_ref().unwrap().to_string()
    }

    fn of_sample((status, text): Sample, versions: Versions) -> String {
        let url_final = text.starts_with("https:").then_some(text);
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_lowercase() || c == '-');
        let header = text.split_once(": ").filter(|(name, _)| is_name(name));
        let body = if header.or(url_final.zip(url_final)).is_some() { b"" } else { text.as_bytes() };
        let header = header.or(text.starts_with(['{', '[']).then_some(("content-type", "application/json")));
        let header = |name: &str| header.filter(|header| header.0 == name).map(|header| header.1.into());
        blocker(
            Response { status, url_final, header: Box::new(header), body: Some(&Body::new(body.to_vec())) },
            versions,
        )
    }

    #[test]
    fn each_rule_matches_its_block_and_not_its_near_miss() {
        let all: Vec<_> = RULES.into_iter().chain(LATER_RULES).collect();
        for &(vendor, block, near_miss) in &all {
            assert_eq!([of_sample(block, VERSIONS), of_sample(near_miss, VERSIONS)], [vendor, "none"], "{block:?}");
        }
        let vendors: Vec<Value> = serde_json::from_str(include_str!("../../../static/blockers.json")).unwrap();
        for vendor in &vendors {
            let rules: usize =
                ["headers", "redirects", "pages"].iter().map(|kind| vendor[kind].as_array().map_or(0, Vec::len)).sum();
            assert!(
                all.iter().filter(|rule| vendor["id"] == rule.0).count() >= rules,
                "{} has a rule without a test",
                vendor["id"]
            );
        }
        assert_eq!(all.iter().map(|rule| rule.0).collect::<BTreeSet<_>>().len(), vendors.len());
    }

    #[test]
    fn the_first_version_of_the_rules_gives_what_it_always_did() {
        for (vendor, block, _) in RULES {
            assert_eq!(of_sample(block, [1; 4]), vendor, "{block:?}");
        }
        for (_, block, _) in LATER_RULES {
            assert_eq!(of_sample(block, [1; 4]), "none", "{block:?}");
        }
    }

    #[test]
    fn an_article_that_quotes_every_marker_is_no_block() {
        let quoted: String = RULES
            .iter()
            .chain(&LATER_RULES)
            .map(|rule| format!("<pre>{}</pre>", rule.1.1.replace('<', "&lt;")))
            .collect();
        assert_eq!(of_sample((200, &format!("{}{quoted}", words(400))), VERSIONS), "none");
    }

    fn words(count: usize) -> String {
        format!("<p>{}</p>", "word ".repeat(count))
    }
}
