//! Turns a site's readings into events: one for each happening, and none because a reading merely went stale.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CLAIM_ONLY, Listed, Table, Verdict, access::Outcome, cause::Cause, finding::describe_cells, is_credible};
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

impl Trouble {
    /// That a page depends on the network in one more field, or one fewer, is no news.
    fn is_same_happening(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Network(one, _), Self::Network(another, _)) if one == another)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Announced {
    trouble: Trouble,
    /// The observers that it rests on.
    witnesses: Vec<String>,
    /// Neither confirmed any more nor seen to end. If others confirm it later, that is news.
    dormant: bool,
}

/// How well a site is read. Strangers alone cannot raise it, so they cannot make it fall.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Coverage {
    #[default]
    None,
    Read,
    Compared,
}

/// What has been announced about a site.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    troubles: Vec<Announced>,
    robots: BTreeMap<String, Robots>,
    coverage: Coverage,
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
        for row in self.differences().filter(|row| row.is_confirmed_by_network()) {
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
            _ if !witness.counts() || witness.reading.is_blank() => return Testimony::Silent,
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
        let confirmed = table.troubles();
        let is_news = |(trouble, witnesses): &(&Trouble, &Vec<String>)| {
            let continues =
                |known: &Announced| !known.dormant || witnesses.iter().all(|id| known.witnesses.contains(id));
            !self.troubles.iter().any(|known| known.trouble.is_same_happening(trouble) && continues(known))
        };
        let started: Vec<Trouble> = confirmed.iter().filter(is_news).map(|(trouble, _)| trouble.clone()).collect();
        let mut ended = Vec::new();
        self.troubles.retain_mut(|known| {
            let standing = table
                .listed
                .iter()
                .filter(|l| l.status != Status::Revoked && known.witnesses.iter().any(|id| id == l.id()));
            let saying = |testimony| {
                standing
                    .clone()
                    .filter(|witness| table.testimony(&known.trouble, witness) == testimony)
                    .collect::<Vec<_>>()
            };
            known.dormant = !confirmed.contains_key(&known.trouble);
            let is_over =
                known.dormant && !saying(Testimony::Over).is_empty() && !is_credible(&saying(Testimony::NotOver));
            ended.extend(is_over.then(|| known.trouble.clone()));
            known.dormant && !is_over && standing.count() > 0
        });
        self.troubles.extend(confirmed.into_iter().map(|(trouble, witnesses)| Announced {
            trouble,
            witnesses,
            dormant: false,
        }));
        ended.retain(|trouble| !self.troubles.iter().any(|other| other.trouble.is_same_happening(trouble)));
        let mut events = [Self::announce(&started, true), Self::announce(&ended, false)].concat();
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
        // Readings with other profiles are kept in, or a new profile would lose every site's coverage at once.
        let present: Vec<&Listed> =
            table.listed.iter().filter(|l| l.fresh && l.status != Status::Revoked && !l.reading.is_blank()).collect();
        let observers: Vec<&Listed> = present.iter().copied().filter(|listed| !listed.reading.is_primary()).collect();
        let coverage = match is_credible(&present) {
            true if present.len() >= 2 && (self.coverage == Coverage::Compared || is_credible(&observers)) => {
                Coverage::Compared
            }
            true => Coverage::Read,
            false => Coverage::None,
        };
        let sentence = match coverage {
            Coverage::None => "The page is no longer being read by anyone whose word can raise an alarm.",
            _ => "Nothing is being compared any more: the page has one recent reading left.",
        };
        let lost = coverage < std::mem::replace(&mut self.coverage, coverage);
        lost.then(|| Event { kind: EventKind::CoverageLost, identities: Vec::new(), sentence: sentence.into() })
    }
}
