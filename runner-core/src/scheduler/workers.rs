//! The connected workers, what each is running, and what each may have cached.

use std::collections::BTreeMap;

use crate::plan::{EnvironmentId, NodeId};
use crate::task::WorkerId;

#[derive(Default)]
pub struct Workers {
    by_id: BTreeMap<WorkerId, Worker>,
    tokens_issued: u64,
}

struct Worker {
    environment: EnvironmentId,
    slots: usize,
    running: Vec<NodeId>,
    cache_tokens: BTreeMap<NodeId, u64>,
}

/// What counts against a worker's slots.
#[derive(Clone, Copy)]
pub enum Sharing {
    /// Any bundle. For batch jobs, where more threads than cores gain nothing.
    AllStages,
    /// Only bundles of the same stage, this many to a slot. In streaming no stage may starve another.
    PerStage(usize),
}

impl Workers {
    pub fn add(&mut self, id: WorkerId, environment: EnvironmentId, slots: usize) {
        self.by_id
            .insert(id, Worker { environment, slots, running: Vec::new(), cache_tokens: BTreeMap::new() });
    }

    pub fn remove(&mut self, id: WorkerId) {
        self.by_id.remove(&id);
    }

    fn of(&self, environment: EnvironmentId) -> impl Iterator<Item = (WorkerId, &Worker)> {
        self.by_id
            .iter()
            .filter(move |(_, worker)| worker.environment == environment)
            .map(|(id, worker)| (*id, worker))
    }

    pub fn ids(&self, environment: EnvironmentId) -> Vec<WorkerId> {
        self.of(environment).map(|(id, _)| id).collect()
    }

    pub fn slots(&self, environment: EnvironmentId) -> usize {
        self.of(environment).map(|(_, worker)| worker.slots).sum()
    }

    pub fn idle_slots(&self, environment: EnvironmentId) -> usize {
        self.of(environment).map(|(_, worker)| worker.slots.saturating_sub(worker.running.len())).sum()
    }

    /// One entry for each bundle of `node` that could start now, on the least busy workers first.
    pub fn openings(&self, environment: EnvironmentId, node: NodeId, sharing: Sharing) -> Vec<WorkerId> {
        let mut openings = Vec::new();
        for (id, worker) in self.of(environment) {
            let free = match sharing {
                Sharing::AllStages => worker.slots.saturating_sub(worker.running.len()),
                Sharing::PerStage(bundles) => (worker.slots * bundles)
                    .saturating_sub(worker.running.iter().filter(|running| **running == node).count()),
            };
            openings.extend((0..free).map(|taken| (worker.running.len() + taken, id)));
        }
        openings.sort();
        openings.into_iter().map(|(_, id)| id).collect()
    }

    pub fn occupy(&mut self, worker: Option<WorkerId>, node: NodeId) {
        if let Some(worker) = worker.and_then(|id| self.by_id.get_mut(&id)) {
            worker.running.push(node);
        }
    }

    pub fn release(&mut self, worker: Option<WorkerId>, node: NodeId) {
        if let Some(worker) = worker.and_then(|id| self.by_id.get_mut(&id))
            && let Some(at) = worker.running.iter().position(|running| *running == node)
        {
            worker.running.swap_remove(at);
        }
    }

    /// One token covers all keys of a node on a worker.
    pub fn cache_token(&mut self, worker: Option<WorkerId>, node: NodeId) -> u64 {
        self.tokens_issued += 1;
        let worker = worker.and_then(|id| self.by_id.get_mut(&id));
        worker.map_or(self.tokens_issued, |worker| {
            *worker.cache_tokens.entry(node).or_insert(self.tokens_issued)
        })
    }

    pub fn invalidate_cache(&mut self, worker: Option<WorkerId>, node: NodeId) {
        if let Some(worker) = worker.and_then(|id| self.by_id.get_mut(&id)) {
            worker.cache_tokens.remove(&node);
        }
    }
}
