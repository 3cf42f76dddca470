//! The signed envelope of a reading: the members that the hub reads, and how an observer writes one.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use base64::Engine;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{json, value::RawValue};

use super::{
    BROWSER, Checks, Code, Identity, MAX_FETCHES, Network, Profile, ROBOTS_TOKENS, Reading, Refusal, Robots,
    Submission, TargetUrl, check_kind, tasks::Task,
};
use crate::base::timestamp;
use crate::{
    base::{
        body::Body,
        canonical::{Canonical, Text, members, object, to_json},
        crypto::{BASE64, Digest, PublicKey, SecretKey},
        timestamp::Timestamp,
    },
    rules::{
        fields::{self, Fetched, PageCache, Response},
        robots::RobotsReport,
    },
};

const MAX_IDENTITY_BYTES: usize = 64;

/// The members of a signed envelope that the hub reads. Others are kept in the canonical text.
#[derive(Debug, Deserialize)]
pub struct Envelope {
    v: u32,
    kind: String,
    /// The observer that claims to have made the reading.
    pub observer_id: String,
    /// The key that claims to have signed it, which must be the enrolled one.
    pub key: PublicKey,
    /// When the reading was made.
    #[serde(deserialize_with = "object")]
    pub clock: EnvelopeClock,
    /// What was read.
    #[serde(deserialize_with = "object")]
    pub task: EnvelopeTask,
    /// The profile that the observer claims to have used; [`Self::profile_used`] checks the claim.
    pub profile_sha256: Option<String>,
    /// The observer's own description of where it ran.
    pub vantage: Option<Canonical>,
    /// What robots.txt says of each identity. It is only read from a primary scan.
    pub robots: Option<Canonical>,
    /// The lines that decided `robots`, and any trouble in getting the file.
    pub robots_report: Option<Canonical>,
    /// One for each identity, sorted by identity.
    #[serde(deserialize_with = "objects")]
    pub fetches: Vec<Fetch>,
}

/// An envelope's `clock` member.
#[derive(Debug, Deserialize)]
pub struct EnvelopeClock {
    /// By the observer's clock.
    pub observed_at: Timestamp,
}

/// An envelope's `task` member.
#[derive(Debug, Deserialize)]
pub struct EnvelopeTask {
    /// The target, as the observer wrote it.
    pub url: String,
}

/// One row of an envelope: what the observer got as one identity.
#[derive(Debug, Deserialize)]
pub struct Fetch {
    /// The identity's id, such as `gptbot`.
    pub identity: String,
    request: Option<FetchRequest>,
    /// The HTTP status, if there was a response.
    pub status: Option<u16>,
    /// The URL after redirects.
    pub url_final: Option<String>,
    headers: Option<Box<RawValue>>,
    /// The hash of the body after content decoding.
    pub sha256: Option<Digest>,
    error: Option<String>,
    /// This and the next two are our own additions. They stay unparsed, as another client may use the names
    /// differently.
    excerpt_sha256: Option<Box<RawValue>>,
    attempts: Option<Box<RawValue>>,
    rate_limited: Option<Box<RawValue>>,
}

#[derive(Debug, Deserialize)]
struct FetchRequest {
    headers: Option<Box<RawValue>>,
}

