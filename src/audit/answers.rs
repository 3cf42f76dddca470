//! Holds a hub's corroboration answers against its log, so that a hidden or outdated reading shows.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::{
    Fault,
    remote::{Remote, fetch},
};
use crate::{
    canonical::Canonical,
    corroboration::{Exclusion, Verdict, default_window},
    crypto::Digest,
    evidence::{self, TrustedKey},
    fields::{Field, Value},
    net::HubClient,
    protocol::{Observer, Status},
    timestamp::{Timestamp, millis},
};

const ANSWERS_AT_ONCE: usize = 4;
/// A hub could make readings look stale by dating its answer ahead.
const MAX_SKEW: Duration = Duration::from_secs(30 * 60);

#[derive(Deserialize)]
struct Answer {
    profile_sha256: Digest,
    window_ms: i64,
    observers: Observers,
    by_field: Vec<Row>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Observers {
    observations: Vec<Listing>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Listing {
    observer_id: String,
    sha256: Digest,
    status: Status,
    trusted: bool,
    excluded: Option<Exclusion>,
}

#[derive(PartialEq, Deserialize)]
struct Row {
    identity: String,
    field: Field,
    verdict: Verdict,
    values: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Evidence {
    generated_at: Timestamp,
    corroboration: Canonical,
}

/// What an answer said, without its cells.
struct Claim {
    url: String,
    settings: (Digest, i64),
    listings: Vec<Listing>,
}

impl Answer {
    fn into_claim(self, url: &str) -> Claim {
        Claim {
            url: url.into(),
            settings: (self.profile_sha256, self.window_ms),
            listings: self.observers.observations,
        }
    }
}

fn standing(observer: Option<&Observer>) -> (Status, bool) {
    observer.map_or((Status::Active, false), |observer| (observer.status, observer.trusted))
}

impl Remote {
    async fn answer(&self, route: &str, query: &[(&str, &str)]) -> anyhow::Result<bytes::Bytes> {
        fetch(self.hub(), route, query).await.map_err(|error| match error.is_passing() {
            true => error.into(),
            false => {
                Fault(format!("{}: it has logged readings, but {route} does not answer for it: {error}", query[0].1))
                    .into()
            }
        })
    }

    /// All pages of the plain answer, as one.
    async fn corroboration(&self, url: &str) -> anyhow::Result<Answer> {
        let mut whole: Answer = HubClient::parse(&self.answer("/api/corroboration", &[("url", url)]).await?)?;
        while let Some(after) =
            whole.next.take().filter(|_| whole.observers.observations.len() <= 2 * self.replay.observers.len())
        {
            let page: Answer =
                HubClient::parse(&self.answer("/api/corroboration", &[("url", url), ("after", &after)]).await?)?;
            whole.next = page.next.filter(|_| !page.observers.observations.is_empty());
            whole.observers.observations.extend(page.observers.observations);
            whole.by_field.iter_mut().zip(page.by_field).for_each(|(row, more)| row.values.extend(more.values));
        }
        whole.observers.observations.sort_by(|a, b| {
            crate::corroboration::Listed::order(&a.observer_id)
                .cmp(&crate::corroboration::Listed::order(&b.observer_id))
        });
        Ok(whole)
    }

    /// The plain answer and the signed one, if each holds by itself and they do not contradict each other.
    async fn claims(&self, url: &str) -> anyhow::Result<Vec<Claim>> {
        let (mut plain, file) = (self.corroboration(url).await?, self.answer("/api/evidence", &[("url", url)]).await?);
        let (trusted, signed) = (TrustedKey::Log(self.key.clone()), HubClient::parse::<Evidence>(&file)?);
        let faults = tokio::task::spawn_blocking(move || {
            evidence::verify(&file, Some(&trusted)).map_or_else(|cause| vec![cause], |report| report.faults)
        })
        .await?;
        ensure!(faults.is_empty(), Fault(format!("{url}: {}", faults.join("; "))));
        ensure!(
            signed.generated_at.distance(self.clock.now()) <= MAX_SKEW,
            Fault(format!("{url}: the evidence is dated {}, which is not now", signed.generated_at))
        );
        let signed: Answer = HubClient::parse(signed.corroboration.text().as_bytes())?;
        // A reading that arrived between the requests, or between two pages, changes the answer for a good reason.
        if plain.observers.observations != signed.observers.observations {
            plain = self.corroboration(url).await?;
        }
        let same_readings = plain.observers.observations.iter().map(|listing| listing.sha256).eq(signed
            .observers
            .observations
            .iter()
            .map(|listing| listing.sha256));
        if same_readings
            && (&plain.by_field, &plain.observers.observations) != (&signed.by_field, &signed.observers.observations)
        {
            let row = plain.by_field.iter().zip(&signed.by_field).find(|(plain, signed)| plain != signed);
            let place = row.map_or("which readings count".into(), |(_, row)| {
                format!("the {} for {}", row.field.name(), row.identity)
            });
            bail!(Fault(format!("{url}: the corroboration answer and the signed evidence disagree on {place}")));
        }
        Ok(vec![plain.into_claim(url), signed.into_claim(url)])
    }

    fn settings(&self) -> Option<(Digest, i64)> {
        self.replay
            .settings
            .map(|(profile, interval)| (profile, millis(default_window(Duration::from_millis(interval as u64)))))
    }

    /// What the log, as it was before the answers were fetched, does not bear out.
    fn unexplained(&self, mut claim: Claim) -> Result<(Claim, bool), Fault> {
        let latest = &self.latest[&claim.url];
        let listed: std::collections::HashSet<&String> =
            claim.listings.iter().map(|listing| &listing.observer_id).collect();
        if let Some((id, position)) = latest.iter().filter(|(id, _)| !listed.contains(id)).min_by_key(|(id, _)| *id) {
            return Err(Fault(format!(
                "{}: the answer leaves out the reading {} of {id}, at leaf {}",
                claim.url, position.sha256, position.order.1
            )));
        }
        claim.listings.retain(|Listing { observer_id, sha256, status, trusted, .. }| {
            latest.get(observer_id).map(|position| position.sha256) != Some(*sha256)
                || standing(self.replay.observer(observer_id)) != (*status, *trusted)
        });
        let same_settings = self.settings() == Some(claim.settings);
        Ok((claim, same_settings))
    }

    /// Gives how many targets' answers were checked.
    pub(super) async fn check_answers(&mut self) -> anyhow::Result<u64> {
        let check = async |url: &String| {
            let claims = self
                .claims(url)
                .await?
                .into_iter()
                .map(|claim| self.unexplained(claim))
                .collect::<Result<Vec<_>, _>>()?;
            anyhow::Ok(
                claims
                    .into_iter()
                    .filter(|(claim, same_settings)| !same_settings || !claim.listings.is_empty())
                    .collect::<Vec<_>>(),
            )
        };
        let open = stream::iter(self.latest.keys().map(check).collect::<Vec<_>>())
            .buffer_unordered(ANSWERS_AT_ONCE)
            .try_concat()
            .await?;
        // What was logged in the meantime may explain the rest.
        let before: BTreeMap<String, _> = self
            .replay
            .observers
            .values()
            .map(|observer| (observer.observer_id.clone(), standing(Some(observer))))
            .collect();
        self.since_answers = Some(Default::default());
        self.follow_log(&|_, _| ()).await?;
        for (Claim { url, settings, listings }, same_settings) in open {
            ensure!(
                same_settings || self.settings() == Some(settings),
                Fault(format!("{url}: the answer uses another profile or window than the log names"))
            );
            for Listing { observer_id: id, sha256, status, trusted, .. } in listings {
                let known = self.latest[&url].get(&id);
                let newer = self.since_answers.as_ref().and_then(|since| since.get(&(url.clone(), id.clone(), sha256)));
                if known.is_none_or(|known| known.sha256 != sha256)
                    && newer.is_none_or(|newer| known.is_some_and(|known| known.order > newer.order))
                {
                    let latest = known.map_or("none".into(), |known| known.sha256.to_string());
                    bail!(Fault(format!(
                        "{url}: the answer shows the reading {sha256} for {id}, whose latest in the log is {latest}"
                    )));
                }
                let was_ever = before.get(&id) == Some(&(status, trusted))
                    || standing(self.replay.observer(&id)) == (status, trusted);
                ensure!(was_ever, Fault(format!("{url}: the answer gives {id} another standing than the log does")));
            }
        }
        Ok(self.latest.len() as u64)
    }
}
