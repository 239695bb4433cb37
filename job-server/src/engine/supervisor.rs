//! Keeps a worker in a seat, and replaces it when it dies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use gantry_core::plan::Sdk;
use gantry_core::task::WorkerId;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use tokio_util::sync::CancellationToken;

use super::Engine;
use super::driver::FULL_GRACE;
use super::events::{Event, Events};
use crate::environments::{Console, Instance, Launch, Launcher};
use crate::fn_api::{Assignment, Worker};
use crate::jobs::Importance;

const MOST_START_ATTEMPTS: u32 = 3;
/// Deaths in a row with no bundle done in between. A bundle that kills its workers fails sooner.
const MOST_IDLE_DEATHS: u32 = 8;
/// A worker that lasted this long was healthy, even if it had nothing to do.
const HEALTHY_AGE: Duration = Duration::from_secs(60);
/// It doubles with each worker that is lost young.
const RESTART_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(30);
/// A worker in the submitter has nothing to install, and its pool does not report a crash.
const THREAD_START_TIMEOUT: Duration = Duration::from_secs(30);
/// A worker that has hung up needs a moment to exit, and to show why.
const EXIT_PAUSE: Duration = Duration::from_secs(2);

/// Go tears nothing down, so only its last log lines are worth waiting for.
const GO_LOG_FLUSH: Duration = Duration::from_millis(20);

static NEXT_WORKER: AtomicU64 = AtomicU64::new(1);

pub struct Supervisor {
    pub engine: Arc<Engine>,
    pub assignment: Arc<Assignment>,

    pub is_in_submitter: bool,
    /// Some worker has committed a bundle, so the environment itself is sound.
    pub has_worked: AtomicBool,
    pub events: Events,
    pub ending: watch::Receiver<Option<Duration>>,
}

/// One worker's place on one site.
pub struct Seat {
    pub launcher: Arc<dyn Launcher>,
    pub slots: usize,
    /// The worker finishes what it is running, and leaves.
    pub retired: CancellationToken,
}

enum Fate {
    Fatal(String),
    Dismissed,
    NeverStarted(String),
    Died { cause: String, was_healthy: bool },
}

impl Supervisor {
    pub async fn keep_filled(self: Arc<Self>, seat: Seat) {
        let (mut failed_starts, mut idle_deaths, mut losses) = (0, 0, 0);
        let fatal = loop {
            let started = Instant::now();
            let cause = match self.run_worker(&seat).await {
                Fate::Fatal(cause) => break cause,
                _ if seat.retired.is_cancelled() => return,
                Fate::Dismissed => return,
                Fate::NeverStarted(cause) => {
                    failed_starts += 1;
                    if failed_starts >= MOST_START_ATTEMPTS && self.is_in_submitter {
                        break format!(
                            "The job's workers are threads of its submitter (LOOPBACK), which is gone or cannot start them. {cause}"
                        );
                    }
                    if failed_starts >= MOST_START_ATTEMPTS && !self.waits_for_ever() {
                        break format!("An SDK worker failed to start {failed_starts} times. {cause}");
                    }
                    cause
                }
                Fate::Died { cause, was_healthy } => {
                    (failed_starts, idle_deaths) = (0, if was_healthy { 0 } else { idle_deaths + 1 });
                    if idle_deaths >= MOST_IDLE_DEATHS && !self.waits_for_ever() {
                        break format!("SDK workers keep dying. {cause}");
                    }
                    cause
                }
            };
            losses = if failed_starts == 0 && started.elapsed() > HEALTHY_AGE { 1 } else { losses + 1 };
            // A job that may still fail should do so soon.
            let doublings = if self.waits_for_ever() { losses - 1 } else { failed_starts };
            let pause = (RESTART_PAUSE * ((1 << doublings.min(16)) - 1)).min(LONGEST_RESTART_PAUSE);
            let text = if pause > Duration::from_secs(1) {
                format!(
                    "The job is stalled: it has lost {losses} workers in a row, and tries again in {pause:.0?}. {cause}"
                )
            } else {
                format!("Replacing a worker. {cause}")
            };
            self.assignment.job.log(Importance::JobMessageWarning, text);
            if timeout(pause, seat.retired.run_until_cancelled(self.job_ends())).await.is_ok() {
                return;
            }
        };
        let _ = self.events.send(Event::Fatal(fatal));
    }

    /// A stream that has been running never fails for lack of workers.
    pub fn waits_for_ever(&self) -> bool {
        self.assignment.plan.is_streaming && !self.is_in_submitter && self.has_worked.load(Relaxed)
    }

    /// Returns the grace period.
    pub async fn job_ends(&self) -> Duration {
        self.ending.clone().wait_for(Option::is_some).await.ok().and_then(|grace| *grace).unwrap_or_default()
    }

