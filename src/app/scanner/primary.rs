//! Makes one primary scan, submits it as any observer would, and plans the next.

use std::{net::IpAddr, sync::Arc, time::Instant};

use serde_json::json;

use crate::app::sites::Fetchers;
use crate::{
    app::{
        Node,
        intake::Intake,
        results::{Results, Window},
        sites::FoundPage,
    },
    base::timestamp::Timestamp,
    net::{Allowance, Bursts, Connectivity, Fetcher, OptOut, RobotsCache, Scanner, Unreadable},
    rules::{
        budget::Visit,
        fields::PageCache,
        problems::{Diagnosed, FollowUp},
        protocol::{PRIMARY, tasks::Task},
        schedule::{Occasion, Outcome, Schedule, Urgency},
    },
    store::{self, Finished, Scan, Target},
};

const OFFLINE: &str = "This hub seems to be offline. Its scans are put off, and no site is recorded as failed.";

pub(in crate::app) struct PrimaryScanner {
    node: Arc<Node>,
    intake: Arc<Intake>,
    results: Arc<Results>,
    fetchers: Fetchers,
    /// Where scans are made from.
    address: Option<IpAddr>,
    pages: Arc<PageCache>,
    robots: RobotsCache,
    bursts: Bursts,
    connectivity: Connectivity,
}

impl PrimaryScanner {
    pub fn new(
        node: Arc<Node>,
        intake: Arc<Intake>,
        results: Arc<Results>,
        fetchers: Fetchers,
        address: Option<IpAddr>,
        pages: Arc<PageCache>,
    ) -> Self {
        Self {
            node,
            intake,
            results,
            fetchers,
            address,
            pages,
            robots: RobotsCache::default(),
            bursts: Bursts::default(),
            connectivity: Connectivity::default(),
        }
    }

    pub(super) async fn scan(
        &self,
        mut scan: Scan,
        visit: Visit,
        occasion: Occasion,
        allowance: Allowance,
    ) -> store::Result<()> {
        let store = &self.node.store;
        let page = FoundPage::by_id(store, &store.db.current().await?, scan.target_id).await?;
        let interval = page.current.catalog().interval;
        let fetcher = self.fetchers.for_site(&page.current.catalog(), page.site());
        let fetcher = fetcher.masking(self.address, page.url().as_str()).under(allowance.clone());
        let attempt = allowance.run(self.read_and_submit(&page, &fetcher, scan.asked_at, occasion)).await;
        self.note_opt_outs(&page, visit.at).await?;

        // A scan that ran out of memory stays due.
        let mut urgency = Urgency::Unconfirmed;
        let mut is_answered = false;
        if let Some(attempt) = attempt {
            let diagnosed = attempt.as_ref().ok().and_then(Option::as_ref);
            let is_trouble = diagnosed.is_some_and(|diagnosed| diagnosed.diagnosis.finding.state.is_trouble());
            let has_doubts = diagnosed.is_some_and(|diagnosed| diagnosed.follow_up == Some(FollowUp::Confirm));
            let outcome = self.outcome_of(attempt, &page, &scan.schedule);
            let is_retried = matches!(outcome, Outcome::Offline(_)) && scan.schedule.last_error.is_none();
            scan.schedule = scan.schedule.after(occasion, outcome, page.url(), interval, self.node.clock.now());
            let is_being_confirmed = has_doubts && scan.schedule.follow_ups > 0;
            is_answered = !is_retried && !is_being_confirmed;
            urgency = match is_answered {
                false => Urgency::Unconfirmed,
                true if is_trouble => Urgency::InTrouble,
                true => Urgency::Usual,
            };
        }
        let bytes = allowance.needed(page.current.catalog().profile.identities().len());
        let finished = Finished { scan, requests: fetcher.requests(), bytes, urgency, is_answered };
        store.scans.finish(&finished, self.node.clock.now()).await
    }

