//! Bodies, stored once by hash: adding, reading back and expiry.

mod packer;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

pub(super) use packer::Packed;
use packer::{BASES_PER_TARGET, Base, Packer};

use super::{
    Database, Error, Result,
    db::{Connection, Json, Transaction, sql, sql_rows},
    packing,
};
use crate::{
    base::{body::Body, crypto::Digest, delta, timestamp::Timestamp},
    rules::protocol::{MAX_BODY_BYTES, Reading},
};

/// A body that is used again within this time is not marked again.
const USE_PRECISION: Duration = Duration::from_secs(1);
const EXPIRY_BATCH: i64 = 256;

/// Every body that a reading has attached, until it expires.
pub struct Bodies {
    db: Arc<Database>,
    packer: Packer,
}

/// One reading's bodies.
pub(super) struct Attached<'a> {
    pub target_id: i64,
    pub leaf: i64,
    pub received_at: Timestamp,
    pub bodies: &'a [Packed],
}

/// A body as it is stored, with its base if it has one.
pub struct StoredBody {
    sha256: Digest,
    packed: Vec<u8>,
    base: Option<Vec<u8>>,
}

impl StoredBody {
    pub(super) async fn load(db: Connection<'_>, sha256: Digest) -> Result<Option<Self>> {
        let select = "SELECT body.packed, base.packed FROM bodies body LEFT JOIN bodies base ON base.sha256 = body.base
                      WHERE body.sha256 = $1";
        let row = sql(select, (sha256,)).optional(db).await?;
        Ok(row.map(|(packed, base)| Self { sha256, packed, base }))
    }

    /// Unpacks it, and refuses one that does not match its hash.
    pub fn open(&self) -> Result<Body> {
        let bytes = packing::unpack(&self.packed).ok().and_then(|bytes| match &self.base {
            Some(base) => delta::decode(&bytes, &packing::unpack(base).ok()?, MAX_BODY_BYTES),
            None => Some(bytes),
        });
        let body = bytes.map(Body::new);
        let damaged = || Error::Damaged(format!("the body {} is not what was stored", self.sha256));
        body.filter(|body| body.sha256() == self.sha256).ok_or_else(damaged)
    }
}

/// The readings' bodies, and the bases that they are packed against.
fn named_by(readings: &[Attached]) -> Vec<(Digest,)> {
    let all = readings.iter().flat_map(|reading| reading.bodies);
    let named = all.flat_map(|p| [Some(p.body.sha256()), p.form.as_ref().and_then(|form| form.0)]).flatten();
    named.map(|sha256| (sha256,)).collect::<HashSet<_>>().into_iter().collect()
}

/// Stores what is missing, and gives the bytes that each reading added.
pub(super) async fn put(tx: &mut Transaction, readings: Vec<Attached<'_>>) -> Result<Vec<usize>> {
    struct Stored {
        has_base: bool,
        used_at: Timestamp,
    }
    let select = sql_rows("SELECT sha256, base, used_at FROM bodies WHERE sha256 IN {list}", named_by(&readings));
    let mut stored = HashMap::new();
    for (sha256, base, used_at) in select.all::<(Digest, Vec<u8>, Timestamp)>(&mut *tx).await? {
        stored.insert(sha256, Stored { has_base: !base.is_empty(), used_at });
    }

    let now = readings.iter().map(|reading| reading.received_at).max().unwrap_or_default();
    let mut rows = Vec::new();
    let mut reused = Vec::new();
    let mut added = vec![0; readings.len()];
    for (reading, added) in readings.iter().zip(&mut added) {
        for Packed { body, form } in reading.bodies {
            if let Some(Stored { used_at, .. }) = stored.get_mut(&body.sha256()) {
                if now.since(*used_at) >= USE_PRECISION {
                    *used_at = now;
                    reused.push((body.sha256(), now));
                }
                continue;
            }
            let can_be_base = |base: &Digest| stored.get(base).is_some_and(|base| !base.has_base);
            // The body or its base may have expired since it was packed, or the base may never have arrived.
            let (base, packed) = form
                .clone()
                .filter(|(base, _)| base.as_ref().is_none_or(can_be_base))
                .unwrap_or_else(|| (None, packing::pack(&body.bytes())));
            stored.insert(body.sha256(), Stored { has_base: base.is_some(), used_at: now });
            *added += packed.len();
            let base = base.map_or(Vec::new(), |base| base.0.into());
            rows.push((body.sha256(), base, reading.target_id, reading.leaf, now, packed));
        }
    }
    let insert = "INSERT INTO bodies (sha256, base, target_id, leaf, used_at, packed) VALUES {rows}";
    sql_rows(insert, rows).execute(&mut *tx).await?;
    let mark = "WITH used (body, at) AS (VALUES {rows})
                UPDATE bodies SET used_at = used.at FROM used WHERE sha256 = used.body";
    sql_rows(mark, reused).execute(tx).await?;
    Ok(added)
}

