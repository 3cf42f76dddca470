//! Reads one page as every identity, the way that all observers do. The primary scan is made by this code too.

use std::sync::atomic::{AtomicU64, Ordering};

use rand::seq::SliceRandom;
use tokio::time::timeout;
use url::Url;

use super::{Allowance, Attempt, FETCH_TIME, Fetcher, Heard, Step, ask_everyone, attempt::request_headers};
use crate::{
    base::timestamp::{Clock, Timestamp},
    rules::{
        fields::NEEDS_COOKIE,
        protocol::{Identity, MAX_BODY_BYTES, Observation, TargetUrl, tasks::Task},
        robots::RobotsReport,
    },
};

/// Why a visit says nothing about the site.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    /// The guard refused every fetch.
    #[error("it is, or redirects to, an address that is not public; --allow-private-targets permits that")]
    NotPublic,
    /// The page, or one that it redirects to, cannot be reached from here.
    #[error("it has only IPv6 addresses, and this machine has no route to them")]
    NoIpv6,
    /// The fault seems to be this machine's.
    #[error("this machine seems to be offline")]
    Offline,
    /// The site has asked to be left alone.
    #[error("its robots.txt disallows observer-hub")]
    OptedOut,
    /// The task asks for something that an observer does not do.
    #[error("{0}")]
    BadTask(String),
}

/// A page as each identity got it.
pub struct Visit<'a> {
    task: &'a Task,
    started_at: Timestamp,
    /// Each identity with its last attempt, in the order of their ids.
    pub(super) attempts: Vec<(&'a Identity, Attempt)>,
    /// What robots.txt says, if it was read.
    pub(super) robots: Option<RobotsReport>,
    bytes_read: u64,
}

impl Fetcher {
    /// Fetches the task's page as each of its identities, with a second look at any refusal.
    pub async fn visit<'a>(&self, task: &'a Task, clock: &Clock) -> Result<Visit<'a>, Unreadable> {
        Identity::check_all(&task.identities).map_err(Unreadable::BadTask)?;
        let target: TargetUrl = task.url.parse().map_err(Unreadable::BadTask)?;
        let mut identities: Vec<&Identity> = task.identities.iter().collect();
        // In a fixed order, a site's rate limit would always hit the same identities.
        identities.shuffle(&mut rand::rng());

        let started_at = clock.now();
        let bytes_read = AtomicU64::new(0);
        let fetcher = self.clone().under(self.allowance.clone().unwrap_or_else(Allowance::unlimited));
        let ask = |identity| fetcher.counted_attempt(identity, target.url(), clock, &bytes_read);
        let mut attempts = ask_everyone(&identities, ask).await;
        if attempts.iter().all(|attempt| attempt.failed_at(Step::Guard)) {
            return Err(Unreadable::NotPublic);
        } else if attempts.iter().any(|attempt| attempt.failed_at(Step::NoIpv6)) {
            return Err(Unreadable::NoIpv6);
        } else if attempts.iter().any(|attempt| attempt.failed_at(Step::Local)) {
            return Err(Unreadable::Offline);
        }
        if attempts.iter().all(|attempt| attempt.failed_at(Step::Redirect))
            && self.needs_cookie(identities[0], target.url()).await
        {
            for attempt in &mut attempts {
                attempt.record.error = Some(NEEDS_COOKIE.into());
            }
        }
        Ok(Visit { bytes_read: bytes_read.into_inner(), ..Visit::new(task, started_at, identities, attempts) })
    }

    async fn counted_attempt(&self, identity: &Identity, url: &Url, clock: &Clock, bytes_read: &AtomicU64) -> Attempt {
        let attempt = self.attempt(identity, url, clock).await;
        bytes_read.fetch_add(attempt.record.bytes, Ordering::Relaxed);
        attempt
    }

    async fn needs_cookie(&self, identity: &Identity, url: &Url) -> bool {
        matches!(timeout(FETCH_TIME, self.ends_with_cookies(url, &request_headers(identity))).await, Ok(Ok(true)))
    }
}

impl<'a> Visit<'a> {
    /// Assembles a visit from finished attempts, which are in the order of `identities`.
    pub fn new(task: &'a Task, started_at: Timestamp, identities: Vec<&'a Identity>, attempts: Vec<Attempt>) -> Self {
        let mut attempts: Vec<_> = identities.into_iter().zip(attempts).collect();
        attempts.sort_by_key(|(identity, _)| &identity.id);
        Self { task, started_at, attempts, robots: None, bytes_read: 0 }
    }

    /// The fullest response that any identity got.
    pub fn heard(&self) -> Heard {
        let heard = |attempt: &Attempt| attempt.failure.as_ref().map_or(Heard::Answer, |failure| failure.heard);
        self.attempts.iter().map(|(_, attempt)| heard(attempt)).max().unwrap_or(Heard::Answer)
    }

    /// The size of the bodies of all attempts, including those that were retried.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// Attaches an excerpt of each body that is too large. Another hub would refuse that, so only scans do it.
    pub(super) fn attach_excerpts(&mut self) {
        for (_, attempt) in self.attempts.iter_mut().filter(|(_, own)| own.record.bytes > MAX_BODY_BYTES as u64) {
            attempt.record.excerpt_sha256 = Some(attempt.body.sha256());
        }
    }

    /// The reading, ready to be signed.
    pub fn into_observation(self, observer_id: &'a str, vantage: serde_json::Value) -> Observation<'a> {
        let attached = |(_, Attempt { record, body, .. }): &(_, Attempt)| {
            let whole = record.sha256.filter(|_| record.bytes <= MAX_BODY_BYTES as u64);
            Some((whole.or(record.excerpt_sha256)?, body.clone()))
        };
        Observation {
            observer_id,
            task: self.task,
            observed_at: self.started_at,
            vantage,
            robots: self.robots,
            bodies: self.attempts.iter().filter_map(attached).collect(),
            fetches: self.attempts.into_iter().map(|(identity, attempt)| (identity, attempt.record)).collect(),
        }
    }
}
