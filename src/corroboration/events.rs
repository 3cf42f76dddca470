//! Turns a site's readings into events: one for each happening, and none because a reading merely went stale.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    CLAIM_ONLY, Exclusion, Listed, Table, Verdict, access::Outcome, cause::Cause, finding::describe_cells, is_credible,
};
use crate::{
    fields::Field,
    protocol::{Robots, Status},
    text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Blocked,
    Unblocked,
    RobotsChanged,
    NetworkDifference,
    NetworkDifferenceEnded,
    Unreachable,
    Reachable,
    CoverageLost,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub kind: EventKind,
    pub identities: Vec<String>,
    pub sentence: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Trouble {
    Blocked(String),
    Network(String, Field),
    Unreachable,
}

/// What has been announced about a site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// Each with the observers that it rests on.
    troubles: Vec<(Trouble, Vec<String>)>,
    robots: BTreeMap<String, Robots>,
    /// Whether there were two readings to compare.
    covered: bool,
}

/// What a witness says now of a trouble that is no longer confirmed.
#[derive(PartialEq)]
enum Testimony {
    Over,
    NotOver,
    Silent,
}

impl Table<'_> {
    fn troubles(&self) -> BTreeMap<Trouble, Vec<String>> {
        // A stranger who joins in must not be able to keep an alarm from ending.
        let witnesses = |all: Vec<&Listed>| {
            let believed = all.iter().any(|listed| listed.is_believed_alone());
            all.iter().filter(|l| !believed || l.is_believed_alone()).map(|l| l.id().to_owned()).collect()
        };
        let mut troubles = BTreeMap::from_iter(self.outage().map(|down| (Trouble::Unreachable, witnesses(down))));
        for identity in self.identities() {
            let blocked = self.blocked(identity);
            if is_credible(&blocked) {
                troubles.insert(Trouble::Blocked(identity.into()), witnesses(blocked));
            }
        }
        for row in self.differences().filter(|row| row.cause == Some(Cause::Network) && row.is_confirmed()) {
            // A block makes fields differ too, and is the same happening.
            if !troubles.contains_key(&Trouble::Blocked(row.identity.into())) {
                let apart = row.apart.iter().map(|cell| cell.listed).collect();
                troubles.insert(Trouble::Network(row.identity.into(), row.field), witnesses(apart));
            }
        }
        troubles
    }

    fn testimony(&self, trouble: &Trouble, witness: &Listed) -> Testimony {
        let over = match trouble {
            _ if !witness.counts() => return Testimony::Silent,
            Trouble::Blocked(identity) => witness.reading.outcome(identity) == Outcome::Open,
            Trouble::Unreachable => !witness.reading.found_site_down(),
            Trouble::Network(identity, field) => self.row(identity, *field).is_some_and(|row| {
                let own = witness.reading.cell(identity, *field);
                let back_in_line =
                    self.primary().is_some() && row.verdict != Verdict::Unconfirmed && own == row.reference();
                back_in_line || row.cause == Some(Cause::Volatile)
            }),
        };
        if over { Testimony::Over } else { Testimony::NotOver }
    }
}

impl Memory {
    /// Takes in the site as it stands, and gives what there is to announce.
    pub fn update(&mut self, table: &Table) -> Vec<Event> {
        let mut current = table.troubles();
        let known = |trouble: &&Trouble| self.troubles.iter().any(|(known, _)| known == *trouble);
        let started: Vec<Trouble> = current.keys().filter(|trouble| !known(trouble)).cloned().collect();
        let mut ended = Vec::new();
        for (trouble, witnesses) in std::mem::take(&mut self.troubles) {
            if current.contains_key(&trouble) {
                continue;
            }
            let standing =
                table.listed.iter().filter(|l| l.status != Status::Revoked && witnesses.iter().any(|id| id == l.id()));
            let testimonies: Vec<_> = standing.map(|witness| table.testimony(&trouble, witness)).collect();
            let all = |testimony| !testimonies.is_empty() && testimonies.iter().all(|given| *given == testimony);
            if all(Testimony::Over) {
                ended.push(trouble);
            } else if all(Testimony::Silent) || testimonies.contains(&Testimony::NotOver) {
                current.insert(trouble, witnesses);
            }
        }
        let mut events = [Self::announce(&started, true), Self::announce(&ended, false)].concat();
        self.troubles = current.into_iter().collect();
        events.extend(self.robots_change(table));
        events.extend(self.coverage_loss(table));
        events
    }

