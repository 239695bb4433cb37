//! One node's waiting input and watermarks.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::claim::Claim;
use super::gate::Gate;
use super::input::{Hold, Holds, Input};
use super::keyed::{KeyedQueue, Progress};
use super::plain::PlainQueue;
use super::splits;
use super::unsaved::Unsaved;
use super::view::View;
use crate::coder::{Pane, put_header, wire};
use crate::plan::{Node, NodeKind};
use crate::store::Block;
use crate::task::{Commit, Label, ShardId, Split};
use crate::time::{END, MAX_TIMESTAMP, MIN_TIMESTAMP, Millis};

pub enum Queue {
    /// Elements for an impulse or a test stream to emit.
    Source(VecDeque<(Bytes, Hold)>),
    Plain(PlainQueue),
    Keyed(KeyedQueue),
    View(View),
}

pub struct NodeState {
    pub queue: Queue,
    pub gate: Option<Gate>,
    pub unsaved: Option<Unsaved>,
    pub holds: Holds,
    /// The least output watermark of its producers or, for a source, how far it has come.
    pub upstream: Millis,
    pub input: Millis,
    pub output: Millis,
    pub can_split: bool,
    /// The input elements of tasks that have committed since the job started or resumed.
    pub consumed: u64,
    is_splittable: bool,
}

impl NodeState {
    pub fn new(node: &Node, is_durable: bool) -> Self {
        let keyed = |is_grouping, sorting_delay| {
            Queue::Keyed(KeyedQueue::new(is_grouping, node.waits_for_end, sorting_delay))
        };
        let queue = match (&node.kind, node.stateful()) {
            (NodeKind::Impulse | NodeKind::Scripted, _) => Queue::Source(VecDeque::new()),
            (NodeKind::View, _) => Queue::View(View::new(if node.is_batch {
                node.windowing.for_complete_input()
            } else {
                node.windowing.clone()
            })),
            (NodeKind::Group(_), _) => keyed(true, None),
            (_, Some(stateful)) => {
                keyed(false, stateful.is_time_sorted.then_some(node.windowing.allowed_lateness))
            }
            (_, None) => Queue::Plain(PlainQueue::default()),
        };
        let mut state = Self {
            queue,
            gate: (!node.side_inputs().is_empty()).then(|| Gate::new(node)),
            unsaved: (is_durable && node.needs_stable_input)
                .then(|| Unsaved::new(matches!(node.kind, NodeKind::View))),
            holds: Holds::default(),
            upstream: MIN_TIMESTAMP,
            input: MIN_TIMESTAMP,
            output: MIN_TIMESTAMP,
            can_split: true,
            consumed: 0,
            is_splittable: node.splittable().is_some(),
        };
        if matches!(node.kind, NodeKind::Impulse) {
            let mut element = Vec::new();
            put_header(&mut element, MIN_TIMESTAMP, &[], &Pane::UNFIRED);
            wire::put_prefixed(&mut element, &[]);
            state.emit(element.into());
            state.upstream = END;
        }
        state
    }

    pub fn view(&self) -> Option<&View> {
        if let Queue::View(view) = &self.queue { Some(view) } else { None }
    }

    pub fn view_mut(&mut self) -> Option<&mut View> {
        if let Queue::View(view) = &mut self.queue { Some(view) } else { None }
    }

    pub fn emit(&mut self, elements: Bytes) {
        if let Queue::Source(queue) = &mut self.queue {
            queue.push_back((elements, self.holds.at(self.output.min(MAX_TIMESTAMP))));
        }
    }

    pub fn receive(&mut self, label: Label, block: Block, now: Millis, clock: Millis) {
        match &mut self.unsaved {
            Some(unsaved) => unsaved.push(label, block),
            None => self.accept(label, block, now, clock),
        }
    }

    pub fn accept(&mut self, label: Label, block: Block, now: Millis, clock: Millis) {
        if let Queue::View(view) = &mut self.queue {
            return view.receive(label, block, clock);
        }
        let hold = self.holds.at(self.hold_for(&block));
        self.admit(label, Input::new(block, hold, now));
    }

    /// Elements that arrive late hold nothing back, or a steady trickle of them would stall time.
    pub fn hold_for(&self, block: &Block) -> Millis {
        let earliest = match &self.queue {
            Queue::Keyed(queue) => queue.earliest_hold(self.upstream),
            _ => self.upstream,
        };
        block.hold().max(earliest).min(MAX_TIMESTAMP)
    }

    pub fn admit(&mut self, label: Label, input: Input) {
        match &mut self.gate {
            Some(gate) => gate.push(label, input),
            None => self.enqueue(label.shard, input),
        }
    }

    fn enqueue(&mut self, shard: ShardId, input: Input) {
        match &mut self.queue {
            Queue::Plain(queue) => queue.ready.push_back(input),
            Queue::Keyed(queue) => queue.push(shard, input),
            Queue::Source(_) | Queue::View(_) => {}
        }
    }

