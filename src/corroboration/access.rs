//! Who gets in. When every network is refused as GPTBot all fields agree, and that must not look healthy.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Listed, Table, is_credible};
use crate::{
    fields::{Cells, Value, is_refusal},
    protocol::{BROWSER, Reading, Robots},
};

/// Goes wherever a block is shown.
pub const CLAIM_ONLY: &str = "These requests only claimed to be those crawlers; a site that checks a crawler's \
     addresses may let the real one in.";

/// A page with less than a fifth of the browser's words is a sliver of it.
const SLIVER: u32 = 5;
/// Below this, a few words either way would make a sliver.
const MIN_WORDS_TO_COMPARE: u32 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AccessState {
    Open,
    BlockedSomewhere,
    BlockedEverywhere,
    Inconclusive,
    Unread,
}

impl AccessState {
    pub fn is_blocked(self) -> bool {
        matches!(self, Self::BlockedSomewhere | Self::BlockedEverywhere)
    }

    pub fn label(self) -> &'static str {
        ["gets the page", "blocked somewhere", "blocked everywhere", "inconclusive", "not read"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Access {
    pub identity: String,
    pub state: AccessState,
    pub robots: Option<Robots>,
    /// Whether a block rests on more than one stranger's word.
    pub confirmed: bool,
}

/// What one reading says of one identity.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Open,
    Blocked,
    Inconclusive,
    Unread,
}

fn status(cells: &Cells) -> Option<u32> {
    cells.status.as_ref()?.number()
}

fn has_blocker(cells: &Cells) -> bool {
    matches!(cells.blocker, Some(Value::Text(_)))
}

fn got_page(cells: &Cells) -> bool {
    status(cells).is_some_and(|status| (200..300).contains(&status)) && !has_blocker(cells)
}

impl Reading {
    pub fn outcome(&self, identity: &str) -> Outcome {
        let fields = &self.fields;
        let Some(cells) = fields.get(identity).filter(|cells| cells.status.is_some()) else { return Outcome::Unread };
        let words = |cells: &Cells| cells.words.as_ref()?.number();
        let turned_away = |browser: &Cells| {
            let sliver = |(own, full): (u32, u32)| full >= MIN_WORDS_TO_COMPARE && own * SLIVER < full;
            has_blocker(cells)
                || status(cells).is_some_and(is_refusal)
                || got_page(cells) && words(cells).zip(words(browser)).is_some_and(sliver)
        };
        match fields.get(BROWSER).filter(|browser| got_page(browser)) {
            Some(browser) if turned_away(browser) => Outcome::Blocked,
            _ if got_page(cells) => Outcome::Open,
            _ => Outcome::Inconclusive,
        }
    }

    /// Its observer's own guard stopped every fetch, so it says nothing of the site.
    pub fn is_blank(&self) -> bool {
        self.fields.values().all(|cells| cells.status.is_none())
    }

    /// Whether every fetch failed or met a fault of the server's.
    pub fn found_site_down(&self) -> bool {
        let is_down =
            |cells: &Cells| status(cells).is_none_or(|status| (500..600).contains(&status)) && !has_blocker(cells);
        !self.is_blank() && self.fields.values().all(is_down)
    }
}

impl<'a> Table<'a> {
    /// The counted readings in which `identity` was blocked.
    pub fn blocked(&self, identity: &str) -> Vec<&'a Listed> {
        self.counted().filter(|listed| listed.reading.outcome(identity) == Outcome::Blocked).collect()
    }

    pub fn access(&self) -> Vec<Access> {
        let access = |identity: &str| {
            let some = |outcome| self.counted().any(|listed| listed.reading.outcome(identity) == outcome);
            let blocked = self.blocked(identity);
            let state = match (!blocked.is_empty(), some(Outcome::Open)) {
                (true, true) => AccessState::BlockedSomewhere,
                (true, false) => AccessState::BlockedEverywhere,
                (false, true) => AccessState::Open,
                (false, false) if some(Outcome::Inconclusive) => AccessState::Inconclusive,
                (false, false) => AccessState::Unread,
            };
            let robots = self.primary().and_then(|primary| primary.reading.robots.get(identity).copied());
            Access { identity: identity.into(), state, robots, confirmed: is_credible(&blocked) }
        };
        self.identities().map(access).collect()
    }
}
