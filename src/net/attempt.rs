//! One fetch of a page as one identity, recorded as it will be signed.

use std::{borrow::Cow, sync::LazyLock, time::Duration};

use bytes::Bytes;
use regex::bytes::Regex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tokio::time::{Instant, timeout};
use url::Url;

use super::{
    Failure, Fetcher, Step,
    allowance::InFlight,
    body::{self, Content},
};
use crate::base::timestamp;
use crate::{
    base::{body::Body, crypto::Digest, text, timestamp::Clock},
    rules::protocol::{FetchRecord, Identity, MAX_BODY_BYTES},
};

/// How long one fetch may take, with its redirects and its body.
pub const FETCH_TIME: Duration = Duration::from_secs(12);
const MAX_READ_BYTES: usize = 16 << 20;
const MAX_BYTES_MASKED_INLINE: usize = 512 * 1024;
const MAX_HEADER_CHARS: usize = 300;
/// It may have a line for each of many crawlers.
const MAX_ROBOTS_TAG_CHARS: usize = 1000;
/// Short enough for an envelope with the most fetches, thirty-two, to stay within its size limit.
const MAX_FINAL_URL_CHARS: usize = 2000;
#[rustfmt::skip]
const KEPT_HEADERS: [&str; 23] = [
    "age", "cache-control", "cf-cache-status", "cf-mitigated", "content-length", "content-type", "crawler-price",
    "etag", "last-modified", "location", "retry-after", "server", "sg-captcha", "via", "x-amzn-waf-action", "x-cache",
    "x-datadome", "x-dd-b", "x-iinfo", "x-robots-tag", "x-sucuri-block", "x-sucuri-id", "x-vercel-mitigated",
];

/// With these, a masked body's address could be guessed.
const MADE_FROM_THE_BODY: [&str; 2] = ["content-length", "etag"];

/// What came of one fetch.
#[derive(Clone, Default)]
pub struct Attempt {
    /// Its row in the envelope.
    pub record: FetchRecord,
    /// The body, or an excerpt of one that is too large to attach.
    pub body: Body,
    /// Why there was no answer.
    pub failure: Option<Failure>,
    /// The page's URL, and each one that it redirected to.
    pub route: Vec<Url>,
}

impl Attempt {
    pub(super) fn got_in(&self) -> bool {
        self.record.status.is_some_and(suggests_the_page)
    }

    pub(super) fn failed_at(&self, step: Step) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.step == step)
    }

    /// How long the site asked us to wait.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        timestamp::retry_after(self.record.headers.get("retry-after")?, self.record.started_at)
    }
}

/// Observers lack the hub's rules for blockers, so they go by the status. Several challenges use 202.
fn suggests_the_page(status: u16) -> bool {
    (200..300).contains(&status) && status != 202
}

pub(super) fn request_headers(identity: &Identity) -> HeaderMap {
    let header = |(name, value)| Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?));
    identity.headers.iter().filter_map(header).collect()
}

impl Fetcher {
    pub(super) async fn attempt(&self, identity: &Identity, url: &Url, clock: &Clock) -> Attempt {
        let started_at = clock.now();
        let started = Instant::now();
        let mut route = Vec::new();
        let outcome = timeout(FETCH_TIME, self.read(url, &request_headers(identity), &mut route)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::timeout(FETCH_TIME).answered(true)));
        let mut attempt = outcome.unwrap_or_else(|failure| {
            let mut record = FetchRecord::default();
            record.error = Some(self.masked(&failure.to_string(), MAX_HEADER_CHARS, &mut record));
            Attempt { record, failure: Some(failure), ..Attempt::default() }
        });
        attempt.record.started_at = started_at;
        attempt.record.ms = started.elapsed().as_millis() as u64;
        Attempt { route, ..attempt }
    }

    async fn read(&self, url: &Url, headers: &HeaderMap, route: &mut Vec<Url>) -> Result<Attempt, Failure> {
        let response = self.get(url, headers, route).await?;
        let status = response.status().as_u16();
        let mut record = FetchRecord { status: Some(status), ..FetchRecord::default() };
        record.url_final = Some(self.masked(response.url().as_str(), MAX_FINAL_URL_CHARS, &mut record));
        for name in KEPT_HEADERS {
            if let Some((value, max_chars)) = kept(response.headers(), name) {
                let value = self.masked(&value, max_chars, &mut record);
                record.headers.insert(name.into(), value);
            }
        }

        let mut held = InFlight::under(self.allowance.as_ref());
        let Content { mut bytes, truncated } = body::read(response, MAX_READ_BYTES, &mut held).await?;
        if let Some(masked) = self.masked_body(bytes.clone(), suggests_the_page(status)).await {
            bytes = masked.into();
            record.masked = true;
            record.headers.retain(|name, _| !MADE_FROM_THE_BODY.contains(&&**name));
        }
        record.bytes = bytes.len() as u64;
        record.truncated = truncated;
        let is_too_large = bytes.len() > MAX_BODY_BYTES;
        let body = held.keep(if is_too_large { excerpt(&bytes) } else { bytes.clone() });
        record.sha256 = (!truncated).then(|| if is_too_large { Digest::of(&bytes) } else { body.sha256() });
        Ok(Attempt { record, body, ..Attempt::default() })
    }

    /// Masks before it cuts, so that no part of an address is left at the end.
    fn masked(&self, text: &str, max_chars: usize, record: &mut FetchRecord) -> String {
        let masked = self.mask.text(text);
        record.masked |= masked != text;
        text::cut(&masked, max_chars).into()
    }

    /// None if there is nothing to mask. A large page would hold up the other fetches, so it gets a thread.
    async fn masked_body(&self, body: Bytes, is_page: bool) -> Option<Vec<u8>> {
        let mask = self.mask.clone();
        let is_large = body.len() > MAX_BYTES_MASKED_INLINE;
        let work = move || match if is_page { mask.own(&body) } else { mask.all(&body) } {
            Cow::Owned(masked) => Some(masked),
            Cow::Borrowed(_) => None,
        };
        if is_large { tokio::task::spawn_blocking(work).await.expect("masking does not panic") } else { work() }
    }
}

/// As much of a page as can be attached. Scripts, styles and inline files are emptied first, as they are most of it.
fn excerpt(page: &[u8]) -> Bytes {
    fn pattern(text: &str) -> Regex {
        Regex::new(text).expect("the pattern is valid")
    }
    static SCRIPT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?is-u)<script\b.*?(</script|\z)"));
    static BULK: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?is-u)<style\b.*?(</style\s*>|\z)|;base64,[a-z0-9+/=]+"));
    let without_scripts = SCRIPT.replace_all(page, b"<script></script");
    let emptied = BULK.replace_all(&without_scripts, b"");
    Bytes::copy_from_slice(&emptied[..emptied.len().min(MAX_BODY_BYTES)])
}

/// A header's lines joined, and the length to keep. Those of `X-Robots-Tag` stay apart, since a crawler's name applies
/// to its own line only.
fn kept(headers: &HeaderMap, name: &str) -> Option<(String, usize)> {
    let lines: Vec<_> = headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    let is_robots_tag = name == "x-robots-tag";
    let between = if is_robots_tag { "\n" } else { ", " };
    let max = if is_robots_tag { MAX_ROBOTS_TAG_CHARS } else { MAX_HEADER_CHARS };
    (!lines.is_empty()).then(|| (lines.join(between), max))
}
