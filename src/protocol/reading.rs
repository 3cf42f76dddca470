//! A reading as the hub records it: everything that answers are made from, without the envelope.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{PRIMARY, ReadingEntry};
use crate::{
    canonical::{Canonical, to_json},
    crypto::Digest,
    fields::{Field, Fields, Value},
    timestamp::Timestamp,
};

/// Where a request came from, by its connection. Both members are null where that is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Network {
    pub asn: Option<u32>,
    pub as_org: Option<String>,
}

impl Network {
    /// `AS64496`.
    pub fn class(&self) -> Option<String> {
        self.asn.map(|asn| format!("AS{asn}"))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.asn, &self.as_org) {
            (Some(asn), Some(organisation)) => write!(f, "AS{asn} {organisation}"),
            (Some(asn), None) => write!(f, "AS{asn}"),
            (None, _) => f.write_str("unknown network"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Checks {
    pub signature: bool,
    pub clock_ok: bool,
    /// `observed_at` minus the time of receipt.
    pub skew_ms: i64,
    pub profile_matches: bool,
    pub bodies_verified: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Robots {
    Allowed,
    Disallowed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub sha256: Digest,
    pub observer_id: String,
    pub url: String,
    pub observed_at: Timestamp,
    pub received_at: Timestamp,
    pub arrived_from: Network,
    /// The profiles that it was made with; none if they are not the ones that the envelope claims.
    pub profile_sha256: Option<Digest>,
    pub checks: Checks,
    /// Left to the envelope when it is large.
    pub vantage: Option<Canonical>,
    pub fields_versions: [u8; 4],
    pub fields: Fields,
    /// The bodies that were attached.
    pub bodies: Vec<Digest>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub robots: BTreeMap<String, Robots>,
}

impl Reading {
    /// Its place in time. Neither a late delivery nor a fast clock can make this later than it was made.
    pub fn at(&self) -> Timestamp {
        self.observed_at.min(self.received_at)
    }

    pub fn is_primary(&self) -> bool {
        self.observer_id == PRIMARY
    }

    pub fn cell(&self, identity: &str, field: Field) -> Option<&Value> {
        self.fields.get(identity)?.get(field)
    }

    /// Takes on the cells that a hub derived, where they agree with this reading's own or cannot be made again: their
    /// body is missing, or their rule has changed. Gives how many could not.
    pub fn adopt(&mut self, derived: &Fields, versions: [u8; 4]) -> Result<usize, String> {
        if !derived.keys().eq(self.fields.keys()) {
            return Err("its cells are for other identities than its envelope's".into());
        }
        if !versions.iter().zip(self.fields_versions).all(|(claimed, known)| (1..=known).contains(claimed)) {
            return Err(format!("its cells claim the rule versions {versions:?}, which this release does not know"));
        }
        let mut on_trust = 0;
        for ((identity, own), claimed) in self.fields.iter().zip(derived.values()) {
            for field in Field::ALL.into_iter().filter(|&field| own.get(field) != claimed.get(field)) {
                let answered = own.status.as_ref().and_then(Value::number).is_some();
                let needs_body = answered && own.get(field).is_none() && matches!(field, Field::Words | Field::Blocker);
                if !needs_body && versions[field as usize] >= self.fields_versions[field as usize] {
                    let [own, claimed] =
                        [own, claimed].map(|cells| cells.get(field).map_or("nothing".into(), Value::to_string));
                    return Err(format!(
                        "its {} for {identity} is given as {claimed}, but what was signed gives {own}",
                        field.name()
                    ));
                }
                on_trust += 1;
            }
        }
        (self.fields, self.fields_versions) = (derived.clone(), versions);
        Ok(on_trust)
    }

    /// What the log says of it.
    pub fn entry(&self) -> ReadingEntry {
        ReadingEntry {
            sha256: self.sha256,
            observer_id: self.observer_id.clone(),
            url: self.url.clone(),
            observed_at: self.observed_at,
            arrived_from: self.arrived_from.clone(),
            profile_sha256: self.profile_sha256,
            fields_versions: self.fields_versions,
            // This is canonical as it stands: the names are ASCII and in order, and the numbers are small.
            fields_sha256: Digest::of(to_json(&self.fields)),
        }
    }
}
