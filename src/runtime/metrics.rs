//! What a node counts as it works. `/metrics` shows it.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

const SECONDS_BUCKETS: [f64; 7] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];

/// Each label's name and value.
type Labels<const COUNT: usize> = [(&'static str, &'static str); COUNT];

/// One node's counters.
pub struct Metrics {
    /// Transactions that stored readings.
    pub commits: Counter,
    /// Readings that were accepted.
    pub readings: Counter,
    /// Crawls of DeDi publishers.
    pub crawls: Outcomes,
    /// Primary scans.
    pub scans: Outcomes,
    /// Attempts to deliver an alert.
    pub webhooks: Outcomes,
    requests: Family<Labels<2>, Histogram>,
}

/// A counter for each way in which something can end.
#[derive(Default)]
pub struct Outcomes(Family<Labels<1>, Counter>);

impl Outcomes {
    /// Counts one that ended in this way.
    pub fn count(&self, outcome: &'static str) {
        self.0.get_or_create(&[("outcome", outcome)]).inc();
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            commits: Counter::default(),
            readings: Counter::default(),
            crawls: Outcomes::default(),
            scans: Outcomes::default(),
            webhooks: Outcomes::default(),
            requests: Family::new_with_constructor(|| Histogram::new(SECONDS_BUCKETS)),
        }
    }
}

impl Metrics {
    /// Counts an answer, by the part of the hub that gave it and a class of status like `2xx`.
    pub fn note_request(&self, area: &'static str, status: &'static str, seconds: f64) {
        self.requests.get_or_create(&[("area", area), ("status", status)]).observe(seconds);
    }

    /// All of them under their names. The encoder adds `_total` to a counter's, and a full stop to the help.
    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("hub");
        registry.register("commits", "Transactions that stored readings", self.commits.clone());
        registry.register("readings", "Readings that were accepted", self.readings.clone());
        registry.register("crawls", "Crawls of DeDi publishers, by outcome", self.crawls.0.clone());
        registry.register("scans", "Primary scans, by outcome", self.scans.0.clone());
        registry.register("webhooks", "Attempts to deliver an alert, by outcome", self.webhooks.0.clone());
        let help = "Time until an answer was ready, by area and class of status";
        registry.register("request_seconds", help, self.requests.clone());
        registry
    }
}
