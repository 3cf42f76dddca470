//! What is signed: a reading as its observer signed it, and the documents that the hub signs.

use std::{
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::View;
use crate::{
    app::{Actor, Node, Operator},
    base::{body::Body, canonical::Canonical, crypto::Digest, timestamp::Timestamp},
    rules::{
        evidence::{self, Attestation, Evidence, Exhibit, KeyBinding, ThresholdVerdict},
        protocol::{Binding, Code, Envelope, MAX_ENROLMENT_BYTES, Reading, Refusal, github::Token},
        tlog,
    },
    store::{Catalog, SignedEnvelope},
};

/// Of readings, and again of bodies. With its proofs and its base64, a document stays within what `verify` reads.
const MAX_CONTENT_BYTES: usize = evidence::MAX_BYTES / 8;
/// Making a document takes several times its size, so those above this are made one at a time.
const LARGE_BYTES: usize = 1 << 20;
const WAIT_FOR_A_TURN: Duration = Duration::from_secs(10);
const ENVELOPES_AT_ONCE: usize = 16;

/// The token is left out until it has expired, since anyone could use it until then.
fn github_binding(token: Token, observer_id: &str, envelope: &Canonical, now: Timestamp) -> KeyBinding {
    let claims = Envelope::parse(envelope).and_then(|envelope| token.bound_claims(observer_id, &envelope.key));
    let repository = observer_id.trim_start_matches("gha:").to_owned();
    KeyBinding::GithubOidc {
        token: claims.is_ok_and(|claims| claims.spent_at() <= now).then_some(token.token),
        github_key: token.github_key,
        workflow_ref_prefix: format!("{repository}/.github/workflows/"),
        repository,
    }
}

/// Held while a large document is made.
type Turn = Option<OwnedSemaphorePermit>;

/// A reading with what its observer signed.
pub struct SignedReading {
    /// What the hub recorded.
    pub reading: Arc<Reading>,
    /// The bytes that were signed.
    pub envelope: Canonical,
    /// The observer's signature.
    pub sig: String,
}

pub(super) async fn find_reading(node: &Node, actor: Actor, sha256: Digest) -> Result<SignedReading, Refusal> {
    let readings = &node.store.readings;
    let missing = || Code::NotFound.because(format!("This hub has accepted no reading with the sha256 {sha256}."));
    let leaf = readings.leaf_of(sha256).await?.ok_or_else(missing)?;
    let reading = readings.at(&[leaf]).await?.remove(0);
    if actor.is_confined() && !actor.sees(&node.store.db.current().await?.catalog(), &reading.site_name()) {
        return Err(missing());
    }
    let SignedEnvelope { envelope, sig, .. } = readings.envelopes(&[leaf]).await?.remove(0);
    Ok(SignedReading { reading, envelope, sig })
}

/// Hands out what others can check offline.
pub struct Documents {
    node: Arc<Node>,
    large_ones: Arc<Semaphore>,
}

impl Documents {
    pub(in crate::app) fn new(node: Arc<Node>) -> Self {
        Self { node, large_ones: Semaphore::new(1).into() }
    }

    /// One reading, by its id.
    pub async fn reading(&self, actor: Actor, sha256: Digest) -> Result<SignedReading, Refusal> {
        find_reading(&self.node, actor, sha256).await
    }

    /// One for each of the view's readings. If they are too much for one document, the view loses readings until the rest
    /// fit: those that do not count, then newcomers', and the largest of each first.
    async fn attestations(&self, view: &mut View, turn: &mut Turn) -> Result<Vec<Attestation>, Refusal> {
        let mut kept = BTreeMap::new();
        let mut first_to_go = BinaryHeap::new();
        let mut bytes = 0;
        for (chunk, readings) in view.latest.chunks(ENVELOPES_AT_ONCE).enumerate() {
            let leaves: Vec<i64> = readings.iter().map(|latest| latest.leaf).collect();
            for (position, signed) in
                (chunk * ENVELOPES_AT_ONCE..).zip(self.node.store.readings.envelopes(&leaves).await?)
            {
                let listed = &view.listed[position];
                let size = signed.envelope.text().len() + listed.reading.size_in_memory() + MAX_ENROLMENT_BYTES;
                first_to_go.push((!listed.counts(), !listed.has_standing(), size, position));
                kept.insert(position, signed);
                bytes += size;
            }
            while bytes > MAX_CONTENT_BYTES
                && let Some((.., size, position)) = first_to_go.pop()
            {
                kept.remove(&position);
                bytes -= size;
            }
            if bytes > LARGE_BYTES && turn.is_none() {
                let waited = tokio::time::timeout(WAIT_FOR_A_TURN, self.large_ones.clone().acquire_owned()).await;
                *turn = waited.map_err(|_| Refusal::overloaded("The hub is busy with another large document."))?.ok();
            }
        }
        view.retain(|position, _| kept.contains_key(&position));
        // An observer whose first reading is listed may be newer than the catalog that the view was made with.
        let current = self.node.store.db.current().await?;
        let catalog = current.catalog();
        Ok(view
            .listed
            .iter()
            .zip(kept.into_values())
            .map(|(listed, signed)| self.attestation(&catalog, listed.id(), signed))
            .collect())
    }

    fn attestation(&self, catalog: &Catalog, observer_id: &str, signed: SignedEnvelope) -> Attestation {
        let SignedEnvelope { envelope, sig, token } = signed;
        let binding = match (token, catalog.observer(observer_id).map(|observer| &observer.binding)) {
            (Some(token), _) => github_binding(token, observer_id, &envelope, self.node.clock.now()),
            (None, Ok(Binding::Key { key, enrolment, .. })) => {
                KeyBinding::EnrolledEd25519 { key: *key, enrolment: enrolment.clone() }
            }
            // A scan is signed by the key that the hub had then.
            (None, _) => KeyBinding::PublishedKeyDirectory {
                kid: Envelope::parse(&envelope).map(|own| own.key.kid()).unwrap_or_default(),
            },
        };
        Attestation { observer_id: observer_id.into(), envelope, sig, binding }
    }

    async fn bodies_of(&self, view: &View) -> Result<Vec<Body>, Refusal> {
        let named: BTreeSet<_> = view.listed.iter().flat_map(|listed| listed.reading.bodies.iter().copied()).collect();
        let mut bodies = Vec::new();
        let mut bytes = 0;
        for sha256 in named {
            let Some(body) = self.node.store.bodies.get(sha256).await? else { continue };
            bytes += body.size();
            if bytes > MAX_CONTENT_BYTES {
                return Err(Code::TooLarge.because(format!(
    "This page's bodies are over {MAX_CONTENT_BYTES} bytes, too much for one document. /api/admin/bodies has each."
)));
            }
            bodies.push(body);
        }
        Ok(bodies)
    }

    /// The page's answer with all that is needed to check it. The operator's copy has the bodies too.
    pub async fn evidence(&self, mut view: View, operator: Option<Operator>) -> Result<Bytes, Refusal> {
        let mut turn = None;
        let listed = view.listed.len();
        let attestations = self.attestations(&mut view, &mut turn).await?;
        let leaves: Vec<u64> = view.latest.iter().map(|latest| latest.leaf as u64).collect();
        let covers = |(size, _): &(u64, String)| leaves.iter().all(|leaf| leaf < size) && *size <= view.log_size as u64;
        let (size, checkpoint) = match self.node.log.witnessed().await?.filter(covers) {
            Some(witnessed) => witnessed,
            None => (view.log_size as u64, self.node.log.checkpoint(view.log_size as u64).await?),
        };
        view.log_size = size as i64;
        let proofs = self.node.store.log.prove(&leaves, size).await?;
        let bodies = if operator.is_some() { self.bodies_of(&view).await? } else { Vec::new() };
        let key = self.node.log.key().clone();
        let handovers = self.node.log.keys.handovers().to_vec();
        let make = move || {
            let _turn = turn;
            let mut exhibits = Vec::new();
            for ((attestation, proved), listed) in attestations.into_iter().zip(proofs).zip(&view.listed) {
                let leaf = Canonical::parse(&proved.leaf)?;
                let path = proved.path.iter().map(tlog::encode_hash).collect();
                exhibits.push(Exhibit {
                    attestation,
                    fields: listed.reading.fields.clone(),
                    leaf,
                    leaf_index: proved.index,
                    path,
                });
            }
            let answer = Canonical::parse(&view.json(None, usize::MAX))?;
            let mut document = Evidence::new(answer, &view.profile, checkpoint, exhibits, &bodies, view.basis.now);
            document.handovers = handovers;
            document.left_out = listed - view.listed.len();
            Ok(evidence::sign(&document, &key).into())
        };
        self.node.cores.run(make).await?.map_err(|error: serde_json::Error| {
            crate::store::Error::Damaged(format!("a leaf is not JSON: {error}")).into()
        })
    }

    /// The verdict on whether at least `k` networks saw the same thing.
    pub async fn threshold(&self, mut view: View, k: usize) -> Result<Bytes, Refusal> {
        view.retain(|_, listed| listed.counts());
        let mut turn = None;
        let attestations = self.attestations(&mut view, &mut turn).await?;
        let networks = view.latest.iter().map(|latest| latest.reading.arrived_from.clone());
        let counted = attestations.into_iter().zip(networks).collect();
        let key = self.node.log.key().clone();
        let handovers = self.node.log.keys.handovers().to_vec();
        let make = move || {
            let mut verdict = ThresholdVerdict::new(&view.target.url, k, counted, view.basis.now);
            verdict.handovers = handovers;
            evidence::sign(&verdict, &key)
        };
        Ok(self.node.cores.run(make).await?.into())
    }
}
