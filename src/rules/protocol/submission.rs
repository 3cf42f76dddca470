//! A submitted reading on its way in. Each type proves the checks before it:
//! [`Submission`] (size, shape), [`Authentic`] (key, signature), [`Verified`] (clock, bodies).

use std::{collections::HashSet, net::IpAddr};

use base64::Engine;
use bytes::Bytes;

use super::{
    Checks, Code, Envelope, MAX_SKEW, Mask, Message, Network, PRIMARY, Reading, Refusal, TargetUrl, bad_signature,
    check_clock,
};
use crate::{
    base::{
        body::Body,
        canonical::{Canonical, Text, members},
        crypto::{BASE64, Digest, PublicKey},
        timestamp::Timestamp,
    },
    rules::fields::{self, PageCache, Versions},
};

/// Kept small, because answers repeat the vantage of every reading that they list.
const MAX_LISTED_VANTAGE_BYTES: usize = 1024;

/// A reading of the right size and shape, whose signature has not been checked.
pub struct Submission {
    envelope: Envelope,
    canonical: Canonical,
    sig: String,
    /// Each body's claimed hash, and its base64.
    bodies: Vec<(String, Bytes)>,
    /// Bodies that this process has read and hashed itself.
    own_bodies: Vec<Body>,
    oidc: Option<String>,
}

impl Submission {
    /// Checks the shape of a posted reading. Its bodies stay encoded.
    pub fn from_message(mut message: Message) -> Result<Self, Refusal> {
        let submission = Self::new(message.take("envelope")?, message.sig()?)?;
        Ok(Self { oidc: message.optional("oidc")?, bodies: message.bodies.unwrap_or_default(), ..submission })
    }

    /// A submission with no bodies or token, as when a stored envelope is checked again.
    pub fn new(canonical: Canonical, sig: String) -> Result<Self, Refusal> {
        Ok(Self {
            envelope: Envelope::parse(&canonical)?,
            canonical,
            sig,
            bodies: Vec::new(),
            own_bodies: Vec::new(),
            oidc: None,
        })
    }

    pub(super) fn with_bodies(self, own_bodies: Vec<Body>) -> Self {
        Self { own_bodies, ..self }
    }

    /// What the sender claims. None of it is authenticated yet.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// The whole envelope, as the text that the signature must cover.
    pub fn canonical(&self) -> &Canonical {
        &self.canonical
    }

    /// The token that a GitHub observer sends in place of an enrolment.
    pub fn oidc(&self) -> Option<&str> {
        self.oidc.as_deref()
    }

    /// Checks the signature. `key` is the one that the directory lists for the envelope's observer.
    pub fn authenticate(self, key: &PublicKey) -> Result<Authentic, Refusal> {
        if self.envelope.key != *key {
            let id = &self.envelope.observer_id;
            return Err(Code::KeyMismatch
                .because(format!("The envelope carries another key than the one enrolled for {id}. Use that key.")));
        }
        if !key.verifies(Envelope::CONTEXT, self.canonical.text(), &self.sig) {
            return Err(bad_signature(Envelope::CONTEXT, "the canonical JSON of `envelope`"));
        }
        Ok(Authentic { sha256: self.canonical.digest(), submission: self })
    }
}

/// The circumstances in which a reading reached the hub.
pub struct Arrival {
    /// By the hub's clock.
    pub at: Timestamp,
    /// The network that the connection came from.
    pub from: Network,
    /// The hub's profile at that moment.
    pub profile_sha256: Digest,
    /// The versions of the hub's rules at that moment.
    pub fields_versions: Versions,
}

/// A submission that its observer's key signed. Its clock and bodies have not been checked.
pub struct Authentic {
    submission: Submission,
    sha256: Digest,
}

impl Authentic {
    /// The reading's id, which is the hash of its canonical envelope.
    pub fn sha256(&self) -> Digest {
        self.sha256
    }

    /// What the observer signed.
    pub fn envelope(&self) -> &Envelope {
        &self.submission.envelope
    }

    /// The hashes that the attached bodies claim.
    pub fn attached(&self) -> Vec<Digest> {
        let claimed = self.submission.bodies.iter().filter_map(|(name, _)| name.parse().ok());
        claimed.chain(self.submission.own_bodies.iter().map(Body::sha256)).collect()
    }

    /// About how many bytes [`Self::verify`] will parse. A body is parsed again for each way in which it was served.
    pub fn bytes_to_examine(&self) -> usize {
        let examined = |(name, encoded): &(String, Bytes)| {
            let sha256 = name.parse().ok();
            let rows = self.envelope().fetches.iter().filter(|row| sha256.is_some_and(|sha256| row.names(sha256)));
            let ways: HashSet<_> = rows.map(|row| (row.status, row.header("content-type"))).collect();
            encoded.len() * ways.len().max(1)
        };
        self.submission.bodies.iter().map(examined).sum()
    }

    /// Refuses a reading whose `observed_at` is too far from `now`.
    pub fn check_clock(&self, now: Timestamp) -> Result<(), Refusal> {
        check_clock("clock.observed_at", self.envelope().clock.observed_at, now, MAX_SKEW)
    }

