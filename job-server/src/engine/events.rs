//! What a job's tasks and workers report, and what its driver makes of it.

use std::sync::Arc;

use gantry_core::Error;
use gantry_core::plan::NodeId;
use gantry_core::scheduler::{GaveUp, MOST_ATTEMPTS};
use gantry_core::task::{Commit, Split, TaskId, WorkerId};
use gantry_proto::pipeline::MonitoringInfo;
use tokio::sync::{mpsc, oneshot};

use super::driver::Driver;
use super::wall_clock;
use super::watch::TopKey;
use crate::fn_api::Worker;
use crate::jobs::Importance;

pub enum Event {
    WorkerReady {
        id: WorkerId,
        worker: Arc<Worker>,
        slots: usize,
    },
    WorkerGone(WorkerId),
    Split(TaskId, Option<Split>),
    /// With how many of its input elements are done.
    Progress(TaskId, Vec<MonitoringInfo>, f64),
    Probed(NodeId, TopKey),
    Succeeded(TaskId, Box<Success>),
    Failed(TaskId, Error),
    SplitFailed(TaskId, Error),
    /// The task runs again without using up an attempt.
    Redo(TaskId),
    Fatal(String),
}

#[derive(Default)]
pub struct Success {
    pub commit: Commit,
    pub report: Vec<MonitoringInfo>,
    /// Where a source stopped when it was asked to.
    pub stop: Option<Split>,
    /// Signalled once the commit is durable.
    pub durable: Option<oneshot::Sender<()>>,
}

pub type Events = mpsc::UnboundedSender<Event>;

impl Driver {
    pub(super) fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::WorkerReady { id, worker, slots } => {
                self.scheduler.add_worker(id, worker.assignment.environment, slots);
                self.workers.insert(id, worker);
                self.ledger.worker_came(id);
            }
            Event::WorkerGone(id) => {
                self.scheduler.remove_worker(id);
                self.ledger.worker_left(id);
                self.workers.remove(&id).inspect(|worker| _ = worker.tasks.close());
            }
            Event::Split(task, split) => self.scheduler.split_answered(task, split, wall_clock()),
            Event::Progress(task, report, position) => {
                self.ledger.progressed(task, &report, position);
                self.job.metrics.lock().progress(task, report);
            }
            Event::Probed(node, top) => self.ledger.probed(node, top),
            Event::Succeeded(task, success) => {
                let Success { commit, report, stop, durable } = *success;
                if stop.is_some() {
                    self.scheduler.split_answered(task, stop, wall_clock());
                }
                let name = self.finish(task).to_owned();
                self.ledger.committed(task, &report);
                self.job.metrics.lock().count_dropped(&name, commit.dropped_late);
                self.job.metrics.lock().commit(task, report);
                self.scheduler.commit(task, commit, wall_clock());
                self.checkpoints.note_change(durable);
            }
            Event::Failed(task, error) => self.retry(task, error)?,
            Event::SplitFailed(task, error) => {
                let name = self.running.get(&task).map_or("", |(node, _)| &self.plan[*node].name);
                let text = format!(
                    "'{name}' failed to split, and is not asked again: {}",
                    last_line(&error.to_string())
                );
                self.job.log(Importance::JobMessageWarning, text);
                self.scheduler.stop_splitting(task, wall_clock());
            }
            Event::Redo(task) => {
                self.finish(task);
                self.ledger.failed(task, "its worker was lost, or failed to split it".into());
                self.job.metrics.lock().fail(task);
                self.scheduler.redo(task);
            }
            Event::Fatal(cause) => return Err(cause),
        }
        Ok(())
    }

    /// Returns the name of the task's node.
    fn finish(&mut self, task: TaskId) -> &str {
        self.running.remove(&task).map_or("", |(node, _)| &self.plan[node].name)
    }

    fn retry(&mut self, task: TaskId, error: Error) -> Result<(), String> {
        let name = self.finish(task).to_owned();
        self.job.metrics.lock().fail(task);
        self.ledger.failed(task, last_line(&error.to_string()).into());
        let Error::Worker(error) = error else {
            return Err(format!("The stage that starts at '{name}' failed: {error}"));
        };
        self.scheduler.fail(task, &error).map_err(|GaveUp { first_error, .. }| {
            format!("A bundle of the stage that starts at '{name}' failed {MOST_ATTEMPTS} times. The first time:\n{}", first_error.trim_end())
        })?;
        self.job.log(
            Importance::JobMessageWarning,
            format!("Retrying a bundle of the stage that starts at '{name}': {}", last_line(&error)),
        );
        Ok(())
    }
}

fn last_line(text: &str) -> &str {
    text.trim_end().lines().next_back().unwrap_or_default()
}
