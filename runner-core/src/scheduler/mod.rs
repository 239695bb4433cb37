//! Decides what runs where and when. It owns no socket and no clock: the caller reports events,
//! passes the time to [`Scheduler::poll`], and carries out the actions that come back.
//!
//! Every node has an input watermark, which its waiting and running input holds back, and an output
//! watermark, which its timers and open windows also hold. A task's effects enter in one call to
//! [`Scheduler::commit`], or not at all. The job is finished when every watermark has ended.

mod claim;
mod dispatch;
mod gate;
mod input;
mod keyed;
mod matching;
mod node;
mod plain;
mod report;
mod restore;
mod save;
mod scripts;
mod splits;
mod unsaved;
mod view;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use input::MOST_ATTEMPTS;
pub use matching::Renames;
pub use report::{Holder, NodeReport};
pub use splits::SplitRequest;

use crate::plan::{EnvironmentId, NodeId, Plan};
use crate::task::{Commit, Split, Task, TaskId, WorkerId};
use crate::time::{END, Millis, earliest};
use claim::Claim;
use node::NodeState;
use scripts::Scripts;
use workers::Workers;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many tasks that need no SDK may run at once.
    pub native_tasks: usize,
    /// The most input in one bundle. A node pauses while a consumer has twice this waiting.
    pub bundle_bytes: usize,
    /// About the most elements in one stateful bundle, each of which may bring a key's state into memory.
    pub stateful_elements: usize,
    /// The caller saves checkpoints, so input that must be stable waits for one.
    pub is_durable: bool,
}

#[derive(Debug)]
pub enum Action {
    Run(Task),
    Split(SplitRequest),
    /// Count late elements that were dropped outside any task.
    Dropped(NodeId, u64),
}

/// A task has failed for the last time, and so has the job.
#[derive(Debug, PartialEq)]
pub struct GaveUp {
    pub node: NodeId,
    pub first_error: Arc<str>,
}

struct Running {
    node: NodeId,
    worker: Option<WorkerId>,
    claim: Claim,
}

pub struct Scheduler {
    plan: Arc<Plan>,
    limits: Limits,
    nodes: Vec<NodeState>,
    workers: Workers,
    running: BTreeMap<TaskId, Running>,
    scripts: Scripts,
    draining: bool,
    sources_are_paused: bool,
    tasks_started: u64,
}

impl Scheduler {
    pub fn new(plan: Arc<Plan>, limits: Limits) -> Self {
        Self {
            nodes: plan.nodes.iter().map(|node| NodeState::new(node, limits.is_durable)).collect(),
            workers: Workers::default(),
            running: BTreeMap::new(),
            scripts: Scripts::new(&plan.scripts),
            draining: false,
            sources_are_paused: false,
            tasks_started: 0,
            plan,
            limits,
        }
    }

    /// `slots` is how many cores the worker can use.
    pub fn add_worker(&mut self, id: WorkerId, environment: EnvironmentId, slots: usize) {
        self.workers.add(id, environment, slots);
    }

    /// The worker gets no more tasks. Those that it has must still be reported.
    pub fn remove_worker(&mut self, id: WorkerId) {
        self.workers.remove(id);
    }

    /// Moves watermarks and returns what to do now. Call it after every event, and at each deadline.
    pub fn poll(&mut self, now: Millis) -> Vec<Action> {
        let mut actions = Vec::new();
        loop {
            self.advance_watermarks(now);
            self.dispatch(now, &mut actions);
            // Test streams wait for the whole pipeline to come to rest between events.
            let clock = self.scripts.clock(now);
            let at_rest = || self.is_idle() && !self.nodes.iter().any(|node| node.has_work(clock));
            if self.sources_are_paused || !(self.scripts.is_playing() && at_rest()) {
                break;
            }
            self.scripts.play_next(&mut self.nodes, now);
        }
        self.request_splits(now, &mut actions);
        for (id, gate) in
            self.plan.ids().zip(&mut self.nodes).filter_map(|(id, node)| Some((id, node.gate.as_mut()?)))
        {
            actions.extend(
                (gate.dropped_late > 0).then(|| Action::Dropped(id, std::mem::take(&mut gate.dropped_late))),
            );
        }
        actions
    }

