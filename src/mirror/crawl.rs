//! One crawl of one domain.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Context, anyhow, bail, ensure};

use super::{Crawler, SourceStatus, fetching::Fetching, status_of};
use crate::{
    dedi::{self, Change, Digests, File, Item, Manifest, Path, Pin, Source, State, own},
    store::{Crawl, Document, Health},
    text,
};

/// So that slow domains cannot keep every turn for hours.
const CRAWL_TIME: std::time::Duration = std::time::Duration::from_secs(15 * 60);
const MAX_ERROR_CHARS: usize = 500;

#[derive(Debug, thiserror::Error)]
#[error("its bytes do not match the digest that the publisher committed to")]
struct DigestMismatch;

#[derive(Debug, thiserror::Error)]
#[error("it is signed by the key {} (thumbprint {}), not by the pinned one; `source repin` accepts it", .0.key_id,
    .0.thumbprint)]
struct KeyChanged(Pin);

/// A domain's documents, all verified, and what they say.
struct Harvest {
    signer: Pin,
    documents: Vec<Document>,
    changes: Vec<Change>,
}

impl Crawler {
    pub(super) async fn crawl_and_note(&self, source: &Source) {
        let crawl = async {
            match self.crawl(source).await {
                // The manifest may just have been re-issued.
                Err(error) if error.is::<DigestMismatch>() => self.crawl(source).await,
                outcome => outcome,
            }
        };
        let too_slow = |_| Err(anyhow!("it took longer than {}", humantime::format_duration(CRAWL_TIME)));
        let outcome = tokio::time::timeout(CRAWL_TIME, crawl).await.unwrap_or_else(too_slow);
        metrics::counter!("hub_crawls_total", "outcome" => if outcome.is_ok() { "done" } else { "failed" })
            .increment(1);
        let Err(error) = outcome else { return };
        let sentence = text::printable(text::cut(&format!("{error:#}"), MAX_ERROR_CHARS)).into_owned();
        tracing::warn!("crawl {}: {sentence}", source.domain());
        if let Err(error) = self.note_failure(source.domain(), sentence, error.downcast().ok()).await {
            tracing::warn!("crawl {}: {error}", source.domain());
        }
    }

    async fn status(&self, domain: &str) -> crate::store::Result<SourceStatus> {
        status_of(&self.node.store, domain.into(), self.node.store.source_health(domain).await?.unwrap_or_default())
            .await
    }

    async fn note_failure(
        &self,
        domain: &str,
        sentence: String,
        changed: Option<KeyChanged>,
    ) -> crate::store::Result<()> {
        let (SourceStatus { pin, health, .. }, now) = (self.status(domain).await?, self.node.clock.now());
        // The operator may have pinned the new key while this crawl ran.
        let replaced = pin.filter(|pin| changed.as_ref().is_some_and(|changed| changed.0.thumbprint != pin.thumbprint));
        let stop = replaced.map_or(Vec::new(), |pin| pin.changes(domain, State::Revoked, &dedi::crawler_of(domain)));
        let offered_key = changed.map(|changed| changed.0).or(health.offered_key);
        self.node
            .store
            .note_source(
                domain,
                &Health { last_attempt: Some(now), last_error: Some(sentence), offered_key, ..health },
                stop,
                now,
            )
            .await
    }

    async fn crawl(&self, source: &Source) -> anyhow::Result<()> {
        let (store, domain) = (&self.node.store, source.domain());
        self.node.check_space()?;
        let log_size = store.sync().await?.size;
        let stored = store.documents(domain).await?;
        let Harvest { signer, documents, changes } = self.harvest(source, &stored).await?;

        let namespaces_of = |documents: &[Document]| {
            documents.iter().map(|file| file.path.namespace.clone()).filter(|name| !name.is_empty()).collect()
        };
        let (namespaces, earlier): (BTreeSet<String>, BTreeSet<String>) =
            (namespaces_of(&documents), namespaces_of(&stored));
        let mut current = HashMap::new();
        for namespace in namespaces.union(&earlier) {
            current.extend(
                store
                    .dedi_namespace(namespace, log_size)
                    .await?
                    .into_iter()
                    .map(|version| (version.change.path.clone(), version)),
            );
        }
        let (wanted, at) =
            (namespaces.iter().map(|name| source.namespace(name)).chain(changes).collect(), self.node.clock.now());
        let steps = self.node.compute(move || dedi::steps(wanted, current, at)).await?;
        let crawl = Crawl {
            domain: domain.into(),
            log_size,
            namespaces: namespaces.into_iter().collect(),
            steps,
            documents,
            at,
        };
        Ok(store.ingest(crawl, signer.changes(domain, State::Live, &dedi::crawler_of(domain))).await?)
    }

