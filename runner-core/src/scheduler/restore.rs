//! Continues from a checkpoint. A restart is an update to the same pipeline.

use std::sync::Arc;

use gantry_proto::stored;

use super::input::Input;
use super::matching::{self, Renames, refuse};
use super::node::{NodeState, Queue};
use super::{Limits, Scheduler};
use crate::plan::{Node, NodeKind, Plan};
use crate::shuffle::{Partitioner, Routing, SHARDS};
use crate::store::{Checkpoint, Slice, Store};
use crate::task::{Label, ShardId};
use crate::time::{END, MAX_TIMESTAMP, Millis};
use crate::{Error, Result};

impl Scheduler {
    /// `plan` must have been made with [`Renames::pins`]. Fails with [`Error::Refused`], naming a
    /// transform, if the checkpoint does not fit it.
    pub fn restore(
        plan: Arc<Plan>,
        limits: Limits,
        (checkpoint, renames): (&Checkpoint, &Renames),
        store: &Store,
        now: Millis,
    ) -> Result<Self> {
        let predecessors = matching::predecessors(&plan, checkpoint, renames)?;
        let mut scheduler = Self::new(plan.clone(), limits);
        scheduler.scripts.restore(&checkpoint.manifest, &predecessors);
        let clock = scheduler.scripts.clock(now);
        // Whether all that a node will ever read had already gone by.
        let mut has_ended = Vec::new();
        for ((node, state), predecessor) in plan.nodes.iter().zip(&mut scheduler.nodes).zip(predecessors) {
            let stored = predecessor.map(|index| &checkpoint.manifest.nodes[index]);
            let mut producers = node.producers.iter().map(|producer| has_ended[producer.0]);
            let (name, inputs_have_ended) = (&node.identity.names[0], producers.clone().all(|ended| ended));
            match stored {
                Some(stored)
                    if stored.output == END && !inputs_have_ended && !matches!(node.kind, NodeKind::View) =>
                {
                    return refuse(name, "has ended, and cannot take new input");
                }
                Some(stored) => restore(state, stored, (node, checkpoint, store), now, clock)?,
                None if matches!(node.kind, NodeKind::View) && producers.any(|ended| ended) => {
                    return refuse(
                        name,
                        "is new, and its values have already gone by. Rename their source to read them again",
                    );
                }
                None => {}
            }
            has_ended.push(
                stored.map_or(inputs_have_ended && !node.producers.is_empty(), |stored| stored.output == END),
            );
        }
        if checkpoint.manifest.draining {
            scheduler.drain(now);
        }
        Ok(scheduler)
    }
}

pub(super) fn shard_id(number: u32) -> Result<ShardId> {
    if (number as usize) < SHARDS {
        Ok(ShardId(number as u8))
    } else {
        Err(Error::Malformed("a checkpoint has an unknown shard"))
    }
}

fn restore(
    state: &mut NodeState,
    stored: &stored::Node,
    (node, checkpoint, store): (&Node, &Checkpoint, &Store),
    now: Millis,
    clock: Millis,
) -> Result<()> {
    (state.upstream, state.input, state.output) = (stored.upstream, stored.input, stored.output);
    match &mut state.queue {
        Queue::Source(queue) => queue.clear(),
        Queue::Plain(_) => {}
        Queue::Keyed(queue) => queue.restore(&stored.shards, checkpoint)?,
        Queue::View(view) => view.restore(stored, checkpoint, clock)?,
    }
    stored.emissions.iter().for_each(|elements| state.emit(elements.clone()));
    for listed in &stored.inputs {
        let slice = Slice {
            block: checkpoint.block(listed.block)?,
            elements: listed.start as usize..listed.end as usize,
        };
        if slice.elements.is_empty() || slice.elements.end > slice.block.count() {
            return Err(Error::Malformed("a checkpoint lists elements that its block lacks"));
        }
        let hold = state.holds.at(listed.hold.min(MAX_TIMESTAMP));
        for (label, slice) in routed(slice, shard_id(listed.shard)?, node, store)? {
            let input = Input { truncated: listed.truncated, ..Input::new(slice, hold.clone(), now) };
            match (&mut state.queue, listed.resumes_at, &state.gate) {
                (Queue::Plain(queue), Some(time), None) => queue.delay(input, time),
                _ => state.admit(label, input),
            }
        }
    }
    Ok(())
}

/// Input passes its side inputs' gate again, which needs it divided by window.
fn routed(slice: Slice, shard: ShardId, node: &Node, store: &Store) -> Result<Vec<(Label, Slice)>> {
    if !matches!(node.routing, Routing::ByWindow | Routing::ByKeyAndWindow) {
        return Ok(vec![(Label { shard, ..Label::default() }, slice)]);
    }
    let mut partitioner = Partitioner::new(node.routing, 0, store.clone());
    partitioner.push_block(&node.input, &slice.load(&node.input)?)?;
    partitioner.seal_all(slice.block.group().as_ref())?;
    Ok(partitioner.finish()?.into_iter().map(|(label, block)| (label, block.into())).collect())
}
