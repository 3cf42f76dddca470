//! What a reading shows beyond the protocol's four fields. Problems are found from both.
//!
//! Signs are derived by the hub and are not in the log. An identity that simply got the page has none.

use std::{cell::LazyCell, collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};
use url::{Position, Url};

use super::{Cells, PageCache, PageFacts, REFERENCES, Response, indexing::header_forbids, page::main_text};
use crate::base::{body::Body, text};

/// Errors and URLs come from outside and are quoted in sentences, so they are cut to this length.
const MAX_QUOTED_CHARS: usize = 160;

/// What is unusual about one identity's fetch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signs {
    /// The observer took a second look, and this is the last attempt.
    #[serde(skip_serializing_if = "is_false")]
    pub asked_again: bool,
    /// The observer attributes the refusal to a rate limit that its own requests set off.
    #[serde(skip_serializing_if = "is_false")]
    pub rate_limited: bool,
    /// It got 503 with a `Retry-After` of over a minute.
    #[serde(skip_serializing_if = "is_false")]
    pub down_for_long: bool,
    /// Why the fetch failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Where it was redirected to, if it did not find the page's text there. The query is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landed: Option<String>,
    /// Where its answer tells it not to index the page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub noindex: Option<NoIndex>,
    /// Its answer is HTML with next to no text.
    #[serde(skip_serializing_if = "is_false")]
    pub no_text: bool,
    /// Its answer lacks most of the main text that the browser got, or else Googlebot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_text: Option<OtherText>,
    /// The host of the page's canonical URL, if that is another site. Only the first identity to see it has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canonical_host: Option<String>,
}

/// Where a `noindex` stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoIndex {
    /// In the page.
    MetaTag,
    /// In `X-Robots-Tag`.
    Header,
}

/// How an answer compares with the browser's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherText {
    /// How much of the browser's main text it holds.
    pub percent: u8,
    /// A fingerprint of the browser's main text, which shows whether that changes between readings.
    pub browser_text: u32,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

/// One identity's fetch, with the cells that were derived from it.
pub(super) struct Examined<'a> {
    pub identity: &'a str,
    pub cells: &'a Cells,
    pub response: &'a Response<'a>,
    /// The body, or its excerpt.
    pub body: Option<&'a Body>,
    pub facts: Option<Arc<PageFacts>>,
}

impl Signs {
    pub(super) fn of_failure(error: &str) -> Self {
        Self { error: Some(text::cut(error, MAX_QUOTED_CHARS).into()), ..Self::default() }
    }
}

impl Examined<'_> {
    /// None unless this is the page, with its text.
    fn text_hash(&self) -> Option<u64> {
        self.facts.as_ref().filter(|facts| self.cells.is_page() && !facts.no_text).map(|facts| facts.text_hash)
    }
}

/// The signs of each answer, in the same order.
pub(super) fn of_answers(target: &Url, answers: &[Examined], pages: &PageCache) -> Vec<Signs> {
    let with_text = |&id| answers.iter().find(|answer| answer.identity == id && answer.text_hash().is_some());
    let reference = REFERENCES.iter().find_map(with_text);
    // The main text is extracted lazily, because in most readings every answer has the same text.
    let main = LazyCell::new(|| main_text(&reference?.body?.bytes(), &reference?.response.content_type()));
    let mut compared = HashMap::new();
    let mut other_text = |answer: &Examined| {
        let text_hash = answer.text_hash()?;
        if text_hash == reference?.text_hash()? {
            return None;
        }
        let main = main.as_ref()?;
        let body = answer.body?;
        let shortfall = || pages.shortfall(main, &body.bytes(), &answer.response.content_type());
        let percent = (*compared.entry(text_hash).or_insert_with(shortfall))?;
        Some(OtherText { percent, browser_text: main.fingerprint() })
    };

    let mut canonical_was_seen = false;
    let mut all = Vec::new();
    for answer in answers {
        let mut signs = Signs { down_for_long: is_down_for_long(answer.response), ..Signs::default() };
        if answer.cells.is_page() {
            signs.noindex = noindex(answer);
            signs.no_text = answer.facts.as_ref().is_some_and(|facts| facts.no_text);
            signs.other_text = other_text(answer);
            if !canonical_was_seen {
                canonical_was_seen = true;
                signs.canonical_host = canonical_host(target, answer);
            }
        }
        if !answer.cells.is_page() || signs.no_text || signs.other_text.is_some() {
            signs.landed = landed(target, answer.response);
        }
        all.push(signs);
    }
    all
}

