//! Background work, supervised: an error or a panic is logged and counted, and the work is tried again after a pause.

use std::{
    fmt::Display,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// The pause after a first failure, which doubles with each further one.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// How soon continuous work is started again after it has returned.
const RESTART: Duration = Duration::from_secs(2);

/// All of a process's jobs. They are stopped together.
#[derive(Default)]
pub struct Jobs {
    /// Cancelled when the process begins to stop.
    pub stopping: CancellationToken,
    tasks: TaskTracker,
    all: Mutex<Vec<Arc<Job>>>,
}

/// One kind of work, with a record of how it is going.
pub struct Job {
    name: &'static str,
    /// The pause between two rounds. None for work that is not done in rounds.
    period: Option<Duration>,
    record: Mutex<Record>,
    wake: Notify,
    rounds_started: AtomicU64,
    rounds_ended: watch::Sender<u64>,
}

struct Record {
    /// The last success, or the start.
    succeeded_at: Instant,
    failing: Option<Failing>,
    failures: u64,
}

struct Failing {
    since: Instant,
    in_a_row: u32,
    cause: String,
}

/// How a job is going. The cause of a failure is left to the log, since it may name a host or a file.
pub struct JobReport {
    /// What the job does.
    pub name: &'static str,
    /// How long overdue its next success is.
    pub lag: Duration,
    /// Since the process started.
    pub failures: u64,
    /// Whether its last attempt failed.
    pub is_failing: bool,
}

impl Jobs {
    /// Registers work that is done in rounds, with `period` between them.
    pub fn periodic(&self, name: &'static str, period: Duration) -> Arc<Job> {
        self.add(name, Some(period))
    }

    /// Registers work that goes on for good, or is done whenever there is some.
    pub fn continuous(&self, name: &'static str) -> Arc<Job> {
        self.add(name, None)
    }

    /// Runs `work` on `service` now, and again after each of the job's pauses. Stopping drops it wherever it is.
    pub fn repeat<S, W, E>(&self, job: Arc<Job>, service: &Arc<S>, work: impl Fn(Arc<S>) -> W + Send + Sync + 'static)
    where
        S: Send + Sync + 'static,
        W: Future<Output = Result<(), E>> + Send,
        E: Display,
    {
        let service = service.clone();
        let rounds = async move {
            loop {
                let round = job.rounds_started.fetch_add(1, Ordering::SeqCst) + 1;
                job.attempt(async { work(service.clone()).await }).await;
                job.rounds_ended.send_replace(round);
                let _ = timeout(job.pause(), job.wake.notified()).await;
            }
        };
        self.spawn(self.stopping.clone().run_until_cancelled_owned(rounds.boxed()).map(drop));
    }

    /// For a task that has to tidy up, and so watches [`Self::stopping`] itself.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // In a box, tokio's task is compiled once and not for each job.
        self.tasks.spawn(task.boxed());
    }

    /// In the order in which they were registered.
    pub fn reports(&self) -> Vec<JobReport> {
        self.all.lock().iter().map(|job| job.report()).collect()
    }

    /// Returns once every task has ended.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn add(&self, name: &'static str, period: Option<Duration>) -> Arc<Job> {
        let job = Arc::new(Job {
            name,
            period,
            record: Record { succeeded_at: Instant::now(), failing: None, failures: 0 }.into(),
            wake: Notify::new(),
            rounds_started: AtomicU64::default(),
            rounds_ended: watch::Sender::default(),
        });
        self.all.lock().push(job.clone());
        job
    }
}

