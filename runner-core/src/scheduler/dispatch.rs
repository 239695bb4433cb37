//! Turns waiting input into tasks. Later nodes go first, so that data leaves before more enters.

use super::claim::Claim;
use super::keyed::Taken;
use super::node::Queue;
use super::workers::Sharing;
use super::{Action, Running, Scheduler, splits};
use crate::plan::{EnvironmentId, NodeId, NodeKind};
use crate::task::{
    BundleInput, BundleWork, Clocks, KeyedWork, ShardId, ShardWork, Task, TaskId, Work, WorkerId,
};
use crate::time::Millis;

/// In streaming, a node pauses while a consumer has input that has waited this long.
const LONGEST_WAIT: Millis = 1000;
/// Unbounded sources mostly wait for data, so several share a core.
const SOURCES_PER_SLOT: usize = 8;
/// Small enough for a worker to queue whole, so that a slow bundle never blocks the shared data stream.
const STREAMING_BUNDLE_BYTES: usize = 2 << 20;
/// Fewer shards than this are not worth a bundle of their own, unless a worker would go idle.
const FEW_SHARDS: usize = 8;

impl Scheduler {
    pub(super) fn dispatch(&mut self, now: Millis, actions: &mut Vec<Action>) {
        for id in self.plan.ids().rev() {
            let is_paused = self.sources_are_paused && self.plan[id].is_unbounded_source();
            if is_paused || !self.nodes[id.0].has_work(self.scripts.clock(now)) || self.is_held_back(id, now)
            {
                continue;
            }
            let openings = self.openings(id);
            for (index, &worker) in openings.iter().enumerate() {
                let Some((work, claim)) = self.take(id, worker, &openings[index..], now) else { continue };
                let task = TaskId(self.tasks_started);
                self.tasks_started += 1;
                self.workers.occupy(worker, id);
                self.running.insert(task, Running { node: id, worker, claim });
                actions.push(Action::Run(Task { id: task, node: id, worker, work }));
            }
        }
    }

    /// Back-pressure. Input that cannot run yet does not count, or the job would wait for itself.
    pub(super) fn is_held_back(&self, id: NodeId, now: Millis) -> bool {
        self.plan[id].outputs.iter().flat_map(|output| &output.consumers).any(|consumer| {
            // A large batch takes few checkpoints, and would idle if it waited for them.
            let (bytes, oldest) = self.nodes[consumer.0].backlog(self.plan.is_streaming);
            bytes > 2 * self.limits.bundle_bytes
                || (self.plan.is_streaming && oldest.is_some_and(|oldest| oldest < now - LONGEST_WAIT))
        })
    }

    pub(super) fn environment(&self, id: NodeId) -> Option<EnvironmentId> {
        let descriptor = match &self.plan[id].kind {
            NodeKind::Stage(stage) => stage.descriptor,
            NodeKind::Group(group) => group.merger?,
            _ => return None,
        };
        Some(self.plan[descriptor].environment)
    }

    /// One entry for each task of this node that could start now.
    fn openings(&self, id: NodeId) -> Vec<Option<WorkerId>> {
        let Some(environment) = self.environment(id) else {
            let running = self.running.values().filter(|running| running.worker.is_none()).count();
            return vec![None; self.limits.native_tasks.saturating_sub(running)];
        };
        let sharing = match (self.plan.is_streaming, self.plan[id].is_unbounded_source()) {
            (false, _) => Sharing::AllStages,
            (true, false) => Sharing::PerStage(1),
            (true, true) => Sharing::PerStage(SOURCES_PER_SLOT),
        };
        self.workers.openings(environment, id, sharing).into_iter().map(Some).collect()
    }

