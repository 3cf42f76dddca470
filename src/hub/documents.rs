//! Gathers what the signed documents are made from.

use std::collections::BTreeSet;

use super::{Hub, View};
use crate::{
    canonical::Canonical,
    evidence::{self, Evidence, Exhibit, KeyBinding, ThresholdVerdict, Witness},
    protocol::{Binding, Body, Code, Envelope, Refusal, github::Token},
    store::{Logged, Proof},
    timestamp::Timestamp,
    tlog,
};

/// Of envelopes, and again of bodies. With its proofs and its base64, a document stays within what `verify` reads.
const MAX_CONTENT_BYTES: usize = evidence::MAX_BYTES / 4;
const PROOFS_AT_ONCE: usize = 64;

fn too_large(what: &str) -> Refusal {
    let sentence = format!(
        "The {what} of this page are over {MAX_CONTENT_BYTES} bytes, too much for one document. Ask for them one by one."
    );
    Code::TooLarge.because(sentence)
}

/// A token is a credential until it is spent.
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

impl Hub {
    async fn witnesses(&self, readings: &[&Logged]) -> Result<Vec<Witness>, Refusal> {
        let (mut witnesses, mut bytes) = (Vec::new(), 0);
        for readings in readings.chunks(PROOFS_AT_ONCE) {
            let proofs = self.node.store.proofs(&readings.iter().map(|latest| latest.leaf).collect::<Vec<_>>()).await?;
            bytes += proofs.iter().map(|proof| proof.envelope.text().len()).sum::<usize>();
            if bytes > MAX_CONTENT_BYTES {
                return Err(too_large("envelopes"));
            }
            witnesses.extend(
                readings.iter().zip(proofs).map(|(latest, proof)| self.witness(&latest.reading.observer_id, proof)),
            );
        }
        Ok(witnesses)
    }

    fn witness(&self, observer_id: &str, Proof { envelope, sig, token }: Proof) -> Witness {
        let catalog = self.node.store.catalog();
        let binding = match (token, catalog.observer(observer_id).map(|observer| &observer.binding)) {
            (Some(token), _) => github_binding(token, observer_id, &envelope, self.node.clock.now()),
            (None, Ok(Binding::Key { key, enrolment, .. })) => {
                KeyBinding::EnrolledEd25519 { key: *key, enrolment: enrolment.clone() }
            }
            (None, _) => KeyBinding::PublishedKeyDirectory { kid: self.node.key.public().kid() },
        };
        Witness { observer_id: observer_id.into(), envelope, sig, binding }
    }

    async fn bodies_of(&self, view: &View) -> Result<Vec<Body>, Refusal> {
        let named: BTreeSet<_> = view.listed.iter().flat_map(|listed| listed.reading.bodies.iter().copied()).collect();
        let (mut bodies, mut bytes) = (Vec::new(), 0);
        for sha256 in named {
            let Some(body) = self.node.store.body(sha256).await? else { continue };
            bytes += body.bytes().len();
            if bytes > MAX_CONTENT_BYTES {
                return Err(too_large("bodies"));
            }
            bodies.push(body);
        }
        Ok(bodies)
    }

    pub async fn evidence(&self, view: View, with_bodies: bool) -> Result<Vec<u8>, Refusal> {
        // An observer whose first reading is listed may be newer than the catalog.
        self.node.store.sync().await?;
        let witnesses = self.witnesses(&view.latest.iter().collect::<Vec<_>>()).await?;
        let leaves: Vec<u64> = view.latest.iter().map(|latest| latest.leaf as u64).collect();
        let proofs = self.node.store.prove(&leaves, view.log_size as u64).await?;
        let checkpoint = self.node.checkpoint(view.log_size).await?.to_string();
        let bodies = if with_bodies { self.bodies_of(&view).await? } else { Vec::new() };
        let key = self.node.key.clone();
        let make = move || {
            let mut exhibits = Vec::new();
            for ((witness, proved), listed) in witnesses.into_iter().zip(proofs).zip(&view.listed) {
                let (leaf, path) =
                    (Canonical::parse(&proved.leaf)?, proved.path.iter().map(tlog::encode_hash).collect());
                exhibits.push(Exhibit {
                    witness,
                    fields: listed.reading.fields.clone(),
                    leaf,
                    leaf_index: proved.index,
                    path,
                });
            }
            let answer = Canonical::parse(&view.json(None, usize::MAX))?;
            Ok(evidence::sign(
                &Evidence::new(answer, &view.profile, checkpoint, exhibits, &bodies, view.basis.now),
                &key,
            ))
        };
        self.node.compute(make).await?.map_err(|error: serde_json::Error| {
            crate::store::Error::Damaged(format!("a leaf is not JSON: {error}")).into()
        })
    }

    pub async fn threshold(&self, view: View, k: usize) -> Result<Vec<u8>, Refusal> {
        self.node.store.sync().await?;
        let counted: Vec<&Logged> =
            view.latest.iter().zip(&view.listed).filter(|(_, listed)| listed.counts()).map(|pair| pair.0).collect();
        let networks = counted.iter().map(|latest| latest.reading.arrived_from.clone());
        let counted = self.witnesses(&counted).await?.into_iter().zip(networks).collect();
        let key = self.node.key.clone();
        self.node
            .compute(move || evidence::sign(&ThresholdVerdict::new(&view.target.url, k, counted, view.basis.now), &key))
            .await
    }
}
