//! The four fields that readings are compared on, derived from a signed fetch and its body.

mod blockers;
mod indexing;
mod main_text;
mod markup;
mod outline;
mod page;
mod pieces;
mod signs;
mod visible;
mod words;

use std::{collections::BTreeMap, fmt, sync::Arc};

pub(crate) use blockers::blocker_fix;
pub use blockers::{Blocker, blocker_name};
pub use indexing::Indexing;
pub use page::{PageCache, PageFacts, visible_lines};
use serde::{Deserialize, Deserializer, Serialize};
pub use signs::{NoIndex, OtherText, Signs};
use url::Url;
use utoipa::ToSchema;
use words::count_words;

use crate::base::body::Body;

/// The version of each field's rule, in the order of [`Field::ALL`].
pub type Versions = [u8; 4];

/// The current versions. Raise one whenever its rule's results could change, and keep the earlier rule, because old
/// evidence is checked by it.
pub const VERSIONS: Versions = [1, 1, 2, 1];

/// The identity that crawlers' results are compared with.
pub const BROWSER: &str = "browser";

/// How an error starts when the observer's own address guard stopped the fetch.
pub const GUARD_REFUSAL: &str = "blocked: non-public";
/// The error of a fetch whose client shares no TLS version or cipher with the server.
pub const TLS_MISMATCH: &str = "tls: no version or cipher in common";
/// The error of a fetch whose redirects only end for a client that keeps cookies.
pub const NEEDS_COOKIE: &str = "redirect: it only ends for a client that keeps cookies";

/// One of the four things about a fetch that readings are compared on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    /// The HTTP status after any redirects, or `failed`.
    Status,
    /// The number of visible words.
    Words,
    /// The vendor whose challenge or block page was served.
    Blocker,
    /// The host that the redirects ended on, if it is not the page's own.
    RedirectHost,
}

impl Field {
    /// Every field, in the order of a table's rows and of [`Versions`].
    pub const ALL: [Self; 4] = [Self::Status, Self::Words, Self::Blocker, Self::RedirectHost];

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Words => "words",
            Self::Blocker => "blocker",
            Self::RedirectHost => "redirect_host",
        }
    }

    /// Its name in a sentence.
    pub fn label(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Words => "visible words",
            Self::Blocker => "blocker",
            Self::RedirectHost => "redirect host",
        }
    }

    /// The version of this field's rule in `versions`.
    pub fn version_in(self, versions: Versions) -> u8 {
        match self {
            Self::Status => versions[0],
            Self::Words => versions[1],
            Self::Blocker => versions[2],
            Self::RedirectHost => versions[3],
        }
    }
}

/// The value of one field for one identity.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[schema(as = Cell)]
pub enum Value {
    /// No blocker, or no redirect.
    None,
    /// A status or a word count.
    Number(u32),
    /// A vendor's id, a host, or the status `failed`.
    Text(Box<str>),
}

impl Value {
    /// The status or word count, if the value is a number.
    pub fn number(&self) -> Option<u32> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

impl From<Option<&str>> for Value {
    fn from(text: Option<&str>) -> Self {
        text.map_or(Self::None, |text| Self::Text(text.into()))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// What one identity got. A field that is absent was not read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Cells {
    /// The id of the vendor whose challenge or block page was served, or null if there was none.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub blocker: Option<Value>,
    /// The host that the redirects ended on, or null if it is the page's own.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub redirect_host: Option<Value>,
    /// The HTTP status after any redirects, or `failed` if there was no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Value>,
    /// The number of visible words, for HTML and text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub words: Option<Value>,
}

/// Reads null as [`Value::None`], where serde would take it for an absent field.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// A reading's cells, by identity.
pub type Fields = BTreeMap<String, Cells>;

/// Gives a response's header by its lower-case name.
pub type HeaderLookup<'a> = dyn Fn(&str) -> Option<String> + 'a;

/// An answer to a fetch, as far as the rules need it.
pub struct Response<'a> {
    /// The HTTP status after any redirects.
    pub status: u16,
    /// The URL that the redirects ended on, if the observer recorded it.
    pub url_final: Option<&'a str>,
    /// Looks a header up by its lower-case name.
    pub header: Box<HeaderLookup<'a>>,
    /// The body, if it was attached.
    pub body: Option<&'a Body>,
}

impl Response<'_> {
    fn content_type(&self) -> String {
        (self.header)("content-type").unwrap_or_default()
    }

    fn facts(&self, pages: &PageCache) -> Option<Arc<PageFacts>> {
        self.body.map(|body| pages.facts(body, &self.content_type(), self.status))
    }
}

impl Cells {
    /// The value of a field, or `None` if it was not read.
    pub fn get(&self, field: Field) -> Option<&Value> {
        match field {
            Field::Status => self.status.as_ref(),
            Field::Words => self.words.as_ref(),
            Field::Blocker => self.blocker.as_ref(),
            Field::RedirectHost => self.redirect_host.as_ref(),
        }
    }

    /// The cells of a fetch that got no answer.
    pub fn of_failure(error: &str) -> Self {
        // The guard's refusal says something about the observer, and nothing about the site.
        let status = (!error.starts_with(GUARD_REFUSAL)).then(|| Value::Text("failed".into()));
        Self { status, ..Self::default() }
    }

