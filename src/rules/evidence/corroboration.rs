//! A corroboration answer with everything needed to make it again.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::Engine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Attestation, Report, VERSION, VerifyError, provable};
use crate::rules::tlog::{Handover, KeyRing};
use crate::{
    base::{
        body::Body,
        canonical::Canonical,
        crypto::{BASE64, Digest},
        text,
        timestamp::Timestamp,
    },
    rules::{
        corroboration::{Basis, Listed, ParsedComparison, Summary, Table},
        fields::{self, Fields, PageCache, Versions},
        protocol::{Arrival, Credit, Entry, Leaf, Profile, Reading, TargetUrl},
        tlog::{self, Checkpoint},
    },
};

pub(super) const KIND: &str = "crawlcheck-corroboration-evidence";

/// One listed reading: who signed it, what the hub derived from it, and its place in the log.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Exhibit {
    /// The signed envelope and its key binding.
    #[serde(flatten)]
    pub attestation: Attestation,
    /// The cells that the hub derived from the envelope and its bodies, by identity.
    #[schema(value_type = HashMap<String, fields::Cells>)]
    pub fields: Fields,
    /// The log's entry for this reading.
    pub leaf: Canonical,
    /// The leaf's position in the log, from 0.
    pub leaf_index: u64,
    /// The inclusion proof: the hashes from the leaf up to the checkpoint's root, in base64.
    pub path: Vec<String>,
}

/// A corroboration answer with the signed readings and log proofs from which anyone can make it again.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Evidence {
    kind: String,
    v: u32,
    generated_at: Timestamp,
    corroboration: Canonical,
    identities: Canonical,
    /// The versions of the rules by which cells were compared. A cell from another version is listed and not counted.
    #[serde(default = "first_versions")]
    #[schema(value_type = Vec<u8>)]
    fields_versions: Versions,
    checkpoint: String,
    readings: Vec<Exhibit>,
    /// The hub's changes of key, which vouch for the scans that an earlier key signed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handovers: Vec<Handover>,
    /// How many readings were left out, because the document would have been too large.
    pub left_out: usize,
    /// The pages' bodies in base64, by hash. Only the operator's copy has them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = HashMap<String, String>)]
    bodies: BTreeMap<Digest, String>,
}

/// The rule versions of release 1, whose evidence has no `fields_versions`.
fn first_versions() -> Versions {
    [1; 4]
}

impl Evidence {
    /// Assembles an unsigned document. `readings` must be in the order in which `answer` lists them.
    pub fn new(
        answer: Canonical,
        profile: &Profile,
        checkpoint: String,
        readings: Vec<Exhibit>,
        bodies: &[Body],
        now: Timestamp,
    ) -> Self {
        let bodies = bodies.iter().map(|body| (body.sha256(), BASE64.encode(body.bytes()))).collect();
        let identities = profile.canonical().clone();
        Self {
            kind: KIND.into(),
            v: VERSION,
            generated_at: now,
            corroboration: answer,
            identities,
            fields_versions: fields::VERSIONS,
            checkpoint,
            readings,
            handovers: Vec::new(),
            left_out: 0,
            bodies,
        }
    }
}

/// What is shared between the checks of one document's readings.
struct Examiner<'a> {
    evidence: &'a Evidence,
    hub_keys: &'a KeyRing,
    checkpoint: Checkpoint,
    target: TargetUrl,
    bodies: BTreeMap<Digest, Body>,
    pages: PageCache,
    cells_taken_on_trust: usize,
}

impl Examiner<'_> {
    /// Rebuilds a reading from its envelope, and checks it against its leaf in the log.
    fn reading(&mut self, exhibit: &Exhibit, report: &mut Report) -> Result<Reading, VerifyError> {
        let authentic = exhibit.attestation.authenticate(self.hub_keys, self.evidence.generated_at, report)?;
        let path: Vec<Digest> = exhibit.path.iter().filter_map(|hash| tlog::decode_hash(hash)).collect();
        let leaf = exhibit.leaf.text().as_bytes();
        let Checkpoint { size, root, .. } = &self.checkpoint;
        if !tlog::verify_inclusion(leaf, exhibit.leaf_index, *size, &path, root) {
            return Err(VerifyError::BadInclusionProof);
        }
        let Leaf { received_at, entry: Entry::Reading(logged), .. } = Leaf::parse(leaf)? else {
            return Err(VerifyError::LeafIsNoReading);
        };
        if logged.sha256 != authentic.sha256() {
            return Err(VerifyError::EnvelopeNotLogged);
        } else if authentic.envelope().task.url.parse().as_ref() != Ok(&self.target) {
            return Err(VerifyError::OtherUrl);
        }
        authentic.check_clock(received_at)?;
        // Bodies are shared by hash, so use only those that this reading attached: they are the ones with a word count.
        let was_read = |identity: &String| exhibit.fields.get(identity).is_some_and(|cells| cells.words.is_some());
        let read = authentic.envelope().fetches.iter().filter(|fetch| was_read(&fetch.identity));
        let bodies: Vec<Body> = read.filter_map(|fetch| self.bodies.get(&fetch.sha256?).cloned()).collect();
        Reading::check_versions(logged.fields_versions)?;
        let arrival = Arrival {
            at: received_at,
            from: logged.arrived_from.clone(),
            profile_sha256: Digest([0; 32]),
            fields_versions: logged.fields_versions,
        };
        let mut reading = authentic.reading(&self.target, arrival, &bodies, &self.pages);
        self.cells_taken_on_trust += reading.adopt(&exhibit.fields)?;
        if reading.entry() != logged {
            return Err(VerifyError::CellsNotLogged);
        }
        Ok(reading)
    }
}