    async fn run_worker(&self, seat: &Seat) -> Fate {
        let setup = tokio::select! {
            biased;
            () = seat.retired.cancelled() => return Fate::Dismissed,
            _ = self.job_ends() => return Fate::Dismissed,
            setup = seat.launcher.set_up(&self.assignment) => match setup {
                Ok(setup) => setup,
                Err(error) => return Fate::Fatal(format!("The job's workers cannot be set up: {error:#}")),
            },
        };
        let url = setup.endpoint.clone().unwrap_or_else(|| self.engine.worker_url.clone());
        let id = WorkerId(NEXT_WORKER.fetch_add(1, Relaxed));
        let admission =
            self.engine.workers.admit(format!("worker {}", id.0), self.assignment.clone(), url, setup);
        let worker = &admission.worker;
        let console = if self.engine.shares_terminal { Console::Terminal } else { Console::Prints }(
            self.assignment.job.clone(),
        );
        let launch = Launch {
            worker_id: worker.secret.clone(),
            endpoint: worker.url.clone(),
            scratch: self.engine.scratch.clone(),
            console,
        };
        let start_timeout = self.engine.worker_start_timeout.min(if self.is_in_submitter {
            THREAD_START_TIMEOUT
        } else {
            Duration::MAX
        });
        let deadline = Instant::now() + start_timeout;
        let too_slow = || format!("It did not connect to {} within {start_timeout:?}.", worker.url);

        let given_up = async { sleep(self.job_ends().await.min(EXIT_PAUSE)).await };
        let mut instance = tokio::select! {
            launched = timeout_at(deadline, seat.launcher.launch(launch)) => match launched {
                Ok(Ok(instance)) => instance,
                Ok(Err(error)) => return Fate::NeverStarted(format!("The cause: {error:#}")),
                Err(_) => return Fate::NeverStarted(too_slow()),
            },
            () = given_up => return Fate::Dismissed,
        };
        let failure = tokio::select! {
            () = worker.connected.cancelled() => return self.work(id, worker, instance, seat).await,
            () = instance.ended() => Some("It never connected.".into()),
            () = tokio::time::sleep_until(deadline) => Some(too_slow()),
            _ = self.job_ends() => None,
            () = seat.retired.cancelled() => None,
        };
        let ending = last_words(worker, instance, Duration::ZERO).await;
        failure.map_or(Fate::Dismissed, |failure| Fate::NeverStarted(format!("{failure} {ending}")))
    }

    async fn work(
        &self,
        id: WorkerId,
        worker: &Arc<Worker>,
        mut instance: Box<dyn Instance>,
        seat: &Seat,
    ) -> Fate {
        let started = Instant::now();
        let _ = self.events.send(Event::WorkerReady { id, worker: worker.clone(), slots: seat.slots });
        let retirement = async {
            seat.retired.cancelled().await;
            let _ = self.events.send(Event::WorkerGone(id));
            worker.tasks.wait().await;
        };
        let dismissal = async {
            tokio::select! {
                biased;
                grace = self.job_ends() => grace,
                () = retirement => FULL_GRACE,
            }
        };
        let grace = tokio::select! {
            () = worker.disconnected.cancelled() => None,
            () = worker.hung.cancelled() => None,
            () = instance.ended() => None,
            grace = dismissal => Some(grace),
        };
        self.has_worked.fetch_or(worker.has_done_work.load(Relaxed), Relaxed);
        if let Some(grace) = grace {
            dismiss(worker, instance, grace, self.is_in_submitter).await;
            return Fate::Dismissed;
        }
        // Before its bundles fail, so that none of them is retried on it.
        let _ = self.events.send(Event::WorkerGone(id));
        let fate = if worker.hung.is_cancelled() {
            format!("did not answer for {:?}", self.assignment.hang_timeout)
        } else {
            "was lost".into()
        };
        let cause = format!("SDK {} {fate}. {}", worker.name, last_words(worker, instance, EXIT_PAUSE).await);
        worker.declare_dead(cause.clone());
        Fate::Died {
            cause,
            was_healthy: worker.has_done_work.load(Relaxed) || started.elapsed() > HEALTHY_AGE,
        }
    }
}

/// Gives DoFns `grace` to tear down. Java's and Go's processes never exit by themselves.
async fn dismiss(worker: &Worker, mut instance: Box<dyn Instance>, grace: Duration, is_in_submitter: bool) {
    worker.dismissed.cancel();
    let _ = timeout(grace, worker.disconnected.cancelled()).await;
    let time_to_exit = match Sdk::of(Some(worker.environment())) {
        Sdk::Java => {
            tokio::select! {
                _ = timeout(grace, worker.java_torn_down(is_in_submitter)) => {}
                () = instance.ended() => {}
            }
            Duration::ZERO
        }
        Sdk::Go => GO_LOG_FLUSH,
        Sdk::Python | Sdk::Other => grace,
    };
    instance.stop(time_to_exit).await;
}

async fn last_words(worker: &Worker, instance: Box<dyn Instance>, grace: Duration) -> String {
    let ending = instance.stop(grace).await.unwrap_or_default();
    match worker.last_error_logged.lock().take() {
        Some(error) => format!("{ending}\nThe last error that it logged:\n{error}"),
        None => ending,
    }
}
