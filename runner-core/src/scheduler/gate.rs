//! Holds a stage's input until the side input windows that it will read are ready.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::input::{Failures, Input};
use super::node::NodeState;
use crate::coder::Window;
use crate::plan::Node;
use crate::task::{Label, ShardId};
use crate::time::{END, MIN_TIMESTAMP, Millis};

pub struct Gate {
    /// By main window, unless all side inputs become ready as a whole.
    waiting: BTreeMap<Option<Window>, Vec<(ShardId, Input)>>,
    sides: Vec<Side>,
    /// Elements of expired windows whose side input was already freed, not yet reported.
    pub dropped_late: u64,
}

#[derive(Default)]
struct Side {
    mapped: BTreeMap<Window, Window>,
    /// Main windows that wait for the SDK to map them.
    unmapped: Vec<Window>,
    asking: bool,
    failures: Failures,
}

impl Gate {
    pub fn new(node: &Node) -> Self {
        Self {
            waiting: BTreeMap::new(),
            sides: node.side_inputs().iter().map(|_| Side::default()).collect(),
            dropped_late: 0,
        }
    }

    pub fn push(&mut self, label: Label, input: Input) {
        self.waiting.entry(label.window).or_default().push((label.shard, input));
    }

    pub fn waiting(&self) -> impl Iterator<Item = &(ShardId, Input)> {
        self.waiting.values().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Returns the input that may now run. `earlier` are the nodes before this one.
    pub fn release(
        &mut self,
        node: &Node,
        watermark: Millis,
        earlier: &[NodeState],
    ) -> Vec<(ShardId, Input)> {
        let mut released = Vec::new();
        self.sides.iter_mut().for_each(|side| side.unmapped.clear());
        self.waiting.retain(|window, inputs| {
            let (mut is_ready, mut is_too_late) = (true, false);
            for (side, planned) in self.sides.iter_mut().zip(node.side_inputs()) {
                let Some(view) = earlier[planned.view.0].view() else { continue };
                let Some(window) = window.as_ref().filter(|_| planned.mapper.is_some()) else {
                    is_ready &= view.is_ready(&Window::global());
                    continue;
                };
                let is_expired = watermark > node.windowing.expiry(window.max_timestamp);
                match side.mapped.get(window) {
                    Some(mapped) => {
                        is_ready &= view.is_ready(mapped);
                        is_too_late |= is_expired && view.snapshot.has_freed(mapped);
                    }
                    None if view.is_complete() && !is_expired => {}
                    None => {
                        side.unmapped.push(window.clone());
                        is_ready = false;
                    }
                }
            }
            if is_too_late {
                self.dropped_late += inputs.iter().map(|(_, input)| input.slice.count() as u64).sum::<u64>();
            } else if is_ready {
                released.append(inputs);
            }
            !is_ready && !is_too_late
        });
        released
    }

    /// Frees side windows that no main window will read again. Mappings are opaque, but they move
    /// forward with time: nothing before the side window of an expired main window is needed.
    pub fn forget_expired(&mut self, node: &Node, watermark: Millis, earlier: &mut [NodeState]) {
        for (side, planned) in self.sides.iter_mut().zip(node.side_inputs()) {
            let mut horizon = if watermark == END { END } else { MIN_TIMESTAMP };
            let is_expired = |main: &Window| {
                watermark > node.windowing.expiry(main.max_timestamp)
                    && !self.waiting.contains_key(&Some(main.clone()))
            };
            while let Some(entry) = side.mapped.first_entry().filter(|entry| is_expired(entry.key())) {
                horizon = horizon.max(entry.remove().max_timestamp);
            }
            if let Some(view) = earlier[planned.view.0].view_mut() {
                view.forget_before(horizon);
            }
        }
    }

    /// A side input with windows to map, and no question under way.
    pub fn next_question(&self) -> Option<usize> {
        self.sides.iter().position(|side| !side.asking && !side.unmapped.is_empty())
    }

    pub fn ask(&mut self, side: usize) -> Vec<Window> {
        self.sides[side].asking = true;
        self.sides[side].unmapped.clone()
    }

    pub fn answered(&mut self, side: usize, mapped: Vec<(Window, Window)>) {
        let side = &mut self.sides[side];
        (side.asking, side.failures) = (false, Failures::default());
        side.mapped.extend(mapped);
    }

    pub fn failed(&mut self, side: usize, error: Option<&str>) -> Option<Arc<str>> {
        self.sides[side].asking = false;
        self.sides[side].failures.record(error)
    }
}