fn objects<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Fetch>, D::Error> {
    #[derive(Deserialize)]
    struct Row(#[serde(deserialize_with = "object")] Fetch);
    Ok(Vec::<Row>::deserialize(deserializer)?.into_iter().map(|row| row.0).collect())
}

/// The headers in their order. Anything but an object, such as PHP's `[]`, counts as no headers.
fn header_list(headers: Option<&RawValue>) -> Vec<(Text<'_>, &RawValue)> {
    headers.and_then(|raw| members(raw.get()).ok()).unwrap_or_default()
}

/// With the names in lower case.
fn header_map(headers: Option<&RawValue>) -> BTreeMap<String, &RawValue> {
    header_list(headers).into_iter().map(|(Text(name), value)| (name.to_ascii_lowercase(), value)).collect()
}

/// A header's value as text. Some clients send an array of values, or a number, in place of a string.
fn header_text(value: &RawValue) -> Option<String> {
    let json = value.get();
    let joined = || serde_json::from_str::<Vec<String>>(json).map(|values| values.join(", "));
    serde_json::from_str::<Option<String>>(json).unwrap_or_else(|_| Some(joined().unwrap_or_else(|_| json.into())))
}

fn find_header(headers: &[(Text, &RawValue)], name: &str) -> Option<String> {
    header_text(headers.iter().rfind(|(Text(found), _)| found.eq_ignore_ascii_case(name))?.1)
}

impl Fetch {
    /// Why the fetch failed. An empty string counts as no error.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref().filter(|error| !error.is_empty())
    }

    /// The response's headers, with their names in lower case.
    pub fn headers(&self) -> BTreeMap<String, String> {
        let headers = header_map(self.headers.as_deref()).into_iter();
        headers.filter_map(|(name, value)| Some((name, header_text(value)?))).collect()
    }

    /// One of them, by its name in any letter case.
    pub fn header(&self, name: &str) -> Option<String> {
        find_header(&header_list(self.headers.as_deref()), name)
    }

    /// Whether this row names the body, whole or as an excerpt.
    pub fn names(&self, body: Digest) -> bool {
        self.sha256 == Some(body) || self.excerpt_sha256() == Some(body)
    }

    fn is_rate_limited(&self) -> bool {
        self.rate_limited.as_ref().is_some_and(|flag| flag.get() == "true")
    }

    fn excerpt_sha256(&self) -> Option<Digest> {
        serde_json::from_str(self.excerpt_sha256.as_ref()?.get()).ok()
    }

    fn fetched<'a>(&'a self, attached: impl Fn(&Digest) -> Option<&'a Body>) -> Fetched<'a> {
        let body = self.sha256.as_ref().and_then(&attached);
        let response = |status| {
            let headers = header_list(self.headers.as_deref());
            let header = move |name: &str| find_header(&headers, name);
            Response { status, url_final: self.url_final.as_deref(), header: Box::new(header), body }
        };
        Fetched {
            identity: &self.identity,
            outcome: self
                .status
                .filter(|_| self.error().is_none())
                .map(response)
                .ok_or(self.error().unwrap_or_default()),
            excerpt: self.excerpt_sha256().as_ref().and_then(attached),
            asked_again: self
                .attempts
                .as_ref()
                .is_some_and(|count| count.get().parse().is_ok_and(|count: u32| count > 1)),
            rate_limited: self.is_rate_limited(),
        }
    }
}

impl Envelope {
    const KIND: &str = "crawlcheck-observation";
    /// Signed before the envelope, so that the signature cannot be used for another kind of message.
    pub const CONTEXT: &str = "crawlcheck-observation-v1\n";