pub(super) fn verify(document: &Canonical, hub_keys: &KeyRing, report: &mut Report) -> Result<(), VerifyError> {
    let evidence: Evidence = document.read().map_err(VerifyError::malformed)?;
    Reading::check_versions(evidence.fields_versions)?;
    let claimed: ParsedComparison = evidence.corroboration.read().map_err(VerifyError::malformed)?;
    let profile = Profile::parse(evidence.identities.text().as_bytes()).map_err(VerifyError::malformed)?;
    let open = |(sha256, encoded): (&Digest, &String)| {
        let body = BASE64.decode(encoded).ok().map(Body::new).filter(|body| body.sha256() == *sha256);
        body.map(|body| (*sha256, body)).ok_or(VerifyError::WrongBody(*sha256))
    };
    let mut examiner = Examiner {
        evidence: &evidence,
        hub_keys,
        checkpoint: Checkpoint::open(&evidence.checkpoint, &hub_keys.current()).map_err(VerifyError::log)?,
        target: claimed.subject.url.parse().map_err(VerifyError::malformed)?,
        bodies: evidence.bodies.iter().map(open).collect::<Result<_, _>>()?,
        pages: PageCache::default(),
        cells_taken_on_trust: 0,
    };
    if claimed.log_size != examiner.checkpoint.size {
        return Err(VerifyError::OtherLogSize);
    }
    let standings = &claimed.observers.observations;
    let ids: Vec<&String> = evidence.readings.iter().map(|exhibit| &exhibit.attestation.observer_id).collect();
    if !ids.iter().copied().eq(standings.iter().map(|standing| &standing.observer_id)) {
        return Err(VerifyError::OtherReadings);
    } else if !ids.is_sorted_by(|a, b| Listed::order(a) < Listed::order(b)) {
        return Err(VerifyError::ObserversOutOfOrder);
    }
    let basis = Basis {
        profile_sha256: profile.sha256(),
        window: claimed.window_ms.map(Duration::from_millis),
        now: evidence.generated_at,
    };
    let mut listed = Vec::new();
    for (exhibit, standing) in evidence.readings.iter().zip(standings) {
        let reading = examiner.reading(exhibit, report).map_err(|error| error.in_reading_of(&standing.observer_id))?;
        let credit = if standing.trusted { Credit::Trusted } else { Credit::New };
        listed.push(Listed::new(Arc::new(reading), standing.status, credit, &basis));
    }
    let readings = text::count(listed.len(), "reading");
    report.checked.push(format!(
        "{readings} of {}: each signature, key binding and proof in the log at size {}",
        examiner.target, examiner.checkpoint.size
    ));

    let table = Table::under_rules(
        profile.identities().iter().map(|identity| &*identity.id),
        &listed,
        evidence.fields_versions,
    );
    let remade = Canonical::of(&table.comparison(&claimed.subject, &basis, claimed.log_size, None, usize::MAX));
    provable::compare(claimed, remade.read().map_err(VerifyError::malformed)?)?;
    report.checked.push(format!("{} follow from those readings", text::count(table.rows.len(), "verdict")));
    let Summary { agree, differs, unconfirmed, observers, .. } = table.summary();
    let window =
        basis.window.map_or("of any age".into(), |window| format!("up to {} old", humantime::format_duration(window)));
    report.checked.push(format!(
        "as of {}, with readings {window}: {observers} of {readings} count, and of the fields {agree} agree, \
         {differs} differ and {unconfirmed} are unconfirmed",
        basis.now
    ));
    if evidence.left_out > 0 {
        report.unconfirmed.push(format!(
            "{} left out for their size; the verdicts are those of the rest",
            text::count(evidence.left_out, "reading")
        ));
    }
    if examiner.cells_taken_on_trust > 0 {
        let cells = text::count(examiner.cells_taken_on_trust, "cell");
        report
            .unconfirmed
            .push(format!("{cells} of words and blockers, which need the bodies; they are as the log holds them"));
    }
    report.unconfirmed.push(
        "the networks (ASNs), the causes of differences, the problems and who gets in, which are the hub's word".into(),
    );
    report.unconfirmed.push(
        "that each key is the one that first claimed its id, and that no reading is left out or \
         wrongly revoked: `audit --hub` checks that"
            .into(),
    );
    Ok(())
}
