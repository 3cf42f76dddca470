//! Stores a batch of verified readings as one transaction, with their leaves, envelopes and bodies.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{NO_LEAF, Readings, SignedEnvelope};
use crate::{
    base::{canonical::to_json, crypto::Digest},
    rules::protocol::{Leaf, Reading, Refusal, Verified, github::Token},
    store::{
        Catalog, InclusionProof, Result,
        bodies::{self, Attached, Packed},
        db::{Json, Transaction, sql_rows},
    },
};

/// A verified reading, with all the work done that needs no lock.
pub struct Prepared {
    reading: Arc<Reading>,
    target_id: i64,
    leaf: Vec<u8>,
    reading_json: Vec<u8>,
    envelope: Vec<u8>,
    bodies: Vec<Packed>,
}

/// A reading that is durable.
pub enum Accepted {
    /// It is new.
    Stored {
        /// What was recorded.
        reading: Arc<Reading>,
        /// Its place in the log.
        proof: InclusionProof,
        /// About how much the store has grown.
        stored_bytes: usize,
    },
    /// It was stored before.
    Duplicate {
        /// Its index in the log.
        leaf: i64,
    },
}

/// What the transaction did with one reading.
struct Written {
    answer: Result<Accepted, Refusal>,
    /// The leaf that it replaced, if it is now its observer's latest.
    previous: Option<i64>,
}

impl Prepared {
    /// The page and the observer. One batch may hold each pair once, since a statement cannot change a row twice.
    pub fn key(&self) -> (i64, &str) {
        (self.target_id, &self.reading.observer_id)
    }
}

impl Readings {
    /// Compresses, so it belongs off the async workers when bodies are large.
    pub fn prepare(&self, verified: Verified, target_id: i64, token: Option<Token>) -> Prepared {
        let bodies = verified.bodies().iter().map(|body| self.bodies.pack(target_id, body)).collect();
        let (reading, envelope, sig) = verified.into_parts();
        Prepared {
            target_id,
            leaf: Leaf::of_reading(&reading).to_bytes(),
            reading_json: to_json(&reading),
            envelope: SignedEnvelope { envelope, sig, token }.pack(),
            reading: reading.into(),
            bodies,
        }
    }

    /// Returns once the batch is durable, with an answer for each reading in the same order.
    pub async fn commit(&self, batch: &[Prepared]) -> Result<Vec<Result<Accepted, Refusal>>> {
        let written = write(self.db.begin().await?, batch).await?;
        let mut answers = Vec::new();
        for (prepared, Written { answer, previous }) in batch.iter().zip(written) {
            if let Ok(Accepted::Stored { reading, proof, .. }) = &answer {
                self.cache.note_commit(proof.index as i64, prepared.target_id, previous, reading.clone());
                self.bodies.note_stored(&prepared.bodies);
            }
            answers.push(answer);
        }
        Ok(answers)
    }
}

async fn write(mut tx: Transaction, batch: &[Prepared]) -> Result<Vec<Written>> {
    let ids = batch.iter().map(|prepared| (prepared.reading.sha256,));
    let select = sql_rows("SELECT sha256, leaf FROM readings WHERE sha256 IN {list}", ids);
    let known: HashMap<Digest, i64> = select.all(&mut tx).await?.into_iter().collect();

    // Duplicates and refusals have their answers at once. The new readings leave gaps, which are filled at the end.
    let mut early_answers = Vec::new();
    let mut new = Vec::new();
    for prepared in batch {
        let answer = match known.get(&prepared.reading.sha256) {
            Some(&leaf) => Some(Ok(Accepted::Duplicate { leaf })),
            None => check_still_wanted(&tx.catalog(), &prepared.reading).err().map(Err),
        };
        if answer.is_none() {
            new.push((tx.append(prepared.leaf.clone())?, prepared));
        }
        early_answers.push(answer.map(|answer| Written { answer, previous: None }));
    }
    let mut stored = if new.is_empty() { Vec::new() } else { store(tx, &new).await? }.into_iter();
    Ok(early_answers.into_iter().filter_map(|answer| answer.or_else(|| stored.next())).collect())
}

