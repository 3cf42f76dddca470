//! What a hub and a mirror have in common, and what their services share.

use std::{path::Path, sync::Arc};

use url::Url;

use super::{TICK, dedi::Crawling, keys, log::Log};
use crate::{
    base::timestamp::{Clock, Timestamp},
    net::{Fetcher, Guard, Witness},
    rules::{
        dedi::{self, own},
        protocol::Refusal,
        tlog::KeyRing,
    },
    runtime::{Cores, Fairness, Jobs, Limits, Metrics, Notices, key_file},
    store::{self, Location, Store},
};

/// What every node is set up with. It has no `Debug`, for the sake of the proxy's password.
#[derive(Clone)]
pub struct Settings {
    /// Where others reach it.
    pub public_url: Url,
    /// The system's, but in tests.
    pub clock: Clock,
    /// False lifts rates, quotas and the rationing of tasks.
    pub rate_limits: bool,
    /// Bytes of disk that are never used, so that the store can always be read and repaired.
    pub disk_reserve: u64,
    /// Who cosigns its checkpoints.
    pub witnesses: Vec<Witness>,
    /// What it mirrors.
    pub crawling: Crawling,
    /// For all that it fetches or posts, other than sites' pages.
    pub outbound_proxy: Option<Url>,
}

/// One running hub or mirror. Only services reach its store.
pub struct Node {
    pub(super) store: Arc<Store>,
    pub(super) disk_reserve: u64,
    outbound_proxy: Option<Url>,
    /// What it mirrors.
    pub crawling: Crawling,
    /// Where others reach it.
    pub public_url: Url,
    /// What every service tells the time by.
    pub clock: Clock,
    /// When this process opened it.
    pub started_at: Timestamp,
    /// Its log, and the key that signs for it.
    pub log: Log,
    /// What each caller has used.
    pub limits: Arc<Limits>,
    /// The queues that callers wait in.
    pub fairness: Fairness,
    /// For work that would hold up other requests.
    pub cores: Cores,
    /// Its background work.
    pub jobs: Jobs,
    /// What its operator should know.
    pub notices: Notices,
    /// What it has done since it started.
    pub metrics: Metrics,
}

/// How much a node holds.
pub struct Counts {
    /// The leaves of its log.
    pub log_size: i64,
    /// The entries of its directory.
    pub observers: usize,
    /// The pages that it watches.
    pub targets: usize,
}

impl Node {
    /// A key is only made for a store that has none yet.
    pub async fn open(location: &Location, key_path: &Path, settings: Settings) -> anyhow::Result<Arc<Self>> {
        let store = Arc::new(Store::open(location).await?);
        let key = match keys::load(&store, key_path).await? {
            Some(key) => key,
            None => key_file::load_or_create(key_path)?,
        };
        let ring = KeyRing::new(key.public(), store.db.bind_key(&key.public().kid()).await?)?;
        let limits = Arc::new(Limits::new(settings.rate_limits, settings.clock.clone()));
        let cores = Cores::default();
        Ok(Arc::new(Self {
            log: Log::new(store.clone(), key, ring, settings.witnesses),
            store,
            disk_reserve: settings.disk_reserve,
            outbound_proxy: settings.outbound_proxy,
            crawling: settings.crawling,
            public_url: settings.public_url,
            fairness: Fairness::new(limits.clone(), cores.clone()),
            limits,
            started_at: settings.clock.now(),
            clock: settings.clock,
            cores,
            jobs: Jobs::default(),
            notices: Notices::default(),
            metrics: Metrics::default(),
        }))
    }

    /// The public URL of a path that starts with a slash.
    pub fn link(&self, path: &str) -> String {
        format!("{}{path}", self.public_url.as_str().trim_end_matches('/'))
    }

    /// A client for alerts, downloads, crawls and the like.
    pub fn fetcher(&self, guard: Guard) -> reqwest::Result<Fetcher> {
        Fetcher::new(guard, self.outbound_proxy.as_ref())
    }

    /// Whether a hub has served its store. Only a hub publishes a directory of its own.
    pub async fn has_a_hubs_store(&self) -> store::Result<bool> {
        Ok(self.store.dedi.find(&dedi::Path::namespace(own::NAMESPACE), None, None).await?.is_some())
    }

    /// Refuses while the disk is too full to take anything new.
    pub fn check_space(&self) -> Result<(), Refusal> {
        self.store.db.check_space(self.disk_reserve)
    }

    /// Refuses once the store has been moved to another database.
    pub async fn check_live(&self) -> Result<(), Refusal> {
        match self.store.db.is_live().await? {
            true => Ok(()),
            false => Err(Refusal::overloaded("This hub's store was moved to another database.")),
        }
    }

    /// Returns once `key rotate` has changed the key, after which this process can neither read nor write.
    pub async fn key_changed(&self) {
        while !self.store.db.key_is_outdated().await.unwrap_or(false) {
            tokio::time::sleep(TICK).await;
        }
    }

    /// Asks the database, so a refusal means that it is away.
    pub async fn counts(&self) -> Result<Counts, Refusal> {
        let current = self.store.db.current().await?;
        let catalog = current.catalog();
        Ok(Counts {
            log_size: current.head.size,
            observers: catalog.observer_count(),
            targets: catalog.targets.watched_count(),
        })
    }

    /// Finishes what was accepted, hands its leases to the other replicas, and closes the store.
    pub async fn stop(&self) {
        self.jobs.stop().await;
        if let Err(error) = self.store.leases.release_all().await {
            tracing::warn!("leases are left to run out: {error}");
        }
        self.store.db.close().await;
    }
}