    /// Whether the identity got the page: a 2xx status, and no challenge or block page.
    pub fn is_page(&self) -> bool {
        matches!(self.status, Some(Value::Number(200..300))) && self.wall().is_none()
    }

    /// The id of the vendor whose challenge or block this is.
    pub fn wall(&self) -> Option<&str> {
        if let Some(Value::Text(vendor)) = &self.blocker { Some(vendor) } else { None }
    }

    fn of_response(target: &Url, response: &Response, facts: Option<&PageFacts>, versions: Versions) -> Self {
        let blocker = match wall_among(target, response, facts, versions) {
            Some(vendor) => Some(Value::Text(vendor.into())),
            // Without the body, a blocker cannot be ruled out.
            None => facts.map(|_| Value::None),
        };
        Self {
            status: Some(Value::Number(response.status.into())),
            words: facts.and_then(|facts| facts.words).map(Value::Number),
            blocker,
            redirect_host: response.url_final.and_then(|url_final| redirect_host(target, url_final)),
        }
    }
}

/// One identity's fetch, as far as the rules need it.
pub struct Fetched<'a> {
    /// Its id in the profile.
    pub identity: &'a str,
    /// The answer, or the error.
    pub outcome: Result<Response<'a>, &'a str>,
    /// Part of a body that is too large to attach. It is used for signs, and never for cells.
    pub excerpt: Option<&'a Body>,
    /// As [`Signs::asked_again`].
    pub asked_again: bool,
    /// As [`Signs::rate_limited`].
    pub rate_limited: bool,
}

/// The identities whose text the others' is compared with. The first that got the page with its text is used.
pub(crate) const REFERENCES: [&str; 2] = [BROWSER, "googlebot"];

/// A reading's cells, and the signs of those identities that have any.
pub fn derive(
    target: &Url,
    fetches: &[Fetched],
    pages: &PageCache,
    versions: Versions,
) -> (Fields, BTreeMap<String, Signs>) {
    let facts: Vec<_> = fetches.iter().map(|fetch| fetch.outcome.as_ref().ok()?.facts(pages)).collect();
    let cells = |(fetch, facts): (&Fetched, &Option<Arc<PageFacts>>)| match &fetch.outcome {
        Ok(response) => Cells::of_response(target, response, facts.as_deref(), versions),
        Err(error) => Cells::of_failure(error),
    };
    let cells: Vec<Cells> = fetches.iter().zip(&facts).map(cells).collect();

    let mut answers = Vec::new();
    for ((fetch, cells), facts) in fetches.iter().zip(&cells).zip(facts) {
        let Ok(response) = &fetch.outcome else { continue };
        let of_excerpt = |excerpt| pages.facts(excerpt, &response.content_type(), response.status);
        answers.push(signs::Examined {
            identity: fetch.identity,
            cells,
            response,
            body: response.body.or(fetch.excerpt),
            facts: facts.or_else(|| fetch.excerpt.map(of_excerpt)),
        });
    }
    let mut of_answers = signs::of_answers(target, &answers, pages).into_iter();
    let signs = |fetch: &Fetched| {
        let signs = match fetch.outcome {
            Ok(_) => of_answers.next()?,
            Err(error) => Signs::of_failure(error),
        };
        let signs = Signs { asked_again: fetch.asked_again, rate_limited: fetch.rate_limited, ..signs };
        (signs != Signs::default()).then(|| (fetch.identity.to_owned(), signs))
    };
    let signs = fetches.iter().filter_map(signs).collect();
    (fetches.iter().map(|fetch| fetch.identity.to_owned()).zip(cells).collect(), signs)
}

/// The vendor whose challenge or block a response is.
pub fn wall(target: &Url, response: &Response, pages: &PageCache) -> Option<&'static str> {
    wall_among(target, response, response.facts(pages).as_deref(), VERSIONS)
}

fn wall_among(
    target: &Url,
    response: &Response,
    facts: Option<&PageFacts>,
    versions: Versions,
) -> Option<&'static str> {
    let matches = [
        blockers::from_headers(response.status, &response.header),
        facts.and_then(|facts| facts.blocker),
        response.url_final.and_then(|url_final| blockers::from_redirect(target.as_str(), url_final)),
    ];
    blockers::choose(matches, Field::Blocker.version_in(versions))
}

/// "403", or "403 from Cloudflare".
pub(crate) fn describe_answer(status: u16, wall: Option<&str>) -> String {
    wall.map_or(status.to_string(), |vendor| format!("{status} from {}", blocker_name(vendor)))
}

fn redirect_host(target: &Url, url_final: &str) -> Option<Value> {
    /// DNS allows no more, and a cell is repeated in every answer.
    const MAX_HOST_BYTES: usize = 253;
    if url_final == target.as_str() {
        return Some(Value::None);
    }
    let landed = Url::parse(url_final).ok()?;
    let host = landed.host_str()?.trim_end_matches('.').to_ascii_lowercase();
    if host.len() > MAX_HOST_BYTES {
        return None;
    }
    Some(if target.host_str() == Some(&host) { Value::None } else { Value::Text(host.into()) })
}
