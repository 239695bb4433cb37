//! The loop that owns one job's scheduler.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gantry_core::Error;

use gantry_core::plan::{EnvironmentId, NodeId, Plan};
use gantry_core::scheduler::{Action, GaveUp, Limits, MOST_ATTEMPTS, Scheduler, SplitRequest};
use gantry_core::task::{Commit, Split, Task, TaskId, WorkerId};
use gantry_proto::pipeline::MonitoringInfo;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;

use super::crew::{self, LoadMeter};
use super::supervisor::Supervisor;
use super::tasks::{self, Context};
use super::{Engine, Submission, internal_error, offload, wall_clock};
use crate::artifacts::packages;
use crate::fn_api::{Assignment, Worker};
use crate::jobs::{Importance, Job, State};

const LARGEST_BUNDLE_BYTES: usize = 16 << 20;
/// How long DoFns get to tear down, after a job that ran to its end and after one that did not.
pub const FULL_GRACE: Duration = Duration::from_secs(30);
const SHORT_GRACE: Duration = Duration::from_millis(500);

/// A worker in the submitter has nothing to install, and its pool does not report a crash.
const THREAD_START_TIMEOUT: Duration = Duration::from_secs(30);

pub enum Event {
    WorkerReady {
        id: WorkerId,
        worker: Arc<Worker>,
        slots: usize,
    },
    WorkerGone(WorkerId),
    Split(TaskId, Option<Split>),
    Progress(TaskId, Vec<MonitoringInfo>),
    /// `applied` is signalled once the commit is visible.
    Succeeded {
        task: TaskId,
        commit: Commit,
        report: Vec<MonitoringInfo>,
        applied: Option<oneshot::Sender<()>>,
    },
    Failed(TaskId, Error),
    SplitFailed(TaskId, Error),
    Redo(TaskId),
    Fatal(String),
}

pub type Events = mpsc::UnboundedSender<Event>;

pub struct Driver {
    job: Arc<Job>,
    plan: Arc<Plan>,
    context: Arc<Context>,
    scheduler: Scheduler,
    events: mpsc::UnboundedReceiver<Event>,
    workers: HashMap<WorkerId, Arc<Worker>>,
    running: HashMap<TaskId, (NodeId, mpsc::UnboundedSender<SplitRequest>)>,
    /// A task outlives its commit while its bundle is being finalized.
    tasks: JoinSet<()>,
    crews: JoinSet<()>,
    /// One for each environment.
    meters: Vec<Arc<Mutex<LoadMeter>>>,
    /// Set to the workers' grace period when the job ends.
    ending: watch::Sender<Option<Duration>>,
}