    /// Checks the shape, but not the signature.
    pub fn parse(envelope: &Canonical) -> Result<Self, Refusal> {
        let mut parsed: Self =
            envelope.read().map_err(|cause| Refusal::malformed(format!("in `envelope`, {cause}")))?;
        check_kind(&parsed.kind, parsed.v, Self::KIND)?;
        if parsed.fetches.len() > MAX_FETCHES {
            return Err(Code::TooLarge.because(format!("An envelope may hold at most {MAX_FETCHES} fetches.")));
        } else if parsed.fetches.is_empty() {
            return Err(Refusal::malformed("`fetches` is empty; it needs a row for each identity"));
        }
        let mut seen = HashSet::new();
        for Fetch { identity, .. } in &parsed.fetches {
            // An identity becomes a JSON member name, and serde_json reserves a name that starts with `$`.
            let is_plain = identity.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'$');
            if !is_plain || !(1..=MAX_IDENTITY_BYTES).contains(&identity.len()) {
                return Err(Refusal::malformed(format!(
                    "an identity's name is 1 to {MAX_IDENTITY_BYTES} ASCII characters, without `$`"
                )));
            } else if !seen.insert(identity) {
                return Err(Refusal::malformed(format!("the identity {identity:?} is named twice")));
            }
        }
        if let Some(Fetch { identity, .. }) =
            parsed.fetches.iter().find(|row| row.status.is_none() && row.error().is_none())
        {
            return Err(Refusal::malformed(format!("the fetch as {identity:?} has neither a status nor an error")));
        }
        parsed.fetches.sort_by(|a, b| a.identity.cmp(&b.identity));
        Ok(parsed)
    }

    /// The claimed profile hash, if the request headers in the fetches really hash to it.
    pub fn profile_used(&self) -> Option<Digest> {
        // Plain JSON is canonical enough here: a real profile's names are ASCII, and the values are canonical already.
        fn digest<'a, H: Serialize>(fetches: &'a [Fetch], headers: impl Fn(Option<&'a RawValue>) -> H) -> Digest {
            #[derive(Serialize)]
            struct Used<'a, H> {
                headers: H,
                id: &'a str,
            }
            let used = |fetch: &'a Fetch| Used {
                headers: headers(fetch.request.as_ref().and_then(|r| r.headers.as_deref())),
                id: &fetch.identity,
            };
            Digest::of(to_json(&fetches.iter().map(used).collect::<Vec<_>>()))
        }
        let claimed = self.profile_sha256.as_ref()?.parse().ok()?;
        // Most observers repeat the headers unchanged, so try that before putting the names in lower case.
        (digest(&self.fetches, |as_sent| as_sent) == claimed || digest(&self.fetches, header_map) == claimed)
            .then_some(claimed)
    }

    /// The longest pause that the site asked of everybody. What it tells one crawler, while it serves others, is a block.
    pub fn pause_asked_for(&self) -> Option<Duration> {
        let some_got_in = self.fetches.iter().any(|fetch| matches!(fetch.status, Some(200..300)));
        let told_to_wait = self.fetches.iter().filter(|fetch| matches!(fetch.status, Some(429 | 503)));
        let for_everybody = told_to_wait.filter(|fetch| !some_got_in || fetch.is_rate_limited());
        for_everybody
            .filter_map(|fetch| timestamp::retry_after(&fetch.header("retry-after")?, self.clock.observed_at))
            .max()
    }

    /// The fetches in the form that fields are derived from. `body` looks up an attached body by its hash.
    pub fn fetched<'a>(&'a self, body: impl Fn(&Digest) -> Option<&'a Body>) -> Vec<Fetched<'a>> {
        self.fetches.iter().map(|fetch| fetch.fetched(&body)).collect()
    }
}

/// What an observer got as one identity.
#[derive(Clone, Debug, Default, Serialize)]
pub struct FetchRecord {
    /// When the request began.
    pub started_at: Timestamp,
    /// How long the fetch took, in milliseconds.
    pub ms: u64,
    /// The HTTP status, if there was a response.
    pub status: Option<u16>,
    /// The URL after redirects.
    pub url_final: Option<String>,
    /// The response's headers, with their names in lower case.
    pub headers: BTreeMap<String, String>,
    /// The length of the body after content decoding.
    pub bytes: u64,
    /// The hash of the body after content decoding.
    pub sha256: Option<Digest>,
    /// Whether reading stopped before the end of the body.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// The hash of the excerpt that a scan attaches in place of a body that is too large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excerpt_sha256: Option<Digest>,
    /// Why the fetch failed.
    pub error: Option<String>,
    /// The number of attempts, if more than one. The other members describe the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    /// The site was refusing every identity at the time, so this refusal is put down to the observer's request rate.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rate_limited: bool,
    /// An address was masked, in these members or in the body before it was hashed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

impl FetchRecord {
    /// The response in the form that fields are derived from. None for a fetch that failed.
    pub fn response<'a>(&'a self, body: Option<&'a Body>) -> Option<Response<'a>> {
        Some(Response {
            status: self.status?,
            url_final: self.url_final.as_deref(),
            header: Box::new(|name| self.headers.get(name).cloned()),
            body: self.sha256.and(body),
        })
    }
}

/// A reading before it is signed.
pub struct Observation<'a> {
    /// The observer that will sign it.
    pub observer_id: &'a str,
    /// The target and the identities that were asked for.
    pub task: &'a Task,
    /// By the observer's clock.
    pub observed_at: Timestamp,
    /// The observer's own description of where it ran.
    pub vantage: serde_json::Value,
    /// What robots.txt says, if it was consulted.
    pub robots: Option<RobotsReport>,
    /// What each identity got.
    pub fetches: Vec<(&'a Identity, FetchRecord)>,
    /// The bodies to attach, by their hashes.
    pub bodies: BTreeMap<Digest, Body>,
}

impl Observation<'_> {
    /// This program's name and version, as envelopes and enrolments state them.
    pub fn software() -> serde_json::Value {
        json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")})
    }