    /// Gives the page's diagnosis after the scan, or None if it has opted out.
    async fn read_and_submit(
        &self,
        page: &FoundPage,
        fetcher: &Fetcher,
        asked_at: Timestamp,
        occasion: Occasion,
    ) -> anyhow::Result<Option<Diagnosed>> {
        let store = &self.node.store;
        let profile = page.current.catalog().profile.clone();
        let task_id = format!("{}-{}", if occasion == Occasion::Control { "control" } else { "scan" }, page.target.id);
        let task = Task::new(task_id, page.url(), profile.sha256(), profile.identities().to_vec());
        let interval = page.current.catalog().interval;
        let scanner = Scanner {
            fetcher,
            robots: &self.robots,
            bursts: &self.bursts,
            pages: &self.pages,
            clock: &self.node.clock,
            interval,
            is_regular: occasion == Occasion::Regular,
            asked_at,
            opt_out: if page.target.opted_out { OptOut::InForce } else { OptOut::Honoured },
        };
        let started = Instant::now();
        let visit = match scanner.scan(&task).await {
            Err(Unreadable::OptedOut) => return Ok(None),
            visit => visit?,
        };
        if !self.connectivity.believes(page.url().site(), started, visit.heard()) {
            return Err(Unreadable::Offline.into());
        }
        let scan = visit.into_observation(PRIMARY, json!({"provider": "this hub"}));
        self.intake.submit_own(scan, self.node.log.key(), self.address).await?;
        let page = FoundPage::by_id(store, &store.db.current().await?, page.target.id).await?;
        let view = self.results.view(&page, Window::Usual).await?;
        Ok(Some(view.diagnose(&view.table())))
    }

    /// Records what robots.txt asks of this program: for the page, and for its origin's others if the file is new.
    async fn note_opt_outs(&self, page: &FoundPage, started_at: Timestamp) -> store::Result<()> {
        let Some((file, read_at)) = self.robots.file_for(page.url().url()) else { return Ok(()) };
        let mut pages = vec![page.target.clone()];
        if read_at >= started_at
            && let Some(site) = page.current.catalog().targets.site(page.site())
        {
            let origin = page.url().url().origin();
            pages = site.pages.values().filter(|other| other.url.url().origin() == origin).cloned().collect();
        }
        let has_changed = move |page: &Arc<Target>| {
            let opts_out = file.opts_out(page.url.url());
            (opts_out != page.opted_out).then_some((page.id, opts_out))
        };
        let changed: Vec<(i64, bool)> =
            self.node.cores.run(move || pages.iter().filter_map(has_changed).collect()).await?;
        if changed.is_empty() {
            return Ok(());
        }
        self.node.store.targets.set_opted_out(page.site(), &changed, self.node.clock.now()).await
    }

    /// It also tells the operator of a failure.
    fn outcome_of(&self, attempt: anyhow::Result<Option<Diagnosed>>, page: &FoundPage, schedule: &Schedule) -> Outcome {
        let outcome = match attempt {
            Ok(None) => return Outcome::Made(None),
            Ok(Some(diagnosed)) => Outcome::Made(diagnosed.follow_up),
            Err(error) => match error.downcast_ref() {
                Some(Unreadable::Offline) => Outcome::Offline(error.to_string()),
                Some(Unreadable::NotPublic | Unreadable::NoIpv6) => Outcome::OutOfReach(error.to_string()),
                _ => Outcome::Failed(error.to_string()),
            },
        };
        match &outcome {
            Outcome::Made(_) => self.node.notices.set(OFFLINE, false),
            Outcome::Offline(_) if schedule.last_error.is_some() => self.node.notices.set(OFFLINE, true),
            Outcome::Offline(_) => {}
            Outcome::OutOfReach(cause) | Outcome::Failed(cause) => {
                tracing::warn!("{} is not scanned: {cause}", page.url())
            }
        }
        self.node.metrics.scans.count(if matches!(outcome, Outcome::Made(_)) { "made" } else { "hindered" });
        outcome
    }
}
