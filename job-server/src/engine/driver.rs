//! The loop that owns one job's scheduler.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use gantry_core::plan::{EnvironmentId, NodeId, Plan};
use gantry_core::scheduler::{Action, Scheduler, SplitRequest};
use gantry_core::task::{Task, TaskId, WorkerId};
use gantry_proto::status::Execution;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::checkpoints::Checkpoints;
use super::crew::{self, LoadMeter};
use super::events::Event;
use super::supervisor::Supervisor;
use super::tasks::{self, Context};
use super::watch::{Ledger, PUBLISH_INTERVAL, Sampler};
use super::{Engine, Submission, internal_error, offload, wall_clock};
use crate::artifacts::packages;
use crate::fn_api::{Assignment, Worker};
use crate::jobs::{Ending, Job, State};
use crate::status::planned;

/// How long DoFns get to tear down, after a job that ran to its end and after one that did not.
pub const FULL_GRACE: Duration = Duration::from_secs(30);
const SHORT_GRACE: Duration = Duration::from_millis(500);

pub struct Driver {
    engine: Arc<Engine>,
    pub(super) job: Arc<Job>,
    pub(super) plan: Arc<Plan>,
    pub(super) context: Arc<Context>,
    pub(super) scheduler: Scheduler,
    pub(super) checkpoints: Checkpoints,
    pub(super) ledger: Ledger,
    events: mpsc::UnboundedReceiver<Event>,
    pub(super) workers: HashMap<WorkerId, Arc<Worker>>,
    pub(super) running: HashMap<TaskId, (NodeId, mpsc::UnboundedSender<SplitRequest>)>,
    /// A task outlives its commit while its bundle is being finalized.
    pub(super) tasks: JoinSet<()>,
    crews: JoinSet<()>,
    /// One for each environment.
    meters: Vec<Arc<Mutex<LoadMeter>>>,
    /// Set to the workers' grace period when the job ends.
    ending: watch::Sender<Option<Duration>>,
}

impl Driver {
    pub async fn new(engine: Arc<Engine>, submission: Submission) -> Self {
        let Submission { job, plan, scheduler, store, retained, environments, mut artifacts, is_resumed } =
            submission;
        let (sender, events) = mpsc::unbounded_channel();
        let (ending, mut crews) = (watch::Sender::new(None), JoinSet::new());
        let meters: Vec<Arc<Mutex<LoadMeter>>> = environments.iter().map(|_| Arc::default()).collect();
        for (index, environment) in environments.into_iter().enumerate() {
            let artifacts = artifacts.remove(&plan.environments[index].id).unwrap_or_default();
            let (packages_key, artifacts) =
                offload(!artifacts.is_empty(), || (packages::key(&artifacts), artifacts)).await;
            let assignment = Arc::new(Assignment {
                job: job.clone(),
                plan: plan.clone(),
                environment: EnvironmentId(index),
                artifacts,
                packages_key,
                // It may be stopped in a debugger, and it cannot be killed.
                hang_timeout: if environment.is_in_submitter {
                    Duration::MAX
                } else {
                    engine.worker_hang_timeout
                },
            });
            let supervisor = Supervisor {
                engine: engine.clone(),
                assignment,
                is_in_submitter: environment.is_in_submitter,
                has_worked: is_resumed.into(),
                events: sender.clone(),
                ending: ending.subscribe(),
            };
            crews.spawn(crew::run(Arc::new(supervisor), environment, meters[index].clone()));
        }
        let checkpoints = Checkpoints::new(store.clone(), retained, plan.is_streaming);
        let (ledger, sampler) = (Ledger::new(&plan, &job.pipeline), Sampler::if_wanted(&job, &plan));
        *job.execution.lock() =
            Some(Execution { is_running: true, is_sampling: sampler.is_some(), ..planned::execution(&plan) });
        let context =
            Arc::new(Context { job: job.clone(), plan: plan.clone(), store, events: sender, sampler });
        let (workers, running, tasks) = Default::default();
        Self {
            engine,
            job,
            plan,
            context,
            scheduler,
            checkpoints,
            ledger,
            events,
            workers,
            running,
            tasks,
            crews,
            meters,
            ending,
        }
    }

    /// Returns once the job's workers are gone and nothing writes to its folder.
    pub async fn run(mut self) -> Ending {
        let outcome = self.schedule().await;
        self.publish_last();
        self.tasks.shutdown().await;
        let ran_to_end = matches!(outcome, Ok(Ending::Reached(State::Done | State::Drained)));
        self.ending.send_replace(Some(if ran_to_end { FULL_GRACE } else { SHORT_GRACE }));
        // Its sources were acknowledged, so what it had read exists nowhere else.
        let keeps_checkpoint = outcome.is_err() && self.plan.is_streaming && self.context.store.is_durable();
        // If this fails, the checkpoint before it stands.
        let _ = if keeps_checkpoint { self.save_now().await } else { self.checkpoints.saved().await };
        while self.crews.join_next().await.is_some() {}
        outcome.unwrap_or_else(|cause| Ending::Failed { cause, keeps_checkpoint })
    }

