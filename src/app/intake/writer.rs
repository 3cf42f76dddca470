//! The one writer of readings. It takes whatever is waiting, with no timer, and commits it as one transaction.

use std::{collections::HashSet, sync::Arc};

use tokio::sync::{mpsc, oneshot};

use crate::{
    app::Node,
    rules::protocol::Refusal,
    store::{Accepted, Error, Prepared},
};

const QUEUE: usize = 2048;
const MAX_BATCH: usize = 256;

/// The way into the writer's queue. Its task ends when this is dropped and the queue is empty.
pub(super) struct Writer(mpsc::Sender<Waiting>);

struct Waiting {
    prepared: Prepared,
    reply: oneshot::Sender<Result<Accepted, Refusal>>,
}

impl Writer {
    pub fn start(node: Arc<Node>) -> Self {
        let (sender, mut queue) = mpsc::channel(QUEUE);
        let job = node.jobs.continuous("writing readings");
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while !waiting.is_empty() || queue.recv_many(&mut waiting, MAX_BATCH).await > 0 {
                let batch = next_batch(&mut queue, &mut waiting).await;
                // A panic drops this batch's replies, so its senders are told to try again. The next batch goes ahead.
                job.attempt(write_batch(&node, batch)).await;
            }
        });
        Self(sender)
    }

    /// Returns once the reading is durable. Giving up on the answer cancels nothing.
    pub async fn write(&self, prepared: Prepared) -> Result<Accepted, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.0
            .try_send(Waiting { prepared, reply })
            .map_err(|_| Refusal::overloaded("The hub has more readings waiting than it can store."))?;
        answer.await.map_err(|_| Refusal::overloaded("The hub failed while storing this. Send it again."))?
    }
}

/// An observer's second reading of one page stays in `waiting` for the next batch.
async fn next_batch(queue: &mut mpsc::Receiver<Waiting>, waiting: &mut Vec<Waiting>) -> Vec<Waiting> {
    // Requests that are ready to run get to join the batch. With none, this costs nothing.
    while waiting.len() < MAX_BATCH {
        tokio::task::yield_now().await;
        let before = waiting.len();
        waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BATCH - before));
        if waiting.len() == before {
            break;
        }
    }
    let mut seen = HashSet::new();
    let is_first = |own: &mut Waiting| {
        let (target_id, observer_id) = own.prepared.key();
        seen.insert((target_id, observer_id.to_owned()))
    };
    waiting.extract_if(.., is_first).collect()
}

/// Answers every reading of the batch. The error is only for the job's record.
async fn write_batch(node: &Node, batch: Vec<Waiting>) -> Result<(), Refusal> {
    let (prepared, replies): (Vec<_>, Vec<_>) = batch.into_iter().map(|own| (own.prepared, own.reply)).unzip();
    // Sending fails only where nobody is listening any more.
    match commit(node, &prepared).await {
        Ok(answers) => {
            for (reply, answer) in replies.into_iter().zip(answers) {
                let _ = reply.send(answer);
            }
            Ok(())
        }
        Err(refusal) => {
            for reply in replies {
                let _ = reply.send(Err(refusal.clone()));
            }
            Err(refusal)
        }
    }
}

async fn commit(node: &Node, batch: &[Prepared]) -> Result<Vec<Result<Accepted, Refusal>>, Refusal> {
    node.check_space()?;
    node.metrics.commits.inc();
    let readings = &node.store.readings;
    match readings.commit(batch).await {
        // The fault may be one reading's, which must not fail its neighbours.
        Err(Error::Statement(_) | Error::Refused(_)) if batch.len() > 1 => {
            let mut answers = Vec::new();
            for alone in batch.chunks(1) {
                answers.extend(readings.commit(alone).await.unwrap_or_else(|error| vec![Err(error.into())]));
            }
            Ok(answers)
        }
        outcome => Ok(outcome?),
    }
}
