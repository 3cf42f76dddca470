//! Reads one page as every identity, the way that all observers do. The primary scan is made by this code too.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream};
use rand::seq::SliceRandom;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use sha2::{Digest as _, Sha256};
use tokio::time::{Instant, timeout};
use url::Url;

use super::{Failure, Fetcher, Heard, Step};
use crate::{
    crypto::Digest,
    protocol::{FetchRecord, Identity, MAX_BODY_BYTES, Observation, tasks::Task},
    text,
    timestamp::{Clock, Timestamp},
};

pub const FETCH_TIME: Duration = Duration::from_secs(12);
const MAX_READ_BYTES: u64 = 16 << 20;
const AT_ONCE: usize = 4;
const MAX_HEADER_CHARS: usize = 300;
/// Thirty-two of these still fit an envelope.
const MAX_FINAL_URL_CHARS: usize = 2000;
#[rustfmt::skip]
const KEPT_HEADERS: [&str; 22] = [
    "age", "cache-control", "cf-cache-status", "cf-mitigated", "content-length", "content-type", "crawler-price",
    "etag",
    "last-modified", "location", "server", "sg-captcha", "via", "x-amzn-waf-action", "x-cache", "x-datadome", "x-dd-b",
    "x-iinfo", "x-robots-tag", "x-sucuri-block", "x-sucuri-id", "x-vercel-mitigated",
];

/// Why a visit says nothing about the site.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is, or redirects to, an address that is not public; --allow-private-targets permits that")]
    NotPublic,
    #[error("this machine seems to be offline")]
    Offline,
    #[error("{0}")]
    BadTask(String),
}

pub struct Visit<'a> {
    task: &'a Task,
    started_at: Timestamp,
    fetches: Vec<(&'a Identity, FetchRecord)>,
    failures: Vec<Failure>,
    bodies: BTreeMap<Digest, Vec<u8>>,
}

impl Fetcher {
    pub async fn visit<'a>(&self, task: &'a Task, clock: &Clock) -> Result<Visit<'a>, Unreadable> {
        Identity::check_all(&task.identities).map_err(Unreadable::BadTask)?;
        let url = task.url.parse::<crate::protocol::TargetUrl>().map_err(Unreadable::BadTask)?;
        let mut order: Vec<usize> = (0..task.identities.len()).collect();
        // Or a site's rate limit would always hit the same identities.
        order.shuffle(&mut rand::rng());
        let mut visit =
            Visit { task, started_at: clock.now(), fetches: Vec::new(), failures: Vec::new(), bodies: BTreeMap::new() };
        let fetch = |position: usize| {
            let (identity, url) = (&task.identities[position], url.url());
            async move { (identity, self.fetch_as(identity, url, clock).await) }
        };
        let mut fetches = stream::iter(order).map(fetch).buffer_unordered(AT_ONCE);
        while let Some((identity, (record, outcome))) = fetches.next().await {
            match outcome {
                Ok(body) => visit.bodies.extend(record.sha256.zip(body)),
                Err(failure) => visit.failures.push(failure),
            }
            visit.fetches.push((identity, record));
        }
        visit.fetches.sort_by_key(|(identity, _)| &identity.id);
        match visit.failures.iter().filter(|failure| failure.step == Step::Guard).count() {
            refused if refused == visit.fetches.len() => Err(Unreadable::NotPublic),
            _ if visit.failures.iter().any(|failure| failure.step == Step::Local) => Err(Unreadable::Offline),
            _ => Ok(visit),
        }
    }

    async fn fetch_as(
        &self,
        identity: &Identity,
        url: &Url,
        clock: &Clock,
    ) -> (FetchRecord, Result<Option<Vec<u8>>, Failure>) {
        let (started_at, started) = (clock.now(), Instant::now());
        let header = |(name, value): (&String, &String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let headers: HeaderMap = identity.headers.iter().filter_map(header).collect();
        let mut record = FetchRecord::default();
        let outcome = timeout(FETCH_TIME, self.read(url, &headers, &mut record)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::timeout(FETCH_TIME).answered(true)));
        if let Err(failure) = &outcome {
            record = FetchRecord { error: Some(failure.to_string()), bytes: record.bytes, ..FetchRecord::default() };
        }
        (FetchRecord { started_at, ms: started.elapsed().as_millis() as u64, ..record }, outcome)
    }

    /// Gives the body if it is small enough to attach.
    async fn read(&self, url: &Url, headers: &HeaderMap, record: &mut FetchRecord) -> Result<Option<Vec<u8>>, Failure> {
        let mut response = self.get(url, headers).await?;
        record.status = Some(response.status().as_u16());
        record.url_final = Some(text::cut(response.url().as_str(), MAX_FINAL_URL_CHARS).into());
        for name in KEPT_HEADERS.into_iter().filter(|&name| response.headers().contains_key(name)) {
            let values: Vec<_> = response
                .headers()
                .get_all(name)
                .iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
                .collect();
            record.headers.insert(name.into(), text::cut(&values.join(", "), MAX_HEADER_CHARS).into());
        }
        let (mut hasher, mut body) = (Sha256::new(), Some(Vec::new()));
        while let Some(chunk) = response.chunk().await.map_err(|error| Failure::of(&error))? {
            record.bytes += chunk.len() as u64;
            if record.bytes > MAX_READ_BYTES {
                (record.bytes, record.truncated) = (MAX_READ_BYTES, true);
                return Ok(None);
            }
            hasher.update(&chunk);
            body = body.filter(|_| record.bytes <= MAX_BODY_BYTES as u64);
            body.iter_mut().for_each(|body| body.extend_from_slice(&chunk));
        }
        record.sha256 = Some(Digest(hasher.finalize().into()));
        Ok(body)
    }
}

impl<'a> Visit<'a> {
    /// The most that came back.
    pub fn heard(&self) -> Heard {
        let from_failures = self.failures.iter().map(|failure| failure.heard).max();
        from_failures.filter(|_| self.failures.len() == self.fetches.len()).unwrap_or(Heard::Answer)
    }

    pub fn bytes_read(&self) -> u64 {
        self.fetches.iter().map(|(_, record)| record.bytes).sum()
    }

    pub fn into_observation(self, observer_id: &'a str, vantage: serde_json::Value) -> Observation<'a> {
        let Self { task, started_at, fetches, bodies, .. } = self;
        Observation { observer_id, task, observed_at: started_at, vantage, robots: None, fetches, bodies }
    }
}
