//! The native engine: gives the scheduler a clock and workers, and carries out its actions.

mod bundle;
mod crew;
mod driver;
mod fleet;
mod shares;
mod supervisor;
mod tasks;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use gantry_core::plan::Plan;
use gantry_core::store::Store;
use gantry_core::time::Millis;

use crate::artifacts::Artifact;
use crate::environments::Environment;
use crate::fn_api::Workers;
use crate::jobs::{Job, State};
use driver::Driver;
pub use fleet::{Fleet, Site};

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
    /// Whether the server's output is the submitter's.
    pub shares_terminal: bool,
}

pub struct Submission {
    pub job: Arc<Job>,
    pub plan: Arc<Plan>,
    /// These two follow the plan's environments.
    pub environments: Vec<Environment>,
    pub artifacts: Vec<Vec<Artifact>>,
}

impl Engine {
    /// Runs a job to its final state, which it reaches only once its workers are gone.
    pub async fn run(self: Arc<Self>, submission: Submission) {
        let job = submission.job.clone();
        tracing::debug!(job = job.id, "Plan:\n{}", submission.plan);
        job.move_to(State::Running);
        match tokio::spawn(async { Driver::new(self, submission).await.run().await }).await {
            Ok(Ok(state)) => drop(job.move_to(state)),
            Ok(Err(cause)) => job.fail(cause),
            Err(panic) => job.fail(internal_error(panic)),
        }
    }
}

fn internal_error(error: tokio::task::JoinError) -> String {
    format!("Gantry has a bug: {error}")
}

fn wall_clock() -> Millis {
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
