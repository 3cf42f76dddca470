//! Reading readings back. One never changes, so it is cached by its leaf.

use std::{collections::HashMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Error, Result, Store, packing, sql::Json};
use crate::{
    canonical::{Canonical, to_json},
    crypto::Digest,
    protocol::{Reading, github::Token},
};

pub(super) struct Cache(pub quick_cache::sync::Cache<i64, Arc<Reading>>);

impl Default for Cache {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(4096))
    }
}

/// What shows that an observer made a reading.
#[derive(Serialize, Deserialize)]
pub struct Proof {
    pub envelope: Canonical,
    pub sig: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
}

impl Proof {
    pub(super) fn pack(&self) -> Vec<u8> {
        packing::pack(&to_json(self))
    }

    pub(super) fn unpack(packed: &[u8]) -> Result<Self> {
        serde_json::from_slice(&packing::unpack(packed, &[])?)
            .map_err(|error| Error::Damaged(format!("it is not an envelope: {error}")))
    }
}

/// A reading with its place in the log.
#[derive(Clone)]
pub struct Logged {
    pub leaf: i64,
    /// The leaf of the one that it replaced as its observer's latest.
    pub previous: Option<i64>,
    pub reading: Arc<Reading>,
}

impl Store {
    /// The readings at these leaves, in the same order.
    pub async fn readings(&self, leaves: &[i64]) -> Result<Vec<Arc<Reading>>> {
        let cached: Vec<_> = leaves.iter().map(|leaf| self.readings.0.get(leaf)).collect();
        let missing: Vec<(i64,)> =
            leaves.iter().zip(&cached).filter(|pair| pair.1.is_none()).map(|pair| (*pair.0,)).collect();
        let mut loaded = HashMap::new();
        if !missing.is_empty() {
            let query = self.dialect.many("SELECT leaf, reading FROM readings WHERE leaf IN {list}", missing);
            for (leaf, Json(reading)) in
                query.fetch::<(i64, Json<Arc<Reading>>)>(&mut *self.readers.acquire().await?).await?
            {
                self.readings.0.insert(leaf, reading.clone());
                loaded.insert(leaf, reading);
            }
        }
        let found = |(leaf, cached): (&i64, Option<_>)| {
            cached
                .or_else(|| loaded.get(leaf).cloned())
                .ok_or_else(|| Error::Damaged(format!("the reading at leaf {leaf} is missing")))
        };
        leaves.iter().zip(cached).map(found).collect()
    }

    pub async fn leaf_of(&self, sha256: Digest) -> Result<Option<i64>> {
        Ok(sqlx::query_scalar("SELECT leaf FROM readings WHERE sha256 = $1")
            .bind(sha256)
            .fetch_optional(&self.readers)
            .await?)
    }

    pub async fn proofs(&self, leaves: &[i64]) -> Result<Vec<Proof>> {
        let query = self
            .dialect
            .many("SELECT leaf, proof FROM readings WHERE leaf IN {list}", leaves.iter().map(|&leaf| (leaf,)));
        let packed: HashMap<i64, Vec<u8>> =
            query.fetch(&mut *self.readers.acquire().await?).await?.into_iter().collect();
        leaves.iter().map(|leaf| Proof::unpack(packed.get(leaf).map_or(&[], |packed| packed))).collect()
    }

    /// A target's latest readings, as far as they were logged at `from_leaf` or later.
    pub async fn latest(&self, target_id: i64, from_leaf: i64) -> Result<Vec<Logged>> {
        let select = sqlx::query_as("SELECT leaf, previous FROM latest WHERE target_id = $1 AND leaf >= $2");
        self.logged(select.bind(target_id).bind(from_leaf).fetch_all(&self.readers).await?).await
    }

    async fn logged(&self, rows: Vec<(i64, i64)>) -> Result<Vec<Logged>> {
        let readings = self.readings(&rows.iter().map(|row| row.0).collect::<Vec<_>>()).await?;
        let logged =
            |((leaf, previous), reading)| Logged { leaf, previous: Some(previous).filter(|&leaf| leaf >= 0), reading };
        Ok(rows.into_iter().zip(readings).map(logged).collect())
    }

    /// The last primary scans of a target up to `last_leaf`, oldest first.
    pub async fn recent_scans(&self, target_id: i64, last_leaf: i64, count: usize) -> Result<Vec<Arc<Reading>>> {
        let select = "SELECT leaf FROM readings WHERE target_id = $1 AND leaf <= $2 AND observer_id = 'hub:primary'
                      ORDER BY leaf DESC LIMIT $3";
        let select = sqlx::query_scalar(select).bind(target_id).bind(last_leaf).bind(count as i64);
        let mut leaves: Vec<i64> = select.fetch_all(&self.readers).await?;
        leaves.reverse();
        self.readings(&leaves).await
    }

    /// A target's readings before a leaf, newest first.
    pub async fn history(&self, target_id: i64, before: i64, count: usize) -> Result<Vec<Logged>> {
        let select = sqlx::query_as(
            "SELECT leaf, previous FROM readings WHERE target_id = $1 AND leaf < $2 ORDER BY leaf DESC LIMIT $3",
        );
        self.logged(select.bind(target_id).bind(before).bind(count as i64).fetch_all(&self.readers).await?).await
    }

    /// An observer's latest reading of each of the targets that it read last.
    pub async fn recent_readings_by(&self, observer_id: &str, count: usize) -> Result<Vec<Arc<Reading>>> {
        let select =
            sqlx::query_scalar("SELECT leaf FROM latest WHERE observer_id = $1 ORDER BY version DESC LIMIT $2");
        let mut leaves: Vec<i64> = select.bind(observer_id).bind(count as i64).fetch_all(&self.readers).await?;
        leaves.sort_unstable_by(|a, b| b.cmp(a));
        self.readings(&leaves).await
    }
}
