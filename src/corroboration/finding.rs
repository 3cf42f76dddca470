//! A site's state in one word and one sentence.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Access, AccessState, Listed, Row, Table, Verdict, cause::Cause, is_credible};
use crate::{fields::Field, text};

/// In order of trouble, worst first. The first three are alarms, and need credible witnesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Blocked,
    Unreachable,
    DiffersByNetwork,
    Reported,
    Inconclusive,
    Stale,
    Differs,
    Unread,
    Unconfirmed,
    Agrees,
}

impl State {
    pub const ALL: [Self; 10] = [
        Self::Blocked,
        Self::Unreachable,
        Self::DiffersByNetwork,
        Self::Reported,
        Self::Inconclusive,
        Self::Stale,
        Self::Differs,
        Self::Unread,
        Self::Unconfirmed,
        Self::Agrees,
    ];

    pub fn is_alarm(self) -> bool {
        self <= Self::DiffersByNetwork
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Blocked => "blocked",
            Self::Unreachable => "unreachable",
            Self::DiffersByNetwork => "differs by network",
            Self::Reported => "unconfirmed report",
            Self::Inconclusive => "inconclusive",
            Self::Stale => "stale",
            Self::Differs => "differs",
            Self::Unread => "not read yet",
            Self::Unconfirmed => "one reading",
            Self::Agrees => "agrees",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub state: State,
    pub sentence: String,
    pub confirmed: Alarms,
}

/// What rests on more than one stranger's word, and so may fail a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alarms {
    pub blocked: bool,
    pub network: bool,
    pub differs: bool,
}

impl Default for Finding {
    fn default() -> Self {
        Self { state: State::Unread, sentence: "Nobody has read this page yet.".into(), confirmed: Alarms::default() }
    }
}

/// "status and blocker for browser and gptbot".
pub(super) fn describe_cells<'r>(cells: impl IntoIterator<Item = (&'r str, Field)>) -> String {
    let (mut identities, mut fields): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
    identities.dedup();
    fields.sort();
    fields.dedup();
    format!("{} for {}", text::list(fields.iter().map(|field| field.label())), text::list(identities))
}

impl<'a> Table<'a> {
    /// The readings that show the site to be down for everyone, if they can be believed.
    pub(super) fn outage(&self) -> Option<Vec<&'a Listed>> {
        let (down, up): (Vec<_>, Vec<_>) = self
            .counted()
            .filter(|listed| !listed.reading.is_blank())
            .partition(|listed| listed.reading.found_site_down());
        let reached_elsewhere = |row: &Row| row.field == Field::Status && row.is_confirmed_by_network();
        let everywhere = match self.primary() {
            // The others' readings may be from before the outage.
            Some(primary) => primary.reading.found_site_down() && !self.rows.iter().any(reached_elsewhere),
            None => !is_credible(&up),
        };
        (everywhere && is_credible(&down)).then_some(down)
    }

    pub fn finding(&self, access: &[Access]) -> Finding {
        let blocked = |confirmed| access.iter().filter(move |a| a.state.is_blocked() && a.confirmed == confirmed);
        let by_network = |confirmed| {
            self.differences()
                .filter(move |row| row.cause == Some(Cause::Network) && row.is_confirmed_by_network() == confirmed)
        };
        let cells =
            |rows: &mut dyn Iterator<Item = &Row<'a>>| describe_cells(rows.map(|row| (row.identity, row.field)));
        let names = |confirmed| text::list(blocked(confirmed).map(|access| &access.identity));
        let failing = access.iter().filter(|access| access.state == AccessState::Inconclusive);
        let readings = self.counted().filter(|listed| !listed.reading.is_blank()).count();

        let (state, sentence) = if self.listed.is_empty() {
            return Finding::default();
        } else if readings == 0 {
            (
                State::Stale,
                "No reading of this page counts any more: each is stale, revoked or made with other profiles.".into(),
            )
        } else if self.outage().is_some() {
            (State::Unreachable, "The site cannot be reached, or answers only with server errors.".into())
        } else if blocked(true).next().is_some() {
            let everywhere = blocked(true).all(|access| access.state == AccessState::BlockedEverywhere);
            let place = if everywhere { "every network that read it" } else { "some networks" };
            (
                State::Blocked,
                format!(
                    "Requests claiming to be {} are blocked on {place}, where a browser gets the page.",
                    names(true)
                ),
            )
        } else if by_network(true).next().is_some() {
            (
                State::DiffersByNetwork,
                format!("The page depends on the network or client: {}.", cells(&mut by_network(true))),
            )
        } else if blocked(false).next().is_some() {
            (
                State::Reported,
                format!(
                    "A block on requests claiming to be {} is reported, but no second network confirms it.",
                    names(false)
                ),
            )
        } else if by_network(false).next().is_some() {
            let cells = cells(&mut by_network(false));
            (
                State::Reported,
                format!("A difference by network or client is reported, but no second network confirms it: {cells}."),
            )
        } else if !access.iter().any(|access| access.state == AccessState::Open) {
            (
                State::Inconclusive,
                "No request got the page, not even a browser's, so nothing can be said about crawlers.".into(),
            )
        } else if failing.clone().next().is_some() {
            let names = text::list(failing.map(|access| &access.identity));
            (
                State::Inconclusive,
                format!(
                    "Requests claiming to be {names} fail or meet an error wherever they were made, while others get \
                     the page."
                ),
            )
        } else if self.differences().next().is_some() {
            let innocent = self.differences().all(|row| matches!(row.cause, Some(Cause::Volatile | Cause::Changed)));
            let why = if innocent { "because the page itself changes" } else { "and the cause is not known yet" };
            (State::Differs, format!("Readings differ in {}, {why}.", cells(&mut self.differences())))
        } else if !self.rows.iter().any(|row| row.verdict == Verdict::Agree) {
            (State::Unconfirmed, "One reading found no block, and there is no other to compare it with yet.".into())
        } else {
            (State::Agrees, format!("All {readings} readings agree, and no identity is blocked."))
        };
        let confirmed = Alarms {
            blocked: blocked(true).next().is_some(),
            network: by_network(true).next().is_some(),
            differs: self.differences().any(Row::is_confirmed),
        };
        Finding { state, sentence, confirmed }
    }
}
