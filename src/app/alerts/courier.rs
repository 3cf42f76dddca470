//! Empties the channels' queues. Each channel has its own task and its own lease, so a dead one delays no other, and no
//! two replicas send the same event.

use std::{
    collections::{HashMap, HashSet},
    slice,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{task::JoinSet, time::timeout};

use super::{
    Alerts, Assessor,
    sender::{Parcel, Sender},
};
use crate::base::timestamp::DAY;
use crate::{
    app::{Node, TICK},
    net::Mailer,
    rules::channel::{Announcement, ChannelKind, Message},
    runtime::{Job, Rate},
    store::{self, Delivery, StoredChannel, StoredEvent, Undelivered},
};

/// How many sites' events a webhook gets at once.
const SITES_AT_ONCE: usize = 64;
/// People get more events than this as one digest.
const MOST_SINGLE_MESSAGES: usize = 3;
const EVENTS_IN_A_DIGEST: usize = 1000;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60 * 60);
/// An event that still fails after this long is given up. It stays in the feeds.
const PERSEVERANCE: Duration = DAY.saturating_mul(3);

pub(in crate::app) struct Courier {
    node: Arc<Node>,
    alerts: Alerts,
    assessor: Arc<Assessor>,
    sender: Arc<Sender>,
    single_channels: Arc<Job>,
    /// The ids of the channels that have a task in this process.
    busy: Mutex<HashSet<i64>>,
}

impl Courier {
    pub fn start(node: Arc<Node>, assessor: Arc<Assessor>, mailer: Option<Mailer>) -> reqwest::Result<()> {
        let courier = Arc::new(Self {
            alerts: Alerts::new(node.clone()),
            assessor,
            sender: Sender::new(&node, mailer)?.into(),
            single_channels: node.jobs.continuous("delivering to a channel"),
            busy: Mutex::default(),
            node: node.clone(),
        });
        node.jobs.repeat(node.jobs.periodic("delivering events", TICK), &courier, Self::start_due_channels);
        Ok(())
    }

    async fn start_due_channels(self: Arc<Self>) -> store::Result<()> {
        for (id, is_tested) in self.node.store.outbox.due_channels(self.node.clock.now()).await? {
            if (is_tested || self.may_speak(id)) && self.busy.lock().insert(id) {
                let courier = self.clone();
                let work = async move {
                    let lease = format!("channel {id}");
                    courier.single_channels.attempt(courier.node.store.leases.holding(&lease, courier.serve(id))).await;
                    courier.busy.lock().remove(&id);
                };
                let work = self.node.jobs.stopping.clone().run_until_cancelled_owned(work);
                self.node.jobs.spawn(async { work.await.unwrap_or_default() });
            }
        }
        Ok(())
    }

    async fn serve(&self, id: i64) -> store::Result<()> {
        let Some(channel) = self.node.store.channels.get(id).await? else { return Ok(()) };
        self.test_if_asked(&channel).await?;
        match channel.channel.kind {
            ChannelKind::Webhook => self.serve_program(&channel).await,
            _ => self.serve_people(&channel).await,
        }
    }

    async fn test_if_asked(&self, channel: &StoredChannel) -> store::Result<()> {
        if channel.testing {
            let outcome =
                self.sender.send(&channel.channel, &Parcel::Message(Message::test(self.node.link("/")))).await;
            self.settle(channel.id, &[], &outcome).await?;
            if outcome.is_ok() {
                self.node.store.outbox.make_due(channel.id).await?;
            }
            self.node.store.channels.set_testing(channel.id, false).await?;
        }
        Ok(())
    }