    fn announce(troubles: &[Trouble], started: bool) -> Vec<Event> {
        let (mut blocked, mut cells, mut events) = (Vec::new(), Vec::new(), Vec::new());
        let mut add = |kinds: [EventKind; 2], sentences: [String; 2], identities| {
            let pick = usize::from(!started);
            events.push(Event { kind: kinds[pick], identities, sentence: sentences[pick].clone() });
        };
        for trouble in troubles {
            match trouble {
                Trouble::Blocked(identity) => blocked.push(identity.clone()),
                Trouble::Network(identity, field) => cells.push((&**identity, *field)),
                Trouble::Unreachable => add(
                    [EventKind::Unreachable, EventKind::Reachable],
                    ["The site cannot be reached.".into(), "The site can be reached again.".into()],
                    Vec::new(),
                ),
            }
        }
        if !blocked.is_empty() {
            let requests = format!("Requests claiming to be {}", text::list(&blocked));
            let sentences =
                [format!("{requests} are blocked. {CLAIM_ONLY}"), format!("{requests} get the page again.")];
            add([EventKind::Blocked, EventKind::Unblocked], sentences, blocked);
        }
        if !cells.is_empty() {
            let mut identities: Vec<String> = cells.iter().map(|&(identity, _)| identity.into()).collect();
            identities.dedup();
            let cells = describe_cells(cells);
            let sentences =
                ["now", "no longer"].map(|when| format!("The page {when} depends on the network or client: {cells}."));
            add([EventKind::NetworkDifference, EventKind::NetworkDifferenceEnded], sentences, identities);
        }
        events
    }

    fn robots_change(&mut self, table: &Table) -> Option<Event> {
        let mut changed = Vec::new();
        for (identity, &answer) in &table.primary()?.reading.robots {
            if self.robots.insert(identity.clone(), answer).is_some_and(|before| before != answer) {
                changed.push((identity, answer));
            }
        }
        let clause = |(answer, verb)| {
            let names: Vec<_> = changed.iter().filter(|change| change.1 == answer).map(|change| change.0).collect();
            (!names.is_empty()).then(|| format!("{verb} {}", text::list(names)))
        };
        let clauses: Vec<_> =
            [(Robots::Disallowed, "disallows"), (Robots::Allowed, "allows")].into_iter().filter_map(clause).collect();
        (!changed.is_empty()).then(|| Event {
            kind: EventKind::RobotsChanged,
            identities: changed.iter().map(|change| change.0.clone()).collect(),
            sentence: format!("robots.txt now {}.", clauses.join(", and ")),
        })
    }

    fn coverage_loss(&mut self, table: &Table) -> Option<Event> {
        let counted: Vec<_> = table.counted().collect();
        // A reading with other profiles takes effect at once, so a stranger could lose the coverage at will.
        let walked_out = table.listed.iter().filter(|listed| listed.excluded == Some(Exclusion::OtherProfiles)).count();
        let lost = self.covered && counted.len() + walked_out < 2;
        self.covered = !lost && (self.covered || counted.len() >= 2 && is_credible(&counted));
        lost.then(|| Event {
            kind: EventKind::CoverageLost,
            identities: Vec::new(),
            sentence: format!(
                "Nothing is being compared any more: the page has {} left.",
                text::count(counted.len(), "counted reading")
            ),
        })
    }
}
