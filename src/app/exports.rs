//! All readings, in the order of the log and a piece at a time, so that memory is constant and no write is held up.

use std::{io, ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Actor, Operator, sites::Sites};
use crate::{
    base::timestamp::Timestamp,
    rules::{
        export::{Row, warc::Exchange},
        protocol::{Code, Envelope, Mask, Reading, Refusal},
    },
    store::{Scratch, Store},
};

const READINGS_AT_ONCE: usize = 250;
/// One query looks at no more leaves than this, and one piece at no more than ten times as many.
const LEAVES_AT_ONCE: i64 = 20_000;

/// Hands all the data out.
#[derive(Clone)]
pub struct Exports {
    store: Arc<Store>,
    sites: Sites,
}

/// Which readings to export. Whoever holds one may see them all.
pub struct Selection {
    during: Range<Timestamp>,
    /// None for all sites.
    sites: Option<Vec<String>>,
}

/// One piece of an export.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Rows {
    ok: bool,
    /// Oldest first. A reading's rows are never split, and a piece may be empty before the end.
    pub rows: Vec<Row>,
    /// Pass it as `after` for more. Null at the end of the log.
    pub next: Option<i64>,
    /// How many leaves the log has.
    pub log_size: i64,
}

/// An archive that is being written, which remembers the bodies that it has.
pub struct Archive {
    exports: Exports,
    originals: Scratch,
    /// How many fetches were left out because their bodies have expired.
    pub expired: u64,
}

/// Some readings with their leaves.
struct Stretch {
    readings: Vec<(i64, Reading)>,
    next: Option<i64>,
    log_size: i64,
}

impl Exports {
    pub(super) fn new(store: Arc<Store>, sites: Sites) -> Self {
        Self { store, sites }
    }

    /// The readings of some time on a site, on a group's sites, or else on all that the actor may see.
    pub async fn select(
        &self,
        actor: Actor,
        during: Range<Timestamp>,
        site: Option<&str>,
        group: Option<&str>,
    ) -> Result<Selection, Refusal> {
        let site = match site {
            Some(typed) => Some(self.sites.find(actor, Some(typed), None).await?.site().to_owned()),
            None => None,
        };
        let current = self.store.db.current().await?;
        let catalog = current.catalog();
        let members = actor
            .group_to_list(&catalog, group)?
            .map(|id| catalog.settings.sites_of(id).map(String::from).collect::<Vec<_>>());
        let sites = match (site, members) {
            (Some(site), Some(members)) if !members.contains(&site) => {
                return Err(Code::NotFound.because(format!("{site} is not in that group.")));
            }
            (Some(site), _) => Some(vec![site]),
            (None, members) => members,
        };
        Ok(Selection { during, sites })
    }

    /// The rows of the readings after the leaf `after`: at least `wanted`, unless the log ends or few readings are selected.
    pub async fn rows(&self, selection: &Selection, after: Option<i64>, wanted: usize) -> Result<Rows, Refusal> {
        let mut piece = Rows { ok: true, rows: Vec::new(), next: after, log_size: 0 };
        loop {
            let Stretch { readings, next, log_size } = self.stretch(selection, piece.next).await?;
            piece.next = next;
            piece.log_size = log_size;
            let current = self.store.db.current().await?;
            for (leaf, reading) in &readings {
                let first = piece.rows.len();
                let (status, _) = current.catalog().standing(&reading.observer_id);
                piece.rows.extend(Row::all_of(*leaf, reading, status));
                self.add_errors(*leaf, &mut piece.rows[first..]).await?;
                if piece.rows.len() >= wanted {
                    return Ok(Rows { next: Some(*leaf).filter(|leaf| leaf + 1 < log_size), ..piece });
                }
            }
            if next.is_none_or(|next| next.saturating_sub(after.unwrap_or(0)) >= 10 * LEAVES_AT_ONCE) {
                return Ok(piece);
            }
        }
    }

    /// Bodies are private.
    pub async fn archive(&self, _: Operator) -> Result<Archive, Refusal> {
        Ok(Archive { exports: self.clone(), originals: self.store.db.scratch().await?, expired: 0 })
    }

    async fn stretch(&self, Selection { during, sites }: &Selection, after: Option<i64>) -> Result<Stretch, Refusal> {
        let log_size = self.store.db.current().await?.head.size;
        if let Some(leaf) = after.filter(|&leaf| leaf >= log_size) {
            return Err(Code::NotFound
                .because(format!("There is no leaf {leaf} in this log of {log_size}. Was the hub restored?")));
        }
        let start = after.map_or(0, |leaf| leaf + 1).max(0);
        let end = log_size.min(start + LEAVES_AT_ONCE);
        let readings = self.store.readings.stretch(start..end, during, sites.as_deref(), READINGS_AT_ONCE).await?;
        let last = readings.get(READINGS_AT_ONCE - 1).map_or(end - 1, |&(leaf, _)| leaf);
        Ok(Stretch { readings, next: Some(last).filter(|last| last + 1 < log_size), log_size })
    }

    /// Some errors are only in the envelope, such as all those that release 1 stored.
    async fn add_errors(&self, leaf: i64, rows: &mut [Row]) -> Result<(), Refusal> {
        let lacks_one = |row: &Row| row.status.is_none() && row.error.is_none();
        if rows.iter().any(lacks_one) {
            let envelope = Envelope::parse(&self.store.readings.envelopes(&[leaf]).await?[0].envelope)?;
            for row in rows.iter_mut().filter(|row| lacks_one(row)) {
                let fetch = envelope.fetches.iter().find(|fetch| fetch.identity == row.identity);
                row.error = fetch.and_then(|fetch| Some(Mask::default().text(fetch.error()?)));
            }
        }
        Ok(())
    }
}

impl Archive {
    /// Hands over the records of some readings after the leaf `after`. Gives the next `after`, and the size of the log.
    pub async fn add(
        &mut self,
        selection: &Selection,
        after: Option<i64>,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> anyhow::Result<(Option<i64>, i64)> {
        let store = &self.exports.store;
        let Stretch { readings, next, log_size } = self.exports.stretch(selection, after).await?;
        for (leaf, reading) in readings.iter().filter(|(_, reading)| !reading.bodies.is_empty()) {
            let envelope = Envelope::parse(&store.readings.envelopes(&[*leaf]).await?[0].envelope)?;
            for exchange in envelope.fetches.iter().filter_map(|fetch| Exchange::of(reading, fetch)) {
                if let Some(original) = self.originals.get(exchange.sha256).await? {
                    write(&exchange.revisit(&original))?;
                } else if let Some(body) = store.bodies.get(exchange.sha256).await? {
                    write(&exchange.response(&body.bytes()))?;
                    self.originals.put(exchange.sha256, &exchange.capture).await?;
                } else {
                    self.expired += 1;
                }
            }
        }
        Ok((next, log_size))
    }
}