    /// The envelope, without its `software`, so that fixtures do not change with the version.
    pub fn envelope(&self, key: PublicKey) -> serde_json::Value {
        let row = |(identity, record): &(&Identity, FetchRecord)| {
            let mut row = json!(record);
            row["identity"] = json!(identity.id);
            row["request"] = json!({"headers": identity.headers});
            row
        };
        let Task { task_id, domain, url, identities, .. } = self.task;
        let mut envelope = json!({
            "v": 1,
            "kind": Envelope::KIND,
            "observer_id": self.observer_id,
            "run": {"started_at": self.fetches.iter().map(|(_, record)| record.started_at).min()},
            "vantage": self.vantage,
            "clock": {"observed_at": self.observed_at},
            "profile_sha256": Profile::digest_of(identities),
            "task": {"task_id": task_id, "domain": domain, "url": url},
            "fetches": self.fetches.iter().map(row).collect::<Vec<_>>(),
            "key": key,
        });
        if let Some(report) = &self.robots {
            envelope["robots"] = json!(self.robots_answers());
            envelope["robots_report"] = json!(report);
        }
        envelope
    }

    /// What robots.txt says of each crawler and each robots-only token.
    fn robots_answers(&self) -> BTreeMap<String, Robots> {
        let Some(report) = &self.robots else { return BTreeMap::new() };
        let fetched = || self.fetches.iter().map(|(identity, _)| &*identity.id).filter(|&id| id != BROWSER);
        let tokens = ROBOTS_TOKENS.iter().filter(|token| fetched().any(|id| id == token.fetched_by));
        let crawlers = fetched().chain(tokens.map(|token| token.id));
        crawlers.filter_map(|id| Some((id.into(), report.answer_for(id)?))).collect()
    }

    /// The reading that a hub would make of this, for use where there is no hub. Nothing is signed, so it has no id.
    pub fn to_reading(&self, target: &TargetUrl, pages: &PageCache) -> Reading {
        let attached = |sha256: Option<Digest>| self.bodies.get(&sha256?);
        let mut fetched = Vec::new();
        for (identity, record) in &self.fetches {
            let body = attached(record.sha256);
            fetched.push(Fetched {
                identity: &identity.id,
                outcome: record.response(body).ok_or(record.error.as_deref().unwrap_or_default()),
                excerpt: attached(record.excerpt_sha256),
                asked_again: record.attempts.is_some(),
                rate_limited: record.rate_limited,
            });
        }
        let (fields, signs) = fields::derive(target.url(), &fetched, pages, fields::VERSIONS);
        Reading {
            sha256: Digest([0; 32]),
            observer_id: self.observer_id.into(),
            url: target.to_string(),
            observed_at: self.observed_at,
            received_at: self.observed_at,
            arrived_from: Network::default(),
            profile_sha256: Some(self.task.profile_sha256),
            checks: Checks { signature: false, clock_ok: true, skew_ms: 0, profile_matches: true, bodies_verified: 0 },
            vantage: None,
            fields_versions: fields::VERSIONS,
            fields,
            signs,
            bodies: Vec::new(),
            robots: self.robots_answers(),
            robots_report: self.robots.clone().unwrap_or_default(),
        }
    }

    /// The reading's id, and the submission as it goes on the wire.
    pub fn sign(&self, key: &SecretKey) -> (Digest, Vec<u8>) {
        #[derive(Serialize)]
        struct Wire {
            envelope: Canonical,
            sig: String,
            bodies: BTreeMap<Digest, String>,
        }
        let (envelope, sig) = self.signed_envelope(key);
        let bodies = self.bodies.iter().map(|(sha256, body)| (*sha256, BASE64.encode(body.bytes()))).collect();
        (envelope.digest(), to_json(&Wire { envelope, sig, bodies }))
    }

    /// The same submission, for a hub in this very process.
    pub fn into_submission(self, key: &SecretKey) -> Result<Submission, Refusal> {
        let (envelope, sig) = self.signed_envelope(key);
        Ok(Submission::new(envelope, sig)?.with_bodies(self.bodies.into_values().collect()))
    }

    fn signed_envelope(&self, key: &SecretKey) -> (Canonical, String) {
        let mut envelope = self.envelope(key.public());
        envelope["software"] = Self::software();
        let envelope = Canonical::of(&envelope);
        let sig = key.sign(Envelope::CONTEXT, envelope.text());
        (envelope, sig)
    }
}
