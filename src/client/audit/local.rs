//! Replays a store: every leaf, hash, signature and body, and the tables that answers are made from.
//!
//! It reads one snapshot a page at a time, so the hub can go on running and memory does not grow with the readings.

use std::sync::Arc;

use anyhow::{bail, ensure};
use quick_cache::sync::Cache;
use rayon::prelude::*;
use tokio::{runtime::Handle, sync::Mutex};

use super::{Fault, Replay, Totals};
use crate::rules::tlog::{Handover, KeyRing};
use crate::{
    base::{
        body::Body,
        crypto::{Digest, PublicKey},
        timestamp::Timestamp,
    },
    rules::{
        fields::PageCache,
        protocol::{
            Arrival, CellError, Entry, Leaf, LeafError, PRIMARY, Profile, Reading, Submission, TargetUrl, github,
        },
    },
    store::{self, Location, Snapshot, Store, StoredLeaf, StoredReading},
};

const LEAVES_IN_A_PAGE: i64 = 1024;

/// The checks that need nothing from earlier leaves, and so run on every core.
struct Examiner {
    snapshot: Mutex<Snapshot>,
    runtime: Handle,
    bodies: Cache<Digest, Body>,
    bodies_expired_before: Timestamp,
    pages: PageCache,
}

/// A leaf that matches the row stored for it, with the signing key if the leaf is a reading.
type Examined = anyhow::Result<(Leaf, Option<PublicKey>)>;

impl Examiner {
    fn body(&self, sha256: Digest) -> store::Result<Option<Body>> {
        if let Some(body) = self.bodies.get(&sha256) {
            return Ok(Some(body));
        }
        let stored = self.runtime.block_on(async { self.snapshot.lock().await.body(sha256).await })?;
        let body = stored.map(|stored| stored.open()).transpose()?;
        Ok(body.inspect(|body| self.bodies.insert(sha256, body.clone())))
    }

    fn examine(&self, stored: &StoredLeaf) -> Examined {
        let leaf = Leaf::parse(&stored.entry)?;
        let key = match (&leaf.entry, &stored.reading, &stored.version) {
            (Entry::Reading(logged), Some(row), None) => Some(
                self.examine_reading(&leaf, row)
                    .map_err(|error| error.context(format!("the reading {}", logged.sha256)))?,
            ),
            (Entry::Dedi { .. }, None, Some(version)) if version.change.leaf(version.at) == leaf => None,
            (Entry::Reading(_) | Entry::Dedi { .. }, ..) => {
                bail!("the row that it stands for is missing or says something else")
            }
            (_, None, None) => None,
            _ => bail!("a reading or a DeDi version is filed under it, and it is neither"),
        };
        Ok((leaf, key))
    }

    fn examine_reading(&self, leaf: &Leaf, row: &StoredReading) -> anyhow::Result<PublicKey> {
        let reading: Reading = serde_json::from_slice(&row.reading)?;
        ensure!(
            Leaf::of_reading(&reading) == *leaf,
            "its stored cells or particulars are not those that the log holds"
        );
        ensure!(
            row.sha256[..] == reading.sha256.0[..] && row.observer_id == reading.observer_id && row.at == reading.at(),
            "it is filed wrongly"
        );
        let proof = row.envelope().map_err(|error| anyhow::Error::new(error).context("its envelope"))?;
        ensure!(proof.envelope.digest() == reading.sha256, "its envelope is not the one that the log holds");
        let submission = Submission::new(proof.envelope, proof.sig)?;
        let key = submission.envelope().key;
        let authentic = submission
            .authenticate(&key)
            .map_err(|_| anyhow::anyhow!("the signature on its envelope does not verify"))?;
        authentic.check_clock(reading.received_at)?;
        match proof.token {
            Some(token) => {
                token.bound_claims(&reading.observer_id, &key)?;
            }
            None => ensure!(!github::is_github(&reading.observer_id), "its token is missing"),
        }
        let mut bodies = Vec::new();
        for &sha256 in &reading.bodies {
            match self.body(sha256)? {
                Some(body) => bodies.push(body),
                None => ensure!(reading.received_at < self.bodies_expired_before, "the body {sha256} is missing"),
            }
        }
        let target: TargetUrl = authentic.envelope().task.url.parse().map_err(anyhow::Error::msg)?;
        Reading::check_versions(reading.fields_versions)?;
        let arrival = Arrival {
            at: reading.received_at,
            from: reading.arrived_from.clone(),
            profile_sha256: Digest([0; 32]),
            fields_versions: reading.fields_versions,
        };
        let mut remade = authentic.reading(&target, arrival, &bodies, &self.pages);
        let on_trust = remade.adopt(&reading.fields)?;
        let all_at_hand = bodies.len() == reading.bodies.len();
        // Signs are not logged, and their rules may change from one release to the next.
        remade.signs = reading.signs.clone();
        remade.checks.profile_matches = reading.checks.profile_matches;
        remade.checks.bodies_verified = reading.bodies.len();
        remade.bodies = reading.bodies.clone();
        ensure!(
            remade == reading && (on_trust == 0 || !all_at_hand),
            "what is stored does not follow from its envelope and bodies"
        );
        Ok(key)
    }
}

fn is_newer(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(LeafError::Newer(_)))
        || matches!(error.downcast_ref(), Some(CellError::Newer(_)))
}

struct Audit {
    replay: Replay,
    /// The id of the key that signs now, and the handovers that led to it, as the store has them.
    hub_keys: (String, Vec<Handover>),
    targets: std::collections::HashMap<String, (i64, bool)>,
}