    /// One request for each event. A site's go in order, and different sites' side by side.
    async fn serve_program(&self, channel: &StoredChannel) -> store::Result<()> {
        let store = &self.node.store;
        let mut requests = JoinSet::new();
        let mut in_flight = HashMap::<_, Delivery>::new();
        loop {
            // Once somebody asks for a test, nothing new is begun, so that this task ends and the next one makes it.
            let is_tested =
                !in_flight.is_empty() && store.channels.get(channel.id).await?.is_some_and(|now| now.testing);
            let due = store.outbox.due(channel.id, 2 * SITES_AT_ONCE, self.node.clock.now()).await?;
            for delivery in due.into_iter().filter(|_| !is_tested) {
                let has_room =
                    in_flight.len() < SITES_AT_ONCE && in_flight.values().all(|other| other.site != delivery.site);
                if has_room && let Some(event) = self.announcements(channel.id, slice::from_ref(&delivery)).await?.pop()
                {
                    let sender = self.sender.clone();
                    let channel = channel.channel.clone();
                    let request =
                        requests.spawn(async move { sender.send(&channel, &Parcel::Event(event.into())).await });
                    in_flight.insert(request.id(), delivery);
                }
            }
            let first = match timeout(TICK, requests.join_next_with_id()).await {
                Ok(None) => return Ok(()),
                waited => waited.ok().flatten(),
            };
            for done in first.into_iter().chain(std::iter::from_fn(|| requests.try_join_next_with_id())) {
                let (request, outcome) = done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                self.settle(channel.id, in_flight.remove(&request).as_slice(), &outcome).await?;
            }
        }
    }

    /// One message at a time, and not too many. What piles up meanwhile becomes a digest.
    async fn serve_people(&self, channel: &StoredChannel) -> store::Result<()> {
        let outbox = &self.node.store.outbox;
        while self.may_speak(channel.id) {
            let first = outbox.due(channel.id, 1, self.node.clock.now()).await?;
            if first.is_empty() {
                break;
            }
            let waiting = outbox.waiting(channel.id, EVENTS_IN_A_DIGEST).await?;
            let batch = if waiting.len() > MOST_SINGLE_MESSAGES { waiting } else { first };
            let message = match &self.announcements(channel.id, &batch).await?[..] {
                [] => continue,
                [only] => Message::of(only),
                many => Message::digest(many, self.node.link(if channel.group_id.is_some() { "/groups" } else { "/" })),
            };
            let outcome = self.sender.send(&channel.channel, &Parcel::Message(message)).await;
            self.node.limits.charge(&Rate::MESSAGES, channel.id, outcome.is_ok().into());
            self.settle(channel.id, &batch, &outcome).await?;
        }
        Ok(())
    }

    fn may_speak(&self, channel_id: i64) -> bool {
        self.node.limits.check(&Rate::MESSAGES, channel_id).is_ok()
    }

    /// Gives none if it has dropped some from the queue, which is then to be read again.
    async fn announcements(&self, channel_id: i64, deliveries: &[Delivery]) -> store::Result<Vec<Announcement>> {
        let events = self.node.store.events.get(deliveries.iter().map(|own| own.event_id)).await?;
        let mut has_dropped = false;
        for event in &events {
            has_dropped |= self.drop_if_void(channel_id, event).await?;
        }
        if has_dropped { Ok(Vec::new()) } else { self.alerts.announcements(events).await }
    }

    /// An alarm that a revoked observer raised, and that is over before the channel has heard of it, is not told at all.
    async fn drop_if_void(&self, channel_id: i64, start: &StoredEvent) -> store::Result<bool> {
        let store = &self.node.store;
        let Some(incident_id) = start.incident_id.filter(|_| !start.event.observers.is_empty()) else {
            return Ok(false);
        };
        if !store.db.current().await?.catalog().has_revoked(&start.event.observers) {
            return Ok(false);
        }
        self.assessor.assess().await?;
        let has_ended = store.incidents.get([incident_id]).await?.values().all(|incident| incident.ended_at.is_some());
        if has_ended {
            store.outbox.drop_incident(channel_id, incident_id).await?;
        }
        Ok(has_ended)
    }

    async fn settle(
        &self,
        channel_id: i64,
        batch: &[Delivery],
        outcome: &Result<(), Undelivered>,
    ) -> store::Result<()> {
        let store = &self.node.store;
        let now = self.node.clock.now();
        self.node.metrics.webhooks.count(if outcome.is_ok() { "delivered" } else { "failed" });
        match outcome {
            Ok(()) => store.outbox.remove(channel_id, batch).await?,
            Err(Undelivered { cause, .. }) => {
                tracing::warn!("channel {channel_id} did not take a message: {cause}");
                let attempts = batch.iter().map(|own| own.attempts).min().unwrap_or(0);
                let wait = (FIRST_RETRY * (1 << attempts.min(16))).min(LONGEST_RETRY);
                store.outbox.put_off(channel_id, batch, now + wait).await?;
                store.outbox.give_up(channel_id, now - PERSEVERANCE).await?;
            }
        }
        store.channels.note(channel_id, outcome, now).await
    }
}
