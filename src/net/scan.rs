//! A scan: a visit, together with the robots.txt of every origin that it touches. The hub and `check` make these.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use futures_util::future::{join, maybe_done};
use quick_cache::{Weighter, sync::Cache};
use tokio::time::{sleep, timeout};
use url::Url;

use super::{
    Attempt, Bursts, Fetcher, Heard, Step, Unreadable, Visit,
    second_look::{FIRST_REST, LONGEST_RETRY_AFTER},
};
use crate::{
    base::timestamp::{Clock, Timestamp},
    rules::{
        fields::{self, PageCache},
        protocol::{BROWSER, Identity, Profile, ROBOTS_TOKENS, tasks::Task},
        robots::{self, RobotsAnswer, RobotsFile, RobotsReport},
    },
};

/// robots.txt goes first, so that the page's burst cannot get it refused. The page waits no longer than this for it.
const HEAD_START: Duration = Duration::from_secs(3);
/// Bounds the work that redirects to ever new hosts can cause.
const MAX_ORIGINS: usize = 6;
const CACHE_BYTES: u64 = 32 << 20;

/// The robots.txt of each origin that was scanned lately.
pub struct RobotsCache(Cache<Url, Kept, Size>);

#[derive(Clone)]
struct Kept {
    answer: RobotsAnswer,
    bytes: usize,
    read_at: Timestamp,
    /// The page whose scan read it.
    read_for: String,
}

#[derive(Clone)]
struct Size;

impl Weighter<Url, Kept> for Size {
    fn weight(&self, _: &Url, kept: &Kept) -> u64 {
        kept.bytes as u64 * 3 + 512
    }
}

impl Default for RobotsCache {
    fn default() -> Self {
        Self(Cache::with_weighter(64, CACHE_BYTES, Size))
    }
}

impl RobotsCache {
    /// The robots.txt that governs `page`, with the time at which it was read.
    pub fn file_for(&self, page: &Url) -> Option<(Arc<RobotsFile>, Timestamp)> {
        let Kept { answer: RobotsAnswer::File(file), read_at, .. } = self.0.get(&robots::file_url(page))? else {
            return None;
        };
        Some((file, read_at))
    }
}

/// What a scan makes of a robots.txt that disallows this program by name.
#[derive(Clone, Copy, PartialEq)]
pub enum OptOut {
    /// Somebody has asked for this one check by hand.
    Ignored,
    /// The page is left alone.
    Honoured,
    /// The page has opted out, so it is left alone until the file says otherwise.
    InForce,
}

/// What one scan needs.
pub struct Scanner<'a> {
    /// For the page and for robots.txt alike.
    pub fetcher: &'a Fetcher,
    /// Shared by all scans.
    pub robots: &'a RobotsCache,
    /// Shared by all scans.
    pub bursts: &'a Bursts,
    /// For telling a challenge from a file.
    pub pages: &'a PageCache,
    /// Dates the fetches.
    pub clock: &'a Clock,
    /// How long a robots.txt is kept.
    pub interval: Duration,
    /// Whether this is a scheduled scan, which reads robots.txt again if the cached copy came from the same page's last
    /// scan. Scans come a little early or late, so a change could otherwise go unseen for a second interval.
    pub is_regular: bool,
    /// A robots.txt that was read up to this time is read again.
    pub asked_at: Timestamp,
    /// Whether robots.txt can stop the scan.
    pub opt_out: OptOut,
}

