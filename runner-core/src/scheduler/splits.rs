//! When to ask a running bundle to give up work: half of it to an idle worker, or all of it so that
//! an unbounded source commits what it has read.

use std::collections::BTreeMap;

use super::claim::Claim;
use super::plain::PlainClaim;
use super::{Action, Scheduler};
use crate::plan::Node;
use crate::task::TaskId;
use crate::time::Millis;

/// How long an unbounded source may run without returning by itself.
const CHECKPOINT_AFTER: Millis = 500;
/// A bundle that is younger than this will probably end before a split could pay off.
const SPLIT_AFTER: Millis = 50;
const LONGEST_PAUSE: Millis = 2000;

#[derive(Clone, Copy, Debug)]
pub struct SplitRequest {
    pub task: TaskId,
    /// The share of its remaining work that the bundle keeps. Zero asks for a checkpoint, which is
    /// reported only once the bundle has succeeded, so that a source's output stays in order.
    pub fraction: f64,
    pub elements: usize,
}

pub(super) fn schedule_first(claim: &mut PlainClaim, node: &Node, keep_whole: bool) {
    claim.split_due = if claim.is_truncation {
        None
    } else if node.is_unbounded_source() {
        Some(claim.started + CHECKPOINT_AFTER)
    } else {
        (!keep_whole).then_some(claim.started + SPLIT_AFTER)
    };
}

pub(super) fn schedule_next(claim: &mut PlainClaim, did_split: bool, now: Millis) {
    let pause =
        if did_split { SPLIT_AFTER } else { ((now - claim.started) / 4).clamp(SPLIT_AFTER, LONGEST_PAUSE) };
    (claim.splitting, claim.split_due) = (false, Some(now + pause));
}

impl Scheduler {
    pub(super) fn request_splits(&mut self, now: Millis, actions: &mut Vec<Action>) {
        let mut under_way = BTreeMap::new();
        for running in self
            .running
            .values()
            .filter(|running| matches!(&running.claim, Claim::Plain(claim) if claim.splitting))
        {
            *under_way.entry(self.environment(running.node)).or_insert(0) += 1;
        }
        let mut requests = Vec::new();
        for (&task, running) in &self.running {
            let (Claim::Plain(claim), node) = (&running.claim, &self.plan[running.node]) else { continue };
            if claim.split_due.is_none_or(|due| due > now) || !self.nodes[running.node.0].can_split {
                continue;
            }
            let awaits_truncation = self.draining && node.splittable().is_some() && !claim.is_truncated();
            let fraction = if node.is_unbounded_source() || awaits_truncation {
                0.0
            } else {
                let environment = self.environment(running.node);
                let idle = environment.map_or(0, |environment| self.workers.idle_slots(environment));
                let asked = under_way.entry(environment).or_insert(0);
                let is_divisible = claim.stop > 1 || node.splittable().is_some();
                if !is_divisible || idle <= *asked || self.is_held_back(running.node, now) {
                    continue;
                }
                *asked += 1;
                0.5
            };
            requests.push(SplitRequest { task, fraction, elements: claim.stop });
        }
        for request in requests {
            if let Some(Claim::Plain(claim)) =
                self.running.get_mut(&request.task).map(|running| &mut running.claim)
            {
                (claim.splitting, claim.split_due) = (true, None);
            }
            actions.push(Action::Split(request));
        }
    }
}