impl Audit {
    fn follow(&mut self, stored: &StoredLeaf, examined: Examined) -> anyhow::Result<()> {
        ensure!(stored.index as u64 == self.replay.frontier.size(), "the leaf before it is missing");
        let hashes = self.replay.append(&stored.entry);
        ensure!(
            stored.hashes.iter().eq(hashes.iter().flat_map(|hash| &hash.0)),
            "it does not hash to what the tree holds"
        );
        let (leaf, key) = examined?;
        self.replay.apply(&leaf)?;
        let (Entry::Reading(logged), Some(key), Some(row)) = (&leaf.entry, key, &stored.reading) else { return Ok(()) };
        let is_its_key = match &*logged.observer_id {
            PRIMARY => self.kid_so_far() == key.kid(),
            id => {
                self.replay.observer(id).is_some_and(|observer| observer.key().is_none_or(|enrolled| *enrolled == key))
            }
        };
        ensure!(is_its_key, "it is not signed by the key of {}", logged.observer_id);
        ensure!(
            self.targets.get(&logged.url).is_some_and(|&(id, _)| id == row.target_id),
            "it is filed under another target"
        );
        Ok(())
    }

    /// The hub's key at the leaf that the replay has come to.
    fn kid_so_far(&self) -> String {
        let (current, handovers) = &self.hub_keys;
        handovers.get(self.replay.handovers.len()).map_or(current.clone(), |next| next.old_key.kid())
    }

    async fn check_tables(&self, snapshot: &mut Snapshot) -> anyhow::Result<()> {
        let Replay { frontier, observers, targets, settings, .. } = &self.replay;
        ensure!(frontier.size() == snapshot.size as u64, Fault(format!("leaf {} is missing", frontier.size())));
        ensure!(frontier.to_bytes() == snapshot.frontier, Fault("the head's hashes are not those of the log".into()));
        let (kid, handovers) = &self.hub_keys;
        let leads_to_it =
            |last: &Handover| last.new_key.kid() == *kid && KeyRing::new(last.new_key, handovers.clone()).is_ok();
        ensure!(
            *handovers == self.replay.handovers && handovers.last().is_none_or(leads_to_it),
            Fault("the log's handovers do not lead to the store's key".into())
        );
        let stored = snapshot.observers().await?;
        if let Some(id) = stored.keys().chain(observers.keys()).find(|&id| stored.get(id) != observers.get(id)) {
            bail!(Fault(format!("the directory's entry for {id} is not what the log says")));
        }
        if let Some(url) = self
            .targets
            .keys()
            .chain(targets.keys())
            .find(|&url| self.targets.get(url).map(|target| &target.1) != targets.get(url))
        {
            bail!(Fault(format!("the target {url} is not as the log says")));
        }
        let profile = Profile::parse(&snapshot.profile).ok().map(|profile| profile.sha256());
        ensure!(
            settings.is_none_or(|(logged, _)| Some(logged) == profile),
            Fault("the profile is not the one that the log names".into())
        );
        snapshot.table_fault().await?.map_or(Ok(()), |fault| Err(Fault(fault).into()))
    }
}

/// Replays the log in a store and checks the other tables against it.
///
/// It stops at the first [`Fault`]. `progress` is told how many leaves are done, of how many.
pub async fn audit_store(location: &Location, progress: impl Fn(u64, u64)) -> anyhow::Result<Totals> {
    let audit = async {
        let store = Store::open_existing(location).await?;
        let totals = replay(&store, progress).await;
        store.db.close().await;
        totals
    };
    audit.await.map_err(|error: anyhow::Error| match error.downcast_ref() {
        Some(store::Error::Damaged(cause)) if !error.is::<Fault>() => Fault(cause.clone()).into(),
        _ => error,
    })
}

async fn replay(store: &Store, progress: impl Fn(u64, u64)) -> anyhow::Result<Totals> {
    let mut snapshot = Snapshot::of(&store.db).await?;
    let mut audit =
        Audit { replay: Replay::default(), hub_keys: snapshot.keys().await?, targets: snapshot.targets().await? };
    let size = snapshot.size;
    let bodies_expired_before = snapshot.bodies_expired_before;
    let runtime = Handle::current();
    let bodies = Cache::new(64);
    let pages = PageCache::default();
    let examiner = Arc::new(Examiner { snapshot: snapshot.into(), runtime, bodies, bodies_expired_before, pages });
    let load = async |from: i64| examiner.snapshot.lock().await.leaves(from, size.min(from + LEAVES_IN_A_PAGE)).await;
    let mut page = load(0).await?;
    for from in (0..size).step_by(LEAVES_IN_A_PAGE as usize) {
        let worker = examiner.clone();
        let examine = tokio::task::spawn_blocking(move || {
            page.into_par_iter().map(|stored| (worker.examine(&stored), stored)).collect::<Vec<_>>()
        });
        let next = load(from + LEAVES_IN_A_PAGE).await;
        for (examined, stored) in examine.await? {
            audit.follow(&stored, examined).map_err(|error| match error.downcast_ref() {
                Some(store::Error::Database(_)) => error,
                _ if is_newer(&error) => error.context(format!("leaf {}", stored.index)),
                _ => Fault(format!("leaf {}: {error:#}", stored.index)).into(),
            })?;
        }
        progress(audit.replay.frontier.size(), size as u64);
        page = next?;
    }
    audit.check_tables(&mut *examiner.snapshot.lock().await).await?;
    Ok(audit.replay.totals())
}
