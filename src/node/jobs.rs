//! Background work: started together, stopped together, and leased where one replica should do it.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::Node;
use crate::store;

/// How long the others wait after a holder has died.
const LEASE: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
pub struct Jobs {
    pub stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Jobs {
    /// The task has to watch [`Self::stopping`] itself.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Runs `work` now and again after each `pause`. Stopping drops it wherever it is.
    pub fn every<W, E>(&self, name: &'static str, pause: Duration, work: impl Fn() -> W + Send + 'static)
    where
        W: Future<Output = Result<(), E>> + Send,
        E: std::fmt::Display,
    {
        let stopping = self.stopping.clone();
        let repeat = async move {
            let mut last_error = None;
            loop {
                let error = work().await.err().map(|error| format!("{error:#}"));
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    tracing::warn!("{name}: {error}");
                }
                last_error = error;
                sleep(pause).await;
            }
        };
        self.spawn(async move {
            stopping.run_until_cancelled(repeat).await;
        });
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Node {
    /// Runs `work` if no other replica holds the lease, and drops it if the lease is lost.
    pub async fn leased<T>(&self, name: &str, work: impl Future<Output = T>) -> store::Result<Option<T>> {
        if !self.store.lease(name, &self.holder, LEASE).await? {
            return Ok(None);
        }
        let renew = async {
            loop {
                sleep(LEASE / 4).await;
                if !self.store.lease(name, &self.holder, LEASE).await? {
                    return Ok(None);
                }
            }
        };
        let outcome = tokio::select! {
            done = work => Ok(Some(done)),
            lost = renew => lost,
        };
        self.store.release(Some(name), &self.holder).await.and(outcome)
    }

    /// After the jobs have stopped: hands their leases to the other replicas, and closes the store.
    pub async fn close(&self) {
        if let Err(error) = self.store.release(None, &self.holder).await {
            tracing::warn!("leases are left to run out: {error}");
        }
        self.store.close().await;
    }
}