impl Scanner<'_> {
    /// Reads the task's page and what robots.txt says of it.
    pub async fn scan<'t>(&self, task: &'t Task) -> Result<Visit<'t>, Unreadable> {
        let page = Url::parse(&task.url).map_err(|error| Unreadable::BadTask(error.to_string()))?;
        let own_file = robots::file_url(&page);
        let mut own_answer = pin!(maybe_done(self.robots_answer(&own_file, task)));
        let head_start = if self.opt_out == OptOut::InForce { Duration::MAX } else { HEAD_START };
        if timeout(head_start, own_answer.as_mut()).await.is_ok() {
            self.check_opt_out(own_answer.as_mut().output_mut().and_then(|answer| answer.as_ref()), &page)?;
        }
        let ((), visit) = join(own_answer.as_mut(), self.fetcher.visit(task, self.clock)).await;
        self.check_opt_out(own_answer.as_mut().output_mut().and_then(|answer| answer.as_ref()), &page)?;
        let mut visit = visit?;
        if visit.heard() != Heard::Answer {
            return Ok(visit);
        }

        self.bursts.judge(page.origin(), visit.attempts.iter_mut().map(|(_, own)| own).collect(), self.clock.now());
        visit.attach_excerpts();

        let mut answers = BTreeMap::from([(own_file.clone(), own_answer.take_output().flatten())]);
        let routes = crawlers_routes(&visit);
        for file in routes.iter().flat_map(|(_, route)| *route).map(robots::file_url) {
            if !answers.contains_key(&file) && answers.len() < MAX_ORIGINS {
                let answer = self.robots_answer(&file, task).await;
                answers.insert(file, answer);
            }
        }
        let answers = answers.into_iter().filter_map(|(file, answer)| Some((file, answer?))).collect();
        visit.robots = Some(RobotsReport::new(&routes, &answers, &self.fetcher.mask));
        Ok(visit)
    }

    fn check_opt_out(&self, answer: Option<&RobotsAnswer>, page: &Url) -> Result<(), Unreadable> {
        let has_opted_out = match answer {
            Some(RobotsAnswer::File(file)) => self.opt_out != OptOut::Ignored && file.opts_out(page),
            _ => self.opt_out == OptOut::InForce,
        };
        if has_opted_out { Err(Unreadable::OptedOut) } else { Ok(()) }
    }

    /// None when the request could not be made at all.
    async fn robots_answer(&self, file: &Url, task: &Task) -> Option<RobotsAnswer> {
        let now = self.clock.now();
        let is_current = |kept: &Kept| {
            now.distance(kept.read_at) < self.interval
                && kept.read_at > self.asked_at
                && !(self.is_regular && kept.read_for == task.url)
        };
        if let Some(kept) = self.robots.0.get(file).filter(is_current) {
            return Some(kept.answer);
        }
        let (answer, bytes) = self.read_robots(file).await?;
        if matches!(answer, RobotsAnswer::Unavailable(_)) {
            self.robots.0.remove(file);
        } else {
            self.robots
                .0
                .insert(file.clone(), Kept { answer: answer.clone(), bytes, read_at: now, read_for: task.url.clone() });
        }
        Some(answer)
    }

    /// Asks under the program's own name, and then as a browser, since firewalls often stop unknown user agents.
    async fn read_robots(&self, file: &Url) -> Option<(RobotsAnswer, usize)> {
        let agent = self.fetcher.agent.to_str().unwrap_or_default();
        let ourselves = Identity { id: String::new(), headers: [("user-agent".into(), agent.into())].into() };
        let first = self.fetcher.attempt(&ourselves, file, self.clock).await;
        let first_answer = self.understand(&first, file)?;
        let first_body = first.body.bytes();
        let is_file = matches!(first_answer, RobotsAnswer::File(_));
        // HTML is most often the site's page for every unknown path, but it may be a challenge that we cannot name.
        if is_file && !(first.got_in() && first_body.trim_ascii_start().starts_with(b"<")) {
            return Some((first_answer, first_body.len().min(robots::MAX_BYTES)));
        } else if !is_file {
            sleep(first.retry_after().unwrap_or_default().clamp(FIRST_REST, LONGEST_RETRY_AFTER)).await;
        }
        let profile = Profile::built_in();
        let browser = profile.identities().iter().find(|identity| identity.id == BROWSER)?;
        let second = self.fetcher.attempt(browser, file, self.clock).await;
        match self.understand(&second, file)? {
            RobotsAnswer::Refused(_) | RobotsAnswer::Unavailable(_) if is_file => Some((first_answer, 0)),
            answer => Some((answer, second.body.size().min(robots::MAX_BYTES))),
        }
    }

    fn understand(&self, attempt: &Attempt, file: &Url) -> Option<RobotsAnswer> {
        let no_file = || RobotsAnswer::File(Arc::default());
        let Some(response) = attempt.record.response(Some(&attempt.body)) else {
            return match attempt.failure.as_ref()?.step {
                Step::Guard | Step::Local | Step::NoIpv6 => None,
                // Google gives up on endless redirects as if there were no file.
                Step::Redirect => Some(no_file()),
                _ => Some(RobotsAnswer::Unavailable(attempt.record.error.clone()?)),
            };
        };
        let wall = fields::wall(file, &response, self.pages);
        let cause = || fields::describe_answer(response.status, wall);
        Some(match response.status {
            429 | 500.. => RobotsAnswer::Unavailable(cause()),
            404 | 410 => no_file(),
            200..300 if wall.is_none() => RobotsAnswer::File(RobotsFile::parse(&attempt.body.bytes()).into()),
            _ => RobotsAnswer::Refused(cause()),
        })
    }
}

/// Each crawler, and each robots-only token, with the URLs that its fetch went through.
fn crawlers_routes<'v>(visit: &'v Visit) -> Vec<(&'v str, &'v [Url])> {
    let mut routes = Vec::new();
    for (identity, attempt) in visit.attempts.iter().filter(|(identity, _)| identity.id != BROWSER) {
        let tokens = ROBOTS_TOKENS.iter().filter(|token| token.fetched_by == identity.id).map(|token| token.id);
        routes.extend([&*identity.id].into_iter().chain(tokens).map(|id| (id, &attempt.route[..])));
    }
    routes
}
