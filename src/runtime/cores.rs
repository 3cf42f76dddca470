//! Work that would hold up other requests runs off the async workers, a few pieces at a time.

use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};

use crate::rules::protocol::{Code, Refusal};

/// Even a small machine runs this many, so that a short piece need not wait for two long ones.
const MIN_TURNS: usize = 4;

/// A turn for each of the machine's cores.
#[derive(Clone)]
pub struct Cores(Arc<Semaphore>);

impl Default for Cores {
    fn default() -> Self {
        Self(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).max(MIN_TURNS)).into())
    }
}

impl Cores {
    /// Waits for a turn, and runs `work` on a blocking thread. A panic there becomes a refusal.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.start(Box::new(move || drop(reply.send(work())))).await;
        answer.await.map_err(|_| Code::Internal.because("The hub failed while working on this. Its log says more."))
    }

    /// Takes a box, so that tokio's task is compiled once and not for each caller.
    async fn start(&self, work: Box<dyn FnOnce() + Send>) {
        let core = self.0.clone().acquire_owned().await;
        tokio::task::spawn_blocking(move || {
            let _core = core;
            work();
        });
    }
}