    async fn schedule(&mut self) -> Result<Ending, String> {
        let (job, stopping) = (self.job.clone(), self.engine.stopping.clone());
        let mut orders = job.take_orders();
        if self.scheduler.is_draining() {
            let _ = job.drain();
        }
        let mut seconds = tokio::time::interval_at(Instant::now() + PUBLISH_INTERVAL, PUBLISH_INTERVAL);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (deadline, is_draining) = (self.dispatch(), self.scheduler.is_draining());
            if self.scheduler.is_finished() && self.tasks.is_empty() {
                return Ok(Ending::Reached(if is_draining { State::Drained } else { State::Done }));
            }
            tokio::select! {
                biased;
                () = job.cancel_requested.cancelled() => return Ok(Ending::Reached(State::Cancelled)),
                () = stopping.cancelled() => {
                    self.come_to_rest().await?;
                    return Ok(Ending::Suspended);
                }
                () = job.drain_requested.cancelled(), if !is_draining => {
                    self.scheduler.drain(wall_clock());
                    self.save_now().await?;
                }
                Some(order) = orders.recv() => {
                    if self.copy(order).await? {
                        return Ok(Ending::Reached(State::Updated));
                    }
                }
                _ = seconds.tick() => {
                    self.publish();
                    self.context.sampler.iter().for_each(|sampler| sampler.fetch_from_all(self.workers.values()));
                }
                handled = self.handle_events(deadline) => handled?,
            }
        }
    }

    /// Starts whatever can start. Returns when to do so again if nothing happens before.
    pub(super) fn dispatch(&mut self) -> Option<Instant> {
        let now = wall_clock();
        for action in self.scheduler.poll(now) {
            match action {
                Action::Run(task) => self.start(task),
                Action::Dropped(node, count) => {
                    self.job.metrics.lock().count_dropped(&self.plan[node].name, count)
                }
                Action::Split(request) => {
                    let _ = self.running.get(&request.task).map(|(_, splits)| splits.send(request));
                }
            }
        }
        for (index, meter) in self.meters.iter().enumerate() {
            meter.lock().set(self.scheduler.load(EnvironmentId(index)));
        }
        let mut checkpoint = self.checkpoints.due(self.scheduler.needs_checkpoint(), self.running.is_empty());
        if checkpoint.take_if(|due| *due <= Instant::now()).is_some() {
            self.start_checkpoint();
        }
        let pause =
            self.scheduler.next_deadline(now).map(|deadline| deadline.saturating_sub(now).max(0) as u64);
        pause
            .and_then(|pause| Instant::now().checked_add(Duration::from_millis(pause)))
            .into_iter()
            .chain(checkpoint)
            .min()
    }

    /// Waits for something to happen, and then handles all that has. Safe to cancel.
    pub(super) async fn handle_events(&mut self, deadline: Option<Instant>) -> Result<(), String> {
        let is_saving = self.checkpoints.is_saving();
        tokio::select! {
            biased;
            saved = self.checkpoints.saved(), if is_saving => {
                saved?;
                self.scheduler.checkpoint_saved(wall_clock());
            }
            Some(event) = self.events.recv() => self.handle(event)?,
            Some(ended) = self.tasks.join_next() => ended.map_err(internal_error)?,
            Some(ended) = self.crews.join_next() => ended.map_err(internal_error)?,
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
        while let Ok(event) = self.events.try_recv() {
            self.handle(event)?;
        }
        while let Some(ended) = self.tasks.try_join_next() {
            ended.map_err(internal_error)?;
        }
        Ok(())
    }

    fn start(&mut self, task: Task) {
        let (splits, split_requests) = mpsc::unbounded_channel();
        self.running.insert(task.id, (task.node, splits));
        if let Some(probe) = self.ledger.started(&task) {
            let (context, node) = (self.context.clone(), task.node);
            self.tasks.spawn_blocking(move || {
                if let Some(top) = probe.top_key(&context.plan[node].input) {
                    context.report(Event::Probed(node, top));
                }
            });
        }
        let worker = task.worker.map(|id| self.workers[&id].clone());
        let (context, occupies) = (self.context.clone(), worker.as_ref().map(|worker| worker.tasks.token()));
        self.tasks.spawn(async move {
            tasks::run(context, task, worker, split_requests).await;
            drop(occupies);
        });
    }
}