impl Driver {
    pub async fn new(
        engine: Arc<Engine>,
        Submission { job, plan, environments, artifacts }: Submission,
    ) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let (ending, mut crews) = (watch::Sender::new(None), JoinSet::new());
        let meters: Vec<Arc<Mutex<LoadMeter>>> = environments.iter().map(|_| Arc::default()).collect();
        for (index, (environment, artifacts)) in environments.into_iter().zip(artifacts).enumerate() {
            let (packages_key, artifacts) =
                offload(!artifacts.is_empty(), || (packages::key(&artifacts), artifacts)).await;
            let assignment = Arc::new(Assignment {
                job: job.clone(),
                plan: plan.clone(),
                environment: EnvironmentId(index),
                artifacts,
                packages_key,
            });
            let supervisor = Supervisor {
                engine: engine.clone(),
                assignment,
                start_timeout: engine.worker_start_timeout.min(if environment.is_in_submitter {
                    THREAD_START_TIMEOUT
                } else {
                    Duration::MAX
                }),
                events: sender.clone(),
                ending: ending.subscribe(),
            };
            crews.spawn(crew::run(Arc::new(supervisor), environment, meters[index].clone()));
        }
        let limits = Limits {
            native_tasks: engine.cores,
            bundle_bytes: engine.store.task_bytes().min(LARGEST_BUNDLE_BYTES),
        };
        let context = Arc::new(Context {
            job: job.clone(),
            plan: plan.clone(),
            store: engine.store.clone(),
            events: sender,
        });
        let (scheduler, tasks) = (Scheduler::new(plan.clone(), limits), JoinSet::new());
        Self {
            job,
            plan,
            context,
            scheduler,
            events,
            workers: HashMap::new(),
            running: HashMap::new(),
            tasks,
            crews,
            meters,
            ending,
        }
    }

    /// Returns the job's final state, or why it failed.
    pub async fn run(mut self) -> Result<State, String> {
        let outcome = self.schedule().await;
        self.tasks.shutdown().await;
        self.ending.send_replace(Some(if matches!(outcome, Ok(State::Done | State::Drained)) {
            FULL_GRACE
        } else {
            SHORT_GRACE
        }));
        while self.crews.join_next().await.is_some() {}
        outcome
    }

    async fn schedule(&mut self) -> Result<State, String> {
        let (job, mut draining) = (self.job.clone(), false);
        loop {
            let now = wall_clock();
            for action in self.scheduler.poll(now) {
                match action {
                    Action::Run(task) => self.start(task),
                    Action::Dropped(node, count) => {
                        job.metrics.lock().count_dropped(&self.plan[node].name, count)
                    }
                    Action::Split(request) => {
                        let _ = self.running.get(&request.task).map(|(_, splits)| splits.send(request));
                    }
                }
            }
            for (index, meter) in self.meters.iter().enumerate() {
                meter.lock().set(self.scheduler.load(EnvironmentId(index)));
            }
            if self.scheduler.is_finished() && self.tasks.is_empty() {
                return Ok(if draining { State::Drained } else { State::Done });
            }
            let pause = self
                .scheduler
                .next_deadline(now)
                .map(|deadline| Duration::from_millis(deadline.saturating_sub(now).max(0) as u64));
            tokio::select! {
                biased;
                () = job.cancel_requested.cancelled() => return Ok(State::Cancelled),
                () = job.drain_requested.cancelled(), if !draining => {
                    draining = true;
                    self.scheduler.drain(wall_clock());
                }
                Some(event) = self.events.recv() => self.handle(event)?,
                Some(ended) = self.tasks.join_next() => ended.map_err(internal_error)?,
                Some(ended) = self.crews.join_next() => ended.map_err(internal_error)?,
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
            while let Ok(event) = self.events.try_recv() {
                self.handle(event)?;
            }
            while let Some(ended) = self.tasks.try_join_next() {
                ended.map_err(internal_error)?;
            }
        }
    }

    fn start(&mut self, task: Task) {
        let (splits, split_requests) = mpsc::unbounded_channel();
        self.running.insert(task.id, (task.node, splits));
        let worker = task.worker.map(|id| self.workers[&id].clone());
        let (context, occupies) = (self.context.clone(), worker.as_ref().map(|worker| worker.tasks.token()));
        self.tasks.spawn(async move {
            tasks::run(context, task, worker, split_requests).await;
            drop(occupies);
        });
    }

    fn handle(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::WorkerReady { id, worker, slots } => {
                self.scheduler.add_worker(id, worker.assignment.environment, slots);
                self.workers.insert(id, worker);
            }
            Event::WorkerGone(id) => {
                self.scheduler.remove_worker(id);
                self.workers.remove(&id).inspect(|worker| _ = worker.tasks.close());
            }
            Event::Split(task, split) => self.scheduler.split_answered(task, split, wall_clock()),
            Event::Progress(task, report) => self.job.metrics.lock().progress(task, report),
            Event::Succeeded { task, commit, report, applied } => {
                let name = self.finish(task).to_owned();
                self.job.metrics.lock().count_dropped(&name, commit.dropped_late);
                self.job.metrics.lock().commit(task, report);
                self.scheduler.commit(task, commit, wall_clock());
                let _ = applied.map(|applied| applied.send(()));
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