    /// The manifest must be fresh, signed by the pinned key, and no older than the last one.
    async fn check_continuity(&self, manifest: &Manifest, source: &Source, stored: &[Document]) -> anyhow::Result<()> {
        manifest.check_fresh(self.node.clock.now()).map_err(|cause| anyhow!(cause))?;
        let (signer, SourceStatus { pin, stopped, .. }) =
            (Pin::of(&manifest.signer), self.status(source.domain()).await?);
        if pin.is_some_and(|pin| pin.thumbprint != signer.thumbprint) {
            bail!(KeyChanged(signer));
        }
        ensure!(!stopped, "the source was stopped when another key signed it; `source repin` starts it again");
        let last = stored.iter().find(|document| document.path == Path::default()).map(Document::bytes).transpose()?;
        match last
            .and_then(|bytes| Manifest::verify(&bytes, source).ok())
            .filter(|last| last.signer.key == manifest.signer.key)
        {
            Some(last) if last.updated_at > manifest.updated_at => {
                bail!("its updated_at has gone back from {} to {}", last.updated_at, manifest.updated_at)
            }
            _ => Ok(()),
        }
    }

    async fn harvest(&self, source: &Source, stored: &[Document]) -> anyhow::Result<Harvest> {
        let (mut fetching, url) = (Fetching::new(self, source, stored), source.manifest_url());
        let read_manifest = async {
            let (bytes, etag) = fetching.document(&url, None).await?;
            let (signed, owner) = (bytes.clone(), source.clone());
            let manifest =
                self.node.compute(move || Manifest::verify(&signed, &owner)).await?.map_err(|cause| anyhow!(cause))?;
            self.check_continuity(&manifest, source, stored).await?;
            anyhow::Ok((
                Document::new(Path::default(), url.to_string(), etag, manifest.next_update, &bytes),
                Arc::new(manifest),
            ))
        };
        let (document, manifest) = read_manifest.await.context("the manifest")?;
        let mut digests = Digests::default();
        if let Some(url) = &manifest.digests {
            let (bytes, _) = fetching.document(url, None).await.context("the digests")?;
            digests = Digests::verify(&bytes, &manifest, source, self.node.clock.now())
                .map_err(|cause| anyhow!("the digests: {cause}"))?;
        }
        let mut harvest = Harvest { signer: Pin::of(&manifest.signer), documents: vec![document], changes: Vec::new() };
        for (position, item) in manifest.files.iter().enumerate() {
            let name = if let Item::Reference { registry, .. } = item {
                format!("{registry:?}")
            } else {
                format!("number {}", position + 1)
            };
            let read = self.read_file(item, &manifest, &digests, source, &mut fetching).await;
            let (document, changes) = read.with_context(|| format!("the file {name}"))?;
            ensure!(
                harvest.documents.iter().all(|other| other.path != document.path),
                "two files hold the registry {:?}",
                document.path.registry
            );
            harvest.documents.push(document);
            harvest.changes.extend(changes);
        }
        Ok(harvest)
    }

    async fn read_file(
        &self,
        item: &Item,
        manifest: &Arc<Manifest>,
        digests: &Digests,
        source: &Source,
        fetching: &mut Fetching<'_>,
    ) -> anyhow::Result<(Document, Vec<Change>)> {
        let (url, listed_as, (bytes, etag)) = match item {
            Item::Inline(file) => (String::new(), None, (file.text().to_owned().into(), Vec::new())),
            Item::Reference { registry, url, digest } => {
                let digest = digests.of(registry).or(digest.as_ref()).map(|digest| digest.to_ascii_lowercase());
                let served = fetching.document(url, digest.as_deref()).await?;
                ensure!(digest.is_none_or(|digest| digest == dedi::digest_of(&served.0)), DigestMismatch);
                (url.to_string(), Some(registry.clone()), served)
            }
        };
        let (manifest, owner) = (manifest.clone(), source.clone());
        let verify = move || {
            let file = File::verify(&bytes, listed_as.as_deref(), &manifest, &owner)?;
            Ok((Document::new(file.path(), url, etag, file.next_update.min(manifest.next_update), &bytes), file))
        };
        let (document, file) = self.node.compute(verify).await?.map_err(|cause: String| anyhow!(cause))?;
        let namespace = &document.path.namespace;
        ensure!(
            !namespace.eq_ignore_ascii_case(own::domain(&self.node.public_url)),
            "the namespace {namespace:?} is this node's own"
        );
        let schema = match file.schema_url() {
            Some(url) => Some(fetching.schema(&url).await.with_context(|| format!("its schema {url} cannot be had"))?),
            None => None,
        };
        let owner = source.clone();
        let changes = self.node.compute(move || file.into_changes(schema.as_deref(), &owner)).await?;
        Ok((document, changes.map_err(|cause| anyhow!(cause))?))
    }
}