/// The observer may have been revoked, or the page removed, while the reading waited.
fn check_still_wanted(catalog: &Catalog, reading: &Reading) -> Result<(), Refusal> {
    catalog.check_standing(&reading.observer_id)?;
    catalog.targets.watched(&reading.url)?;
    Ok(())
}

/// Takes each new reading with its leaf, and commits.
async fn store(mut tx: Transaction, new: &[(i64, &Prepared)]) -> Result<Vec<Written>> {
    let mut attached = Vec::new();
    for &(leaf, Prepared { target_id, reading, bodies, .. }) in new {
        attached.push(Attached { target_id: *target_id, leaf, received_at: reading.received_at, bodies });
    }
    let body_bytes = bodies::put(&mut tx, attached).await?;
    let previous = put_readings(&mut tx, new).await?;
    count_activity(&mut tx, new).await?;
    let proofs = tx.proofs();
    tx.commit().await?;

    let mut written = Vec::new();
    for (((leaf, prepared), proof), body_bytes) in new.iter().zip(proofs).zip(body_bytes) {
        let stored_bytes = body_bytes + prepared.leaf.len() + prepared.reading_json.len() + prepared.envelope.len();
        let accepted = Accepted::Stored { reading: prepared.reading.clone(), proof, stored_bytes };
        written.push(Written { answer: Ok(accepted), previous: previous.get(leaf).copied() });
    }
    Ok(written)
}

/// Gives, for each leaf that is now its observer's latest, the one that it replaced.
async fn put_readings(tx: &mut Transaction, new: &[(i64, &Prepared)]) -> Result<HashMap<i64, i64>> {
    let version = tx.head.version;
    // The condition is that of `protocol::replaces`.
    let upsert = "INSERT INTO latest (target_id, observer_id, leaf, previous, at, recheck, version) VALUES {rows}
                  ON CONFLICT (target_id, observer_id) DO UPDATE SET previous = latest.leaf, leaf = excluded.leaf,
                  at = excluded.at, recheck = 0, version = excluded.version
                  WHERE excluded.at >= latest.at OR latest.at - excluded.at > 1800000 RETURNING leaf, previous";
    let latest = new.iter().map(|&(leaf, Prepared { reading, target_id, .. })| {
        (*target_id, &reading.observer_id, leaf, NO_LEAF, reading.at(), false, version)
    });
    let previous: HashMap<i64, i64> = sql_rows(upsert, latest).all(&mut *tx).await?.into_iter().collect();

    let insert = "INSERT INTO readings (leaf, sha256, target_id, observer_id, at, previous, reading) VALUES {rows}";
    let readings = new.iter().map(|&(leaf, Prepared { reading, target_id, reading_json, .. })| {
        let previous = previous.get(&leaf).copied().unwrap_or(NO_LEAF);
        (leaf, reading.sha256, *target_id, &reading.observer_id, reading.at(), previous, reading_json)
    });
    sql_rows(insert, readings).execute(&mut *tx).await?;
    let envelopes = new.iter().map(|&(leaf, prepared)| (leaf, &prepared.envelope));
    sql_rows("INSERT INTO envelopes (leaf, packed) VALUES {rows}", envelopes).execute(tx).await?;
    Ok(previous)
}

async fn count_activity(tx: &mut Transaction, new: &[(i64, &Prepared)]) -> Result<()> {
    const UNKNOWN_ASN: i64 = -1;
    let mut by_network = BTreeMap::new();
    for (_, Prepared { reading, .. }) in new {
        let asn = reading.arrived_from.asn.map_or(UNKNOWN_ASN, i64::from);
        let (count, _first) = by_network.entry((&reading.observer_id, asn)).or_insert((0_i64, reading));
        *count += 1;
    }
    let upsert = "INSERT INTO activity (observer_id, asn, network, readings, last_seen_at) VALUES {rows}
                  ON CONFLICT (observer_id, asn) DO UPDATE
                  SET readings = activity.readings + excluded.readings, last_seen_at = excluded.last_seen_at";
    let rows = by_network.into_iter().map(|((observer_id, asn), (count, first))| {
        (observer_id, asn, Json(&first.arrived_from), count, first.received_at)
    });
    sql_rows(upsert, rows).execute(tx).await?;
    Ok(())
}