    /// `earlier` are the nodes before this one, already advanced.
    pub fn advance(&mut self, node: &Node, earlier: &mut [NodeState], now: Millis, clock: Millis) {
        if !matches!(self.queue, Queue::Source(_)) {
            let latest =
                node.producers.iter().map(|producer| earlier[producer.0].output).min().unwrap_or(END);
            self.upstream =
                self.upstream.max(self.unsaved.as_mut().map_or(latest, |unsaved| unsaved.watermark(latest)));
        }
        for (shard, input) in
            self.gate.as_mut().map(|gate| gate.release(node, self.output, earlier)).unwrap_or_default()
        {
            self.enqueue(shard, Input { arrived: now, ..input });
        }
        self.input = self.input.max(self.upstream.min(self.holds.earliest().unwrap_or(END)));
        let mut output = self.input;
        match &mut self.queue {
            Queue::Source(_) => {}
            Queue::Plain(queue) => queue.resume_due(now),
            Queue::View(view) => view.advance(self.input, clock),
            Queue::Keyed(queue) => {
                if self.input == END {
                    queue.discard_finished();
                }
                output = output.min(queue.hold().unwrap_or(END));
            }
        }
        if output == END || !node.is_batch {
            self.output = self.output.max(output);
        }
        if let Some(gate) = &mut self.gate {
            gate.forget_expired(node, self.output, earlier);
        }
    }

    pub fn progress(&self, clock: Millis) -> Progress {
        // Input that waits at the gate has not arrived, as far as the queue can tell.
        let is_held = self.gate.as_ref().is_some_and(|gate| !gate.is_empty());
        Progress { upstream: if is_held { self.input } else { self.upstream }, input: self.input, clock }
    }

    /// Whether a task could start, given a worker.
    pub fn has_work(&self, clock: Millis) -> bool {
        if self.output == END {
            return false;
        }
        self.gate.as_ref().is_some_and(|gate| gate.next_question().is_some())
            || match &self.queue {
                Queue::Source(queue) => !queue.is_empty(),
                Queue::Plain(queue) => !queue.ready.is_empty(),
                Queue::Keyed(queue) => !queue.ready(self.progress(clock)).is_empty(),
                Queue::View(_) => false,
            }
    }

    /// The size of the input that could run, and when the oldest of it arrived.
    pub fn backlog(&self, counts_unsaved: bool) -> (usize, Option<Millis>) {
        let (bytes, oldest) = match &self.queue {
            Queue::Plain(queue) => (queue.ready.bytes(), queue.ready.front().map(|input| input.arrived)),
            Queue::Keyed(queue) if queue.keeps_up() => queue.backlog(),
            _ => return (0, None),
        };
        (bytes + self.unsaved.as_ref().filter(|_| counts_unsaved).map_or(0, |unsaved| unsaved.bytes), oldest)
    }

    /// The next processing time that matters here.
    pub fn next_timer(&self, clock: Millis) -> Option<Millis> {
        match &self.queue {
            Queue::Keyed(queue) => queue.next_timer(clock),
            Queue::View(view) => view.next_timer(clock),
            Queue::Source(_) | Queue::Plain(_) => None,
        }
    }

    pub fn next_resume(&self) -> Option<Millis> {
        if let Queue::Plain(queue) = &self.queue { queue.next_resume() } else { None }
    }

    pub fn commit(&mut self, claim: Claim, commit: Commit, now: Millis) {
        self.consumed += claim.elements() as u64;
        match (claim, &mut self.queue, &mut self.gate) {
            (Claim::Plain(claim), Queue::Plain(queue), _) => {
                queue.commit(claim, commit.residuals, &mut self.holds, now)
            }
            (Claim::Shards(claimed), Queue::Keyed(queue), _) => {
                for (shard, block) in commit.deferred {
                    queue.push(shard, Input::new(block.clone(), self.holds.at(block.hold()), now));
                }
                queue.commit(claimed, commit.shards);
            }
            (Claim::Mapping { side_input }, _, Some(gate)) => {
                gate.answered(side_input, commit.mapped_windows)
            }
            _ => {}
        }
    }

    /// Returns the first error if the work has no attempt left.
    pub fn put_back(&mut self, claim: Claim, error: Option<&str>) -> Option<Arc<str>> {
        match (claim, &mut self.queue, &mut self.gate) {
            (Claim::Plain(claim), Queue::Plain(queue), _) => queue.put_back(claim, error),
            (Claim::Shards(claimed), Queue::Keyed(queue), _) => queue.put_back(claimed, error),
            (Claim::Mapping { side_input }, _, Some(gate)) => gate.failed(side_input, error),
            _ => error.map(Arc::from),
        }
    }

    pub fn split(&mut self, claim: &mut Claim, split: Option<Split>, now: Millis) {
        if let (Claim::Plain(claim), Queue::Plain(queue)) = (claim, &mut self.queue) {
            splits::schedule_next(claim, split.is_some(), now);
            if let Some(split) = split {
                queue.split(claim, split, &mut self.holds, now);
            }
        }
    }

    pub fn drain(&mut self) {
        if let (Queue::Plain(queue), true) = (&mut self.queue, self.is_splittable) {
            queue.start_truncating();
        }
    }
}
