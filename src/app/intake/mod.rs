//! A reading's way in, from the wire to its receipt. `/check` takes the same steps and stops before the store.

mod writer;

use std::{net::IpAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use serde::Serialize;
use utoipa::ToSchema;
use writer::Writer;

use super::{Node, observers::Enrolments};
use crate::{
    base::crypto::{Digest, PublicKey, SecretKey},
    net::asn::Networks,
    rules::{
        fields::{self, PageCache},
        protocol::{
            Arrival, Authentic, Checks, Credit, Message, Network, Observation, PRIMARY, Reading, Refusal, Submission,
            check::{Subject, Verdict},
            github::{self, Claims, Token},
        },
        tlog::Receipt,
    },
    runtime::{Rate, range_of},
    store::{Accepted, Target},
};

/// The answer to a reading that is durable.
#[derive(Serialize, ToSchema)]
pub struct Acceptance {
    ok: bool,
    /// Of the canonical envelope: the reading's id.
    pub sha256: Digest,
    /// Whether the hub had it already.
    pub duplicate: bool,
    checks: Checks,
    arrived_from: Network,
    /// A C2SP tlog-proof whose `extra` line is the leaf.
    receipt: String,
}

impl Acceptance {
    fn new(reading: &Reading, duplicate: bool, receipt: &Receipt) -> Self {
        let checks = reading.checks.clone();
        let arrived_from = reading.arrived_from.clone();
        Self { ok: true, sha256: reading.sha256, duplicate, checks, arrived_from, receipt: receipt.to_string() }
    }
}

/// The key that a submission must be signed with, and for a GitHub observer the token that says so.
type Signer = (PublicKey, Option<(Token, Claims)>);

#[derive(Clone, Copy)]
enum Sender {
    /// Somebody at this address, who is held to the limits.
    Caller(IpAddr),
    /// The hub itself, which read the page from this address.
    Hub(Option<IpAddr>),
}

/// Takes readings in.
pub struct Intake {
    node: Arc<Node>,
    enrolments: Arc<Enrolments>,
    networks: Arc<Networks>,
    pages: Arc<PageCache>,
    writer: Writer,
}

impl Intake {
    pub(super) fn start(
        node: Arc<Node>,
        enrolments: Arc<Enrolments>,
        networks: Arc<Networks>,
        pages: Arc<PageCache>,
    ) -> Arc<Self> {
        Arc::new(Self { writer: Writer::start(node.clone()), node, enrolments, networks, pages })
    }

    /// Verifies and stores a submission, and returns once it is durable.
    pub async fn submit(&self, wire: Bytes, address: IpAddr) -> Result<Acceptance, Refusal> {
        let size = wire.len();
        let parse = move || Submission::from_message(Message::parse(&wire)?);
        self.accept(self.node.fairness.work(address, size, parse).await?, Sender::Caller(address)).await
    }

    /// The same for a reading that the hub made itself, from `address`. It passes the same checks, without going through
    /// JSON and base64.
    pub(super) async fn submit_own(
        &self,
        reading: Observation<'_>,
        key: &SecretKey,
        address: Option<IpAddr>,
    ) -> Result<Acceptance, Refusal> {
        self.accept(reading.into_submission(key)?, Sender::Hub(address)).await
    }

    async fn accept(&self, submission: Submission, sender: Sender) -> Result<Acceptance, Refusal> {
        let (key, token) = self.signer(&submission).await?;
        let authentic = submission.authenticate(&key)?;
        let sha256 = authentic.sha256();
        let readings = &self.node.store.readings;
        let leaf = match self.store(authentic, token, sender).await {
            Ok(Accepted::Stored { reading, proof, .. }) => {
                return Ok(Acceptance::new(&reading, false, &self.node.log.receipt(proof)));
            }
            Ok(Accepted::Duplicate { leaf }) => leaf,
            // A reading that is stored is a duplicate, even if it would be refused now.
            Err(refusal) => readings.leaf_of(sha256).await.ok().flatten().ok_or(refusal)?,
        };
        Ok(Acceptance::new(&readings.at(&[leaf]).await?[0], true, &self.node.log.receipt_for(leaf).await?))
    }

    async fn store(
        &self,
        authentic: Authentic,
        token: Option<(Token, Claims)>,
        sender: Sender,
    ) -> Result<Accepted, Refusal> {
        let node = &self.node;
        let (address, read_from) = match sender {
            Sender::Caller(address) => (Some(address), Some(address)),
            Sender::Hub(address) => (None, address),
        };
        let observer_id = authentic.envelope().observer_id.clone();
        let (token, claims) = token.unzip();
        if let Some((claims, address)) = claims.zip(address) {
            // A reading that will be refused must not get its repository listed.
            self.target_of(&authentic).await?;
            self.enrolments.admit_repository(&observer_id, claims, address).await?;
        }
        let terms = node.store.db.look_up(|catalog| {
            catalog.check_standing(&observer_id)?;
            Ok((catalog.profile.sha256(), Rate::readings(catalog.targets.watched_count(), catalog.interval)))
        });
        let (profile_sha256, [per_observer, per_address]) = terms.await?;
        let range = address.map(range_of);
        if let Some(range) = range {
            node.limits.check(&per_observer, &observer_id)?;
            node.limits.check(&per_address, range)?;
            node.limits.check_bytes(&observer_id, range)?;
        }
        let target = self.target_of(&authentic).await?;
        node.store.bodies.load_bases(target.id, &authentic.attached()).await?;
        let from = read_from.map(|address| self.networks.of(address)).unwrap_or_default();
        let arrival = Arrival { at: node.clock.now(), from, profile_sha256, fields_versions: fields::VERSIONS };
        let pause = authentic.envelope().pause_asked_for();
        let site = pause.map(|wait| (target.url.site_name().to_owned(), wait));
        let bytes = authentic.bytes_to_examine();
        let store = node.store.clone();
        let pages = self.pages.clone();
        let prepare = move || {
            let verified = authentic.verify(&target.url, arrival, address, &store.bodies.bases(target.id), &pages)?;
            Ok(store.readings.prepare(verified, target.id, token))
        };
        let prepared = match address {
            Some(address) => node.fairness.work(address, bytes, prepare).await?,
            None => node.cores.run(prepare).await??,
        };
        let accepted = self.writer.write(prepared).await?;

        // Only a new reading is charged, so a stranger who replays an observer's cannot use up its allowance.
        if let Accepted::Stored { stored_bytes, .. } = accepted {
            node.metrics.readings.inc();
            if let Some((site, wait)) = site {
                self.pause(&site, wait, &observer_id).await?;
            }
            if let Some(range) = range {
                node.limits.charge(&per_observer, &observer_id, 1);
                node.limits.charge(&per_address, range, 1);
                node.limits.charge_bytes(&observer_id, range, stored_bytes);
            }
        }
        Ok(accepted)
    }

    /// Honours a `Retry-After` that the hub or a trusted observer met. Anyone else could stop a site's scans with it.
    async fn pause(&self, site: &str, wait: Duration, observer_id: &str) -> Result<(), Refusal> {
        let store = &self.node.store;
        if observer_id == PRIMARY || store.db.current().await?.catalog().standing(observer_id).1 == Credit::Trusted {
            let now = self.node.clock.now();
            store
                .sites
                .spend(&[site], |budgets| budgets.values_mut().for_each(|budget| budget.pause(wait, now)))
                .await?;
        }
        Ok(())
    }

    async fn signer(&self, submission: &Submission) -> Result<Signer, Refusal> {
        let envelope = submission.envelope();
        match &*envelope.observer_id {
            PRIMARY => Ok((self.node.log.key().public(), None)),
            id if github::is_github(id) => Ok((
                envelope.key,
                Some(self.enrolments.issuer.check_token(submission.oidc(), id, &envelope.key).await?),
            )),
            id => Ok((self.enrolments.key_of(id).await?, None)),
        }
    }

    async fn target_of(&self, authentic: &Authentic) -> Result<Arc<Target>, Refusal> {
        self.enrolments.check_insider(&authentic.envelope().observer_id).await?;
        authentic.check_clock(self.node.clock.now())?;
        self.node.store.db.look_up(|catalog| catalog.targets.watched(&authentic.envelope().task.url).cloned()).await
    }

    /// A verdict on a fixture, a submission or an enrolment. An error is the hub's own trouble, not a verdict.
    pub async fn check(&self, wire: Bytes, address: IpAddr) -> Result<Verdict, Refusal> {
        let now = self.node.clock.now();
        let message = match self.node.cores.run(move || Message::parse(&wire)).await? {
            Ok(message) if message.has("directory") => {
                return self.node.cores.run(move || Verdict::of_fixture(message, now)).await;
            }
            Ok(message) => message,
            Err(refusal) => return Ok(Verdict::new(None).conclude(Err(refusal))),
        };

        let mut verdict = Verdict::new(Some(&message));
        match self.try_out(&mut verdict, message, address).await {
            Err(refusal) if refusal.retry_after.is_some() => Err(refusal),
            outcome => Ok(verdict.conclude(outcome)),
        }
    }

    async fn try_out(&self, verdict: &mut Verdict, message: Message, address: IpAddr) -> Result<(), Refusal> {
        let current = self.node.store.db.current().await?;
        let namesake = |observer_id: &str| current.catalog().namesake(observer_id).cloned();
        match verdict.shape(message)? {
            Subject::Enrolment(signed, request) => {
                let current = namesake(&request.observer_id);
                verdict.enrol(signed, current.as_deref(), self.node.clock.now())?;
                self.enrolments.check_key_is_free(&request).await?;
                if current.is_none() {
                    self.enrolments.check_invited(&request.key.kid()).await.map(drop)
                } else {
                    Ok(())
                }
            }
            Subject::Retirement(signed, observer_id) => {
                let current = namesake(&observer_id);
                verdict.retire(signed, observer_id, current.as_deref(), self.node.clock.now())
            }
            Subject::Observation(submission) => {
                let key = self.signer(&submission).await.map(|(key, _)| key);
                let mut authentic = verdict.authenticate(*submission, key)?;
                if self.node.store.readings.leaf_of(authentic.sha256()).await?.is_some() {
                    return Ok(());
                }
                namesake(&authentic.envelope().observer_id).map_or(Ok(()), |observer| observer.check_standing())?;
                self.target_of(&authentic).await?;
                let check_bodies = move || {
                    let bodies = authentic.open_bodies(&[])?;
                    authentic.check_masked(address, &bodies)
                };
                self.node.cores.run(check_bodies).await?
            }
        }
    }
}