/// A date counts as long, since a reading's signs must not depend on the time.
fn is_down_for_long(response: &Response) -> bool {
    let is_long = |wait: String| wait.trim().parse::<u64>().map_or(wait.ends_with("GMT"), |seconds| seconds > 60);
    response.status == 503 && (response.header)("retry-after").is_some_and(is_long)
}

fn noindex(answer: &Examined) -> Option<NoIndex> {
    if answer.facts.as_ref().is_some_and(|facts| facts.indexing.forbids(answer.identity)) {
        return Some(NoIndex::MetaTag);
    }
    header_forbids(&(answer.response.header)("x-robots-tag")?, answer.identity).then_some(NoIndex::Header)
}

/// Where the fetch was redirected to: the path, preceded by the host if that is not the target's.
fn landed(target: &Url, response: &Response) -> Option<String> {
    let url = Url::parse(response.url_final?).ok()?;
    let same_host = url.host() == target.host();
    let shown = if same_host { url.path() } else { &url[Position::BeforeHost..Position::AfterPath] };
    (!same_host || url.path() != target.path()).then(|| text::cut(shown, MAX_QUOTED_CHARS).into())
}

fn canonical_host(target: &Url, answer: &Examined) -> Option<String> {
    let canonical = answer.facts.as_ref()?.indexing.canonical.as_ref()?;
    let page = answer.response.url_final.and_then(|url| Url::parse(url).ok()).unwrap_or_else(|| target.clone());
    let canonical = page.join(canonical).ok()?;
    let site = |url: &Url| Some(url.host_str()?.trim_start_matches("www.").to_owned());
    canonical
        .host_str()
        .filter(|_| site(&canonical) != site(&page))
        .map(|host| text::cut(host, MAX_QUOTED_CHARS).into())
}

#[cfg(test)]
mod tests {
    use crate::{
        base::{body::Body, crypto::Digest},
        rules::fields::{Fetched, PageCache, Response, Signs, VERSIONS, derive},
    };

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
    fn the_same_text_passes_in_any_form_and_a_part_of_it_does_not_in_any_script() {
        let alphabets =
            ["abcdefghijklmnop", "абвгдежзиклмнопр", "日本語東京大阪山川海空雨雪花鳥風", "กขคงจฉชซญดตถทนบป"];
        for (alphabet, space) in alphabets.into_iter().zip([" ", " ", "", ""]) {
            let letters: Vec<char> = alphabet.chars().collect();
            let word = |number: usize| {
                Digest::of(number.to_string()).0[..3].iter().map(|&byte| letters[byte as usize % 16]).collect()
            };
            let words: Vec<String> = (0..400).map(word).collect();
            let page = |words: &[String]| format!("<nav>Home and away</nav><p>{}", words.join(space));
            let linked = |pair: &[String]| format!("[{}](https://site.example/a/b){space}**{}**", pair[0], pair[1]);
            let markdown = words.chunks(2).map(linked).collect::<Vec<_>>().join(space);
            let pages = PageCache::default();
            let percent = |body: &str, content_type| {
                signs(&page(&words), body, content_type, &pages).other_text.map(|other| other.percent)
            };

            assert_eq!(percent(&markdown, "text/markdown"), None, "{alphabet}");
            assert_eq!(percent(&page(&words[..300]).replace("nav", "div"), HTML), None, "{alphabet}");
            std::assert_matches!(percent(&page(&words[..80]), HTML), Some(18..=22), "{alphabet}");
            assert_eq!(percent("Go away", "text/plain"), Some(0), "{alphabet}");
            assert!(signs(&page(&words), "", "text/plain", &pages).no_text);
        }
    }
}