impl Bodies {
    pub(super) fn new(db: Arc<Database>) -> Self {
        Self { db, packer: Packer::default() }
    }

    /// None if it was never attached, or has expired.
    pub async fn get(&self, sha256: Digest) -> Result<Option<Body>> {
        StoredBody::load((&self.db.readers).into(), sha256).await?.as_ref().map(StoredBody::open).transpose()
    }

    /// Loads what a page's new bodies can be packed against, unless that is in memory or they are all stored.
    pub async fn load_bases(&self, target_id: i64, bodies: &[Digest]) -> Result<()> {
        let Packer { bases, stored } = &self.packer;
        if bases.contains_key(&target_id) || bodies.iter().all(|body| stored.contains_key(body)) {
            return Ok(());
        }
        let select = "SELECT packed FROM bodies WHERE base = $1 AND target_id = $2 ORDER BY leaf DESC LIMIT $3";
        let select = sql(select, (Vec::new(), target_id, BASES_PER_TARGET as i64));
        let packed: Vec<Vec<u8>> = select.all(&self.db.readers).await?;
        let load = |packed: Vec<u8>| {
            Some(Base { body: Body::new(packing::unpack(&packed).ok()?), packed_bytes: packed.len() })
        };
        bases.insert(target_id, Arc::new(packed.into_iter().filter_map(load).collect()));
        Ok(())
    }

    /// Those of a page's bases that are in memory. Drop them soon, since only the cache counts their memory.
    pub fn bases(&self, target_id: i64) -> Vec<Body> {
        self.packer.bases.get(&target_id).unwrap_or_default().iter().map(|base| base.body.clone()).collect()
    }

    pub(super) fn pack(&self, target_id: i64, body: &Body) -> Packed {
        self.packer.pack(target_id, body)
    }

    /// After a commit, so that these bodies are not packed again.
    pub(super) fn note_stored(&self, bodies: &[Packed]) {
        for packed in bodies {
            self.packer.stored.insert(packed.body.sha256(), ());
        }
    }

    /// Deletes the bodies that no reading has used since `cutoff`, but for those of latest readings and bases in use.
    /// Gives how many it deleted.
    pub async fn expire(&self, cutoff: Timestamp) -> Result<u64> {
        let kept = self.of_latest_readings_before(cutoff).await?;
        let mut deleted = 0;
        let mut after = Vec::new();
        loop {
            let select = "SELECT sha256 FROM bodies WHERE sha256 > $1 AND used_at < $2 ORDER BY sha256 LIMIT $3";
            let old: Vec<Digest> =
                sql(select, (after, cutoff - USE_PRECISION, EXPIRY_BATCH)).all(&self.db.readers).await?;
            let Some(last) = old.last() else { return Ok(deleted) };
            after = last.0.into();
            let mut tx = self.db.begin().await?;
            // Asked again under the lock: a reading may just have used the body, or packed another against it.
            let delete = "DELETE FROM bodies WHERE sha256 = $1 AND used_at < $2
                          AND NOT EXISTS (SELECT 1 FROM bodies WHERE base = $1)";
            for sha256 in old {
                if !kept.contains(&sha256) {
                    deleted += sql(delete, (sha256, cutoff - USE_PRECISION)).execute(&mut tx).await?;
                }
            }
            let note = "UPDATE settings SET bodies_expired_before = $1 WHERE bodies_expired_before < $1";
            sql(note, (cutoff,)).execute(&mut tx).await?;
            tx.commit().await?;
            self.packer.bases.clear();
        }
    }

    async fn of_latest_readings_before(&self, cutoff: Timestamp) -> Result<HashSet<Digest>> {
        let select = "SELECT reading FROM latest JOIN readings ON readings.leaf = latest.leaf WHERE latest.at < $1";
        let mut bodies = HashSet::new();
        let take = |Json(reading): Json<Reading>| bodies.extend(reading.bodies);
        sql(select, (cutoff,)).for_each(&self.db.readers, take).await?;
        Ok(bodies)
    }
}