    /// Decodes and hashes every attached body. `earlier` are bodies of the same page, which can spare some hashing.
    pub fn open_bodies(&mut self, earlier: &[Body]) -> Result<Vec<Body>, Refusal> {
        let Submission { envelope, bodies, own_bodies, .. } = &mut self.submission;
        let open = |(name, encoded): (String, Bytes)| {
            let named = name.parse().ok().filter(|&name| envelope.fetches.iter().any(|row| row.names(name)));
            let sha256 = named.ok_or_else(|| {
                Code::BodyHashMismatch
                    .because(format!("No fetch names the body {name:?}. Attach only what was fetched."))
            })?;
            let bytes = BASE64
                .decode(&encoded)
                .map_err(|error| Refusal::malformed(format!("the body {name} is not standard base64: {error}")))?;
            let body = Body::like(bytes, earlier);
            match body.sha256() {
                found if found == sha256 => Ok(body),
                found => Err(Code::BodyHashMismatch.because(format!(
                    "The body sent as {name} hashes to {found}. Hash and attach the bytes after content decoding."
                ))),
            }
        };
        bodies.drain(..).map(open).chain(own_bodies.drain(..).map(Ok)).collect()
    }

    /// Refuses a reading that would publish `sender`, the address that it came from.
    pub fn check_masked(&self, sender: IpAddr, bodies: &[Body]) -> Result<(), Refusal> {
        let mask = Mask::new(&[sender], &self.envelope().task.url);
        let envelope = self.submission.canonical.text();
        // What an observer says of itself elsewhere in the envelope is its own choice.
        let is_in_fetches = || {
            let mut members = members(envelope).unwrap_or_default().into_iter();
            members.any(|(Text(name), value)| name == "fetches" && mask.finds_own(value.get().as_bytes()))
        };
        let place = if mask.finds_own(envelope.as_bytes()) && is_in_fetches() {
            "A fetch's URL, headers or error"
        } else if bodies.iter().any(|body| mask.finds_own(&body.bytes())) {
            "A body"
        } else {
            return Ok(());
        };
        // Release 1's Node observer stops for good at a code that it does not know.
        let is_first_node_observer = envelope.contains(r#""software":{"name":"observer.mjs","version":"0.1.0"}"#);
        let code = if is_first_node_observer { Code::Malformed } else { Code::AddressExposed };
        Err(code.because(format!(
            "{place} holds your own address, which this reading would give away for good. Upgrade the observer, or \
             replace the address before you hash and sign."
        )))
    }

    /// Checks the clock and the bodies, and derives the reading. `sender` is none for the hub's own scan.
    pub fn verify(
        mut self,
        target: &TargetUrl,
        arrival: Arrival,
        sender: Option<IpAddr>,
        earlier: &[Body],
        pages: &PageCache,
    ) -> Result<Verified, Refusal> {
        self.check_clock(arrival.at)?;
        let bodies = self.open_bodies(earlier)?;
        if let Some(sender) = sender {
            self.check_masked(sender, &bodies)?;
        }
        let reading = self.reading(target, arrival, &bodies, pages);
        let Submission { canonical: envelope, sig, .. } = self.submission;
        Ok(Verified { reading, envelope, sig, bodies })
    }

    /// Derives what the hub records. An audit derives it again, and compares the two.
    pub fn reading(&self, target: &TargetUrl, arrival: Arrival, bodies: &[Body], pages: &PageCache) -> Reading {
        let envelope = self.envelope();
        let body = |sha256: &Digest| bodies.iter().find(|body| body.sha256() == *sha256);
        let profile_sha256 = envelope.profile_used();
        let scan = Some(envelope).filter(|envelope| envelope.observer_id == PRIMARY);
        let (fields, signs) = fields::derive(target.url(), &envelope.fetched(body), pages, arrival.fields_versions);
        Reading {
            sha256: self.sha256,
            observer_id: envelope.observer_id.clone(),
            url: target.to_string(),
            observed_at: envelope.clock.observed_at,
            received_at: arrival.at,
            arrived_from: arrival.from,
            profile_sha256,
            checks: Checks {
                signature: true,
                clock_ok: true,
                skew_ms: envelope.clock.observed_at.0 - arrival.at.0,
                profile_matches: profile_sha256 == Some(arrival.profile_sha256),
                bodies_verified: bodies.len(),
            },
            vantage: envelope.vantage.clone().filter(|vantage| vantage.text().len() <= MAX_LISTED_VANTAGE_BYTES),
            fields_versions: arrival.fields_versions,
            fields,
            signs,
            bodies: bodies.iter().map(Body::sha256).collect(),
            robots: scan.and_then(|scan| scan.robots.as_ref()?.read().ok()).unwrap_or_default(),
            robots_report: scan
                .and_then(|scan| serde_json::from_str(scan.robots_report.as_ref()?.text()).ok())
                .unwrap_or_default(),
        }
    }
}

/// The only form in which the store takes a reading.
pub struct Verified {
    reading: Reading,
    envelope: Canonical,
    sig: String,
    bodies: Vec<Body>,
}

impl Verified {
    /// What the hub derived from the envelope and the bodies.
    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// The attached bodies, each of which a fetch names.
    pub fn bodies(&self) -> &[Body] {
        &self.bodies
    }

    /// The reading, its envelope and its signature. The bodies are dropped.
    pub fn into_parts(self) -> (Reading, Canonical, String) {
        (self.reading, self.envelope, self.sig)
    }
}
