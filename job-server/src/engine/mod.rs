//! The native engine: gives the scheduler a clock and workers, and carries out its actions.

mod bundle;
mod checkpoints;
mod crew;
mod driver;
mod events;
mod fleet;
mod saving;
mod shares;
mod supervisor;
mod tasks;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gantry_core::plan::Plan;
use gantry_core::scheduler::{Limits, Scheduler};
use gantry_core::store::{Retained, Store};
use gantry_core::time::Millis;
use tokio_util::sync::CancellationToken;

use crate::artifacts::Staged;
use crate::environments::Environment;
use crate::fn_api::Workers;
use crate::jobs::{Ending, Job, State};
use driver::Driver;
pub use fleet::{Fleet, Site};

const LARGEST_BUNDLE_BYTES: usize = 16 << 20;

/// What all jobs of a server share.
pub struct Engine {
    pub store: Store,
    pub workers: Workers,
    /// Where workers reach the Fn API.
    pub worker_url: String,
    pub scratch: PathBuf,
    pub cores: usize,
    pub fleet: Arc<Fleet>,
    pub worker_idle_timeout: Duration,
    pub worker_start_timeout: Duration,
    pub worker_hang_timeout: Duration,
    /// Makes every job take a checkpoint and stop.
    pub stopping: CancellationToken,
    /// Whether the server's output is the submitter's.
    pub shares_terminal: bool,
}

pub struct Submission {
    pub job: Arc<Job>,
    pub plan: Arc<Plan>,
    pub scheduler: Scheduler,
    pub store: Store,
    pub retained: Retained,
    /// One for each of the plan's.
    pub environments: Vec<Environment>,
    pub artifacts: Staged,
    pub is_resumed: bool,
}

impl Engine {
    pub fn limits(&self, store: &Store) -> Limits {
        Limits {
            native_tasks: self.cores,
            bundle_bytes: store.task_bytes().min(LARGEST_BUNDLE_BYTES),
            stateful_elements: store.task_cells(),
            is_durable: store.is_durable(),
        }
    }

    /// Returns once the job's workers are gone.
    pub async fn run(self: Arc<Self>, submission: Submission) -> Ending {
        let (job, keeps_checkpoint) =
            (submission.job.clone(), submission.store.is_durable() && submission.plan.is_streaming);
        tracing::debug!(job = job.id, "Plan:\n{}", submission.plan);
        job.move_to(State::Running);
        let driver = tokio::spawn(async { Driver::new(self, submission).await.run().await });
        driver.await.unwrap_or_else(|panic| Ending::Failed { cause: internal_error(panic), keeps_checkpoint })
    }
}

fn internal_error(error: tokio::task::JoinError) -> String {
    format!("Gantry has a bug: {error}")
}

pub fn wall_clock() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

/// Moves heavy work off the I/O threads. Light work stays, because a hop costs more than it does.
pub async fn offload<T: Send + 'static>(is_heavy: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    if !is_heavy {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