impl Job {
    /// Does one piece of the job's work, and records how it went. None if it failed or panicked.
    pub async fn attempt<T, E: Display>(&self, work: impl Future<Output = Result<T, E>>) -> Option<T> {
        match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Ok(done)) => {
                let mut record = self.record.lock();
                record.succeeded_at = Instant::now();
                record.failing = None;
                return Some(done);
            }
            Ok(Err(error)) => self.note_failure(format!("{error:#}")),
            // The panic hook has printed the message and its place.
            Err(_) => self.note_failure("it panicked, and will be tried again".into()),
        }
        None
    }

    /// How long to wait before the next attempt.
    pub fn pause(&self) -> Duration {
        let in_a_row = self.record.lock().failing.as_ref().map_or(0, |failing| failing.in_a_row);
        let backoff = in_a_row.checked_sub(1).map(|earlier| FIRST_BACKOFF * 2_u32.pow(earlier.min(16)));
        self.period.unwrap_or(RESTART).max(backoff.unwrap_or_default().min(LONGEST_BACKOFF))
    }

    /// Cuts the pause short, and waits for a round that begins after this call. A job that is failing is left alone.
    pub async fn next_round(&self) {
        if self.record.lock().failing.is_some() {
            return;
        }
        let wanted = self.rounds_started.load(Ordering::SeqCst) + 1;
        self.wake.notify_one();
        // The sender is `self`'s own, so it outlives the wait.
        let _ = self.rounds_ended.subscribe().wait_for(|&ended| ended >= wanted).await;
    }

    /// The same cause is logged only once in a row.
    fn note_failure(&self, cause: String) {
        let mut record = self.record.lock();
        record.failures += 1;
        let failing =
            record.failing.get_or_insert(Failing { since: Instant::now(), in_a_row: 0, cause: String::new() });
        failing.in_a_row = failing.in_a_row.saturating_add(1);
        if failing.cause != cause {
            tracing::warn!("{}: {cause}", self.name);
            failing.cause = cause;
        }
    }

    fn report(&self) -> JobReport {
        let record = self.record.lock();
        let overdue = self.period.map(|period| record.succeeded_at.elapsed().saturating_sub(period));
        let failing_for = record.failing.as_ref().map(|failing| failing.since.elapsed());
        JobReport {
            name: self.name,
            lag: overdue.max(failing_for).unwrap_or_default(),
            failures: record.failures,
            is_failing: record.failing.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const PERIOD: Duration = Duration::from_millis(100);

    #[tokio::test(start_paused = true)]
    async fn a_job_that_panics_or_fails_is_tried_again_after_longer_and_longer_pauses() {
        let jobs = Jobs::default();
        let starts = Arc::new(Mutex::new(Vec::new()));
        let began = Instant::now();
        jobs.repeat(jobs.periodic("testing", PERIOD), &starts, move |starts| async move {
            starts.lock().push(began.elapsed().as_millis());
            let round = starts.lock().len();
            assert!(round != 1, "the first round panics");
            if round <= 3 { Err("not yet") } else { Ok(()) }
        });

        sleep(Duration::from_secs(1)).await;
        let report = jobs.reports().remove(0);
        assert_eq!((report.failures, report.is_failing, report.lag), (3, true, Duration::from_secs(1)));

        sleep(Duration::from_millis(900)).await;
        let report = jobs.reports().remove(0);
        assert_eq!((report.failures, report.is_failing, report.lag), (3, false, Duration::ZERO));
        assert_eq!(*starts.lock(), [0, 250, 750, 1750, 1850]);
        jobs.stop().await;
    }

    #[tokio::test(start_paused = true)]
    async fn the_next_round_is_one_that_began_after_it_was_asked_for() {
        let jobs = Jobs::default();
        let job = jobs.periodic("testing", Duration::from_secs(3600));
        let ended = Arc::new(AtomicU64::default());
        jobs.repeat(job.clone(), &ended, |ended| async move {
            sleep(PERIOD).await;
            ended.fetch_add(1, Ordering::SeqCst);
            Ok::<_, String>(())
        });
        sleep(PERIOD / 2).await;
        timeout(PERIOD * 2, job.next_round()).await.unwrap();
        assert_eq!(ended.load(Ordering::SeqCst), 2);
    }
}
