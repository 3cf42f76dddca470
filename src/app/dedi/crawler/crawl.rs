//! One crawl of one domain, and the record of how it went.

use anyhow::anyhow;
use bytesize::ByteSize;

use super::{
    Crawler,
    harvest::{DigestMismatch, Harvest, KeyChanged},
};
use crate::{
    app::dedi::SourceStatus,
    base::text,
    rules::dedi::{self, Source, State},
    store::{self, Health},
};

/// So that slow domains cannot keep every turn for hours.
const CRAWL_TIME: std::time::Duration = std::time::Duration::from_secs(15 * 60);
const MAX_ERROR_CHARS: usize = 500;

impl Crawler {
    /// A domain's failure is recorded with that domain. An error here is the hub's own.
    pub(super) async fn crawl_and_note(&self, source: &Source) -> store::Result<()> {
        let outcome = self.take_in(source).await;
        self.node.metrics.crawls.count(if outcome.is_ok() { "done" } else { "failed" });
        let Err(error) = outcome else { return Ok(()) };
        let sentence = text::printable(text::cut(&format!("{error:#}"), MAX_ERROR_CHARS)).into_owned();
        tracing::warn!("crawl {}: {sentence}", source.domain());
        self.note_failure(source.domain(), sentence, error.downcast().ok()).await
    }

    async fn take_in(&self, source: &Source) -> anyhow::Result<()> {
        let finish = || self.node.store.crawls.finish(source.domain(), self.node.disk_reserve);
        let crawl = async {
            match self.crawl(source).await {
                // The manifest may just have been re-issued.
                Err(error) if error.is::<DigestMismatch>() => self.crawl(source).await,
                outcome => outcome,
            }
        };
        let too_slow = |_| anyhow!("it took longer than {}", humantime::format_duration(CRAWL_TIME));
        finish().await?;
        tokio::time::timeout(CRAWL_TIME, crawl).await.map_err(too_slow)??;
        Ok(finish().await?)
    }

    async fn note_failure(&self, domain: &str, sentence: String, changed: Option<KeyChanged>) -> store::Result<()> {
        let SourceStatus { pin, health, .. } = self.sources.status(domain).await?;
        let now = self.node.clock.now();
        // The operator may have pinned the new key while this crawl ran.
        let replaced = pin.filter(|pin| changed.as_ref().is_some_and(|changed| changed.0.thumbprint != pin.thumbprint));
        let stop = replaced.map_or(Vec::new(), |pin| pin.changes(domain, State::Revoked, &dedi::crawler_of(domain)));
        let offered_key = changed.map(|changed| changed.0).or(health.offered_key);
        self.node
            .store
            .sources
            .note(
                domain,
                &Health { last_attempt: Some(now), last_error: Some(sentence), offered_key, ..health },
                stop,
                now,
            )
            .await
    }

    async fn crawl(&self, source: &Source) -> anyhow::Result<()> {
        let store = &self.node.store;
        let domain = source.domain();
        self.node.check_space()?;
        let crawl = store.crawls.begin(domain).await?;
        let stored = store.sources.documents(domain).await?;
        let (crawl, signer) = Harvest::new(self, source, &stored).gather(crawl).await?;
        let pin = signer.changes(domain, State::Live, &dedi::crawler_of(domain));
        let needed = ByteSize(crawl.disk_bytes());
        let no_room = |_| anyhow!("it needs about {needed} of disk, and less than that is free beyond --min-free-disk");
        store.db.check_space(self.node.disk_reserve.saturating_add(needed.0)).map_err(no_room)?;
        Ok(store.crawls.commit(crawl, pin, self.node.clock.now()).await?)
    }
}
