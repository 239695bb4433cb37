//! What each node is doing, and what holds its watermark back. It walks all waiting input, so it is
//! for once a second, not for every event.

use super::Scheduler;
use super::input::Input;
use super::node::{NodeState, Queue};
use crate::plan::{NodeId, NodeKind};
use crate::task::TaskId;
use crate::time::{END, Millis};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Upstream(NodeId),
    /// The watermark that a source or a test stream reports.
    Source,
    SideInput(NodeId),
    Bundle,
    Backlog,
    Timers,
    Windows,
    Checkpoint,
}

#[derive(Debug)]
pub struct NodeReport {
    pub watermark: Millis,
    /// `None` once the node is done.
    pub holder: Option<Holder>,
    pub consumed: u64,
    pub waiting_elements: u64,
    pub waiting_bytes: u64,
    /// Each task, and the input elements that it has not given up.
    pub running: Vec<(TaskId, u64)>,
    pub is_held_back: bool,
}

impl Scheduler {
    /// One for each node.
    pub fn report(&self, now: Millis) -> Vec<NodeReport> {
        let mut running = vec![Vec::new(); self.nodes.len()];
        for (id, task) in &self.running {
            running[task.node.0].push((*id, task.claim.elements() as u64));
        }
        let report = |(id, running): (NodeId, Vec<_>)| {
            let node = &self.nodes[id.0];
            let (waiting_elements, waiting_bytes) = node.waiting();
            NodeReport {
                watermark: node.output,
                holder: (node.output != END).then(|| self.holder(id, !running.is_empty())),
                consumed: node.consumed,
                waiting_elements,
                waiting_bytes,
                running,
                is_held_back: waiting_elements > 0 && self.is_held_back(id, now),
            }
        };
        self.plan.ids().zip(running).map(report).collect()
    }

    fn holder(&self, id: NodeId, is_running: bool) -> Holder {
        let (planned, node) = (&self.plan[id], &self.nodes[id.0]);
        let earliest =
            |nodes: &mut dyn Iterator<Item = NodeId>| nodes.min_by_key(|id| self.nodes[id.0].output);
        if let Queue::Keyed(queue) = &node.queue
            && queue.hold().is_some_and(|hold| hold < node.input)
        {
            return match planned.kind {
                _ if is_running => Holder::Bundle,
                NodeKind::Group(_) => Holder::Windows,
                _ => Holder::Timers,
            };
        }
        let Some(producer) = earliest(&mut planned.producers.iter().copied()) else { return Holder::Source };
        if node.input >= node.upstream {
            let is_unsaved = node.upstream < self.nodes[producer.0].output;
            return if is_unsaved { Holder::Checkpoint } else { Holder::Upstream(producer) };
        }
        let is_gated = node.gate.as_ref().is_some_and(|gate| !gate.is_empty());
        match earliest(&mut planned.side_inputs().iter().map(|side| side.view)) {
            Some(view) if is_gated => Holder::SideInput(view),
            _ if planned.is_unbounded_source() => Holder::Source,
            _ if is_running => Holder::Bundle,
            _ => Holder::Backlog,
        }
    }
}

impl NodeState {
    /// The elements and bytes that no task has taken yet.
    fn waiting(&self) -> (u64, u64) {
        let queued: Box<dyn Iterator<Item = &Input>> = match &self.queue {
            Queue::Plain(queue) => Box::new(queue.waiting().map(|(input, _)| input)),
            Queue::Keyed(queue) => Box::new(queue.waiting().map(|(_, input)| input)),
            Queue::Source(_) | Queue::View(_) => Box::new(std::iter::empty()),
        };
        let gated = self.gate.iter().flat_map(|gate| gate.waiting().map(|(_, input)| input));
        let unsaved = self.unsaved.iter().flat_map(|unsaved| &unsaved.arrivals);
        queued
            .chain(gated)
            .map(|input| (input.slice.count(), input.slice.estimated_bytes()))
            .chain(unsaved.map(|(_, block)| (block.count(), block.bytes())))
            .fold((0, 0), |(elements, bytes), more| (elements + more.0 as u64, bytes + more.1 as u64))
    }
}