    /// Makes a task for the first of `openings`, leaving fair shares for the others.
    fn take(
        &mut self,
        id: NodeId,
        worker: Option<WorkerId>,
        openings: &[Option<WorkerId>],
        now: Millis,
    ) -> Option<(Work, Claim)> {
        let (node, state) = (&self.plan[id], &mut self.nodes[id.0]);
        if let Some((gate, side_input)) =
            state.gate.as_mut().and_then(|gate| gate.next_question().map(|side| (gate, side)))
        {
            return Some((
                Work::MapWindows { side_input, windows: gate.ask(side_input) },
                Claim::Mapping { side_input },
            ));
        }
        let bytes = if self.plan.is_streaming {
            self.limits.bundle_bytes.min(STREAMING_BUNDLE_BYTES)
        } else {
            self.limits.bundle_bytes
        };
        match &mut state.queue {
            Queue::View(_) => None,
            Queue::Source(queue) => queue
                .pop_front()
                .map(|(elements, _hold)| (Work::Emit(elements.clone()), Claim::Emit { elements, _hold })),
            Queue::Keyed(_) => self.take_shards(id, worker, openings, bytes, now),
            Queue::Plain(queue) => {
                // A test stream's events stay whole, as they would in a single bundle from a real source.
                let ways = if self.scripts.is_playing() { 1 } else { openings.len() };
                let mut claim = queue.take(ways, bytes, now)?;
                splits::schedule_first(&mut claim, node, self.scripts.is_playing());
                let slices = claim.inputs().iter().map(|input| input.slice.clone()).collect();
                let input = if claim.is_truncation {
                    BundleInput::Truncate(slices)
                } else {
                    BundleInput::Plain(slices)
                };
                Some((self.bundle(id, input), Claim::Plain(claim)))
            }
        }
    }

    fn take_shards(
        &mut self,
        id: NodeId,
        worker: Option<WorkerId>,
        openings: &[Option<WorkerId>],
        bytes: usize,
        now: Millis,
    ) -> Option<(Work, Claim)> {
        let progress = self.nodes[id.0].progress(self.scripts.clock(now));
        let stage_environment = self.plan[id].as_stage().and(self.environment(id));
        let Queue::Keyed(queue) = &mut self.nodes[id.0].queue else { return None };
        let mut ready = queue.ready(progress);
        let (share, bytes) = match stage_environment {
            // Small tasks let the next stage start early, and keep their output in the CPU's cache.
            None => (ready.len(), bytes / 4),
            // Bundles shrink as the input runs out, so that workers finish together.
            Some(environment) if self.plan[id].waits_for_end => {
                let guided = ready.len().div_ceil(2 * self.workers.slots(environment));
                (guided.max(FEW_SHARDS.min(ready.len().div_ceil(openings.len()))), bytes)
            }
            // Each shard has a home, where its state stays cached.
            Some(environment) => {
                let homes = self.workers.ids(environment);
                ready.retain(|shard| Some(homes[usize::from(shard.0) % homes.len()]) == worker);
                (ready.len().div_ceil(openings.iter().filter(|opening| **opening == worker).count()), bytes)
            }
        };
        let taken =
            queue.take(&ready[..share], (bytes.max(1), self.limits.stateful_elements), worker, progress);
        if taken.is_empty() {
            return None;
        }
        if taken.iter().any(|shard| shard.changed_hands) {
            self.workers.invalidate_cache(worker, id);
        }
        let clocks = Clocks {
            watermark: progress.input,
            upstream: progress.upstream,
            now: progress.clock,
            simulated: self.scripts.is_simulated(),
            draining: self.draining,
        };
        let mut claimed: Vec<(ShardId, _)> = Vec::new();
        let shards = taken.into_iter().map(|Taken { inputs, groups, user_state, .. }| {
            claimed.push((groups.id, inputs));
            (groups, user_state)
        });
        let work = if stage_environment.is_some() {
            let shards = shards
                .map(|(ShardWork { id, blocks, sorted, .. }, state)| ShardWork { id, state, blocks, sorted })
                .collect();
            let cache_token = self.workers.cache_token(worker, id);
            self.bundle(id, BundleInput::Stateful { work: KeyedWork { shards, clocks }, cache_token })
        } else {
            Work::Group(KeyedWork { shards: shards.map(|(groups, _)| groups).collect(), clocks })
        };
        Some((work, Claim::Shards(claimed)))
    }

    fn bundle(&self, id: NodeId, input: BundleInput) -> Work {
        let views = self.plan[id].side_inputs().iter().filter_map(|side| self.nodes[side.view.0].view());
        Work::Bundle(BundleWork { input, views: views.map(|view| view.snapshot.clone()).collect() })
    }
}