    /// When to poll again if nothing happens before. `now` is that of the last poll.
    pub fn next_deadline(&self, now: Millis) -> Option<Millis> {
        let clock = self.scripts.clock(now);
        let timers = self.nodes.iter().filter_map(|node| node.next_timer(clock)).min();
        let resumes = self.nodes.iter().filter_map(NodeState::next_resume).min();
        let splits = self
            .running
            .values()
            .filter_map(|running| running.claim.split_due())
            .filter(|due| *due > now)
            .min();
        earliest(earliest(timers.and_then(|time| self.scripts.to_wall_clock(time)), resumes), splits)
    }

    fn advance_watermarks(&mut self, now: Millis) {
        let clock = self.scripts.clock(now);
        for id in self.plan.ids() {
            let (earlier, rest) = self.nodes.split_at_mut(id.0);
            rest[0].advance(&self.plan[id], earlier, now, clock);
        }
    }

    pub fn commit(&mut self, task: TaskId, mut commit: Commit, now: Millis) {
        let Some(running) = self.finish(task) else { return };
        for delivery in commit.deliveries.drain(..) {
            self.nodes[delivery.to.0].receive(delivery.label, delivery.block, now, self.scripts.clock(now));
        }
        self.nodes[running.node.0].commit(running.claim, commit, now);
    }

    /// Puts a failed task's input back for another attempt, if it has one left.
    pub fn fail(&mut self, task: TaskId, error: &str) -> Result<(), GaveUp> {
        let Some(Running { node, worker, claim }) = self.finish(task) else { return Ok(()) };
        self.workers.invalidate_cache(worker, node);
        match self.nodes[node.0].put_back(claim, Some(error)) {
            Some(first_error) => Err(GaveUp { node, first_error }),
            None => Ok(()),
        }
    }

    /// A split request failed. The task's stage is not asked again.
    pub fn stop_splitting(&mut self, task: TaskId, now: Millis) {
        self.split_answered(task, None, now);
        if let Some(running) = self.running.get(&task) {
            self.nodes[running.node.0].can_split = false;
        }
    }

    /// The task failed through no fault of its input. It runs again, without using up an attempt.
    pub fn redo(&mut self, task: TaskId) {
        let Some(Running { node, worker, claim }) = self.finish(task) else { return };
        self.workers.invalidate_cache(worker, node);
        self.nodes[node.0].put_back(claim, None);
    }

    fn finish(&mut self, task: TaskId) -> Option<Running> {
        let running = self.running.remove(&task)?;
        self.workers.release(running.worker, running.node);
        Some(running)
    }

    /// The answer to a [`SplitRequest`]. It must come before the task's commit or failure.
    pub fn split_answered(&mut self, task: TaskId, split: Option<Split>, now: Millis) {
        if let Some(running) = self.running.get_mut(&task) {
            self.nodes[running.node.0].split(&mut running.claim, split, now);
        }
    }

    /// Stops sources, so that watermarks end and all windows and timers fire.
    pub fn drain(&mut self, now: Millis) {
        self.draining = true;
        self.scripts.skip_to_end(&mut self.nodes, now);
        self.nodes.iter_mut().for_each(NodeState::drain);
    }

    /// While unbounded sources are paused, what they have read runs on until the job is idle.
    pub fn pause_sources(&mut self, are_paused: bool) {
        self.sources_are_paused = are_paused;
    }

    /// Whether nothing runs or waits for a checkpoint.
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && !self.needs_checkpoint()
    }

    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// How many workers an environment has, and the share of their slots that is in use.
    pub fn load(&self, environment: EnvironmentId) -> (usize, f64) {
        let (slots, idle) = (self.workers.slots(environment), self.workers.idle_slots(environment));
        (self.workers.ids(environment).len(), (slots - idle) as f64 / slots.max(1) as f64)
    }

    pub fn is_finished(&self) -> bool {
        self.running.is_empty() && self.nodes.iter().all(|node| node.output == END)
    }

    /// A node's input and output watermarks.
    pub fn watermarks(&self, node: NodeId) -> (Millis, Millis) {
        (self.nodes[node.0].input, self.nodes[node.0].output)
    }
}
