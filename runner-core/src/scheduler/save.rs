//! Lists everything that a job has committed. Running tasks count as not yet started.

use gantry_proto::stored;

use super::Scheduler;
use super::claim::Claim;
use super::input::Input;
use super::node::{NodeState, Queue};
use crate::store::Checkpoint;
use crate::task::ShardId;
use crate::time::Millis;

impl Scheduler {
    /// Whether some input waits for a checkpoint.
    pub fn needs_checkpoint(&self) -> bool {
        self.nodes.iter().any(|node| node.unsaved.as_ref().is_some_and(|unsaved| unsaved.is_waiting()))
    }

    /// It reads no data. Report [`Self::checkpoint_saved`] before taking the next.
    pub fn checkpoint(&mut self) -> Checkpoint {
        let mut checkpoint = Checkpoint::default();
        for (id, state) in self.plan.ids().zip(&mut self.nodes) {
            let claims =
                self.running.values().filter(|running| running.node == id).map(|running| &running.claim);
            let node = stored::Node {
                identity: Some(self.plan[id].identity.clone()),
                ..save(state, claims, &mut checkpoint)
            };
            checkpoint.manifest.nodes.push(node);
        }
        checkpoint.manifest.draining = self.draining;
        self.scripts.save(&mut checkpoint.manifest);
        checkpoint
    }

    pub fn checkpoint_saved(&mut self, now: Millis) {
        let clock = self.scripts.clock(now);
        for node in &mut self.nodes {
            for (label, block) in node.unsaved.as_mut().map(|unsaved| unsaved.saved()).unwrap_or_default() {
                node.accept(label, block, now, clock);
            }
        }
    }
}

fn save<'a>(
    state: &mut NodeState,
    claims: impl Iterator<Item = &'a Claim>,
    checkpoint: &mut Checkpoint,
) -> stored::Node {
    let mut node = stored::Node {
        upstream: state.upstream,
        input: state.input,
        output: state.output,
        ..Default::default()
    };
    // The order is that of arrival, which a key's elements keep.
    let mut inputs: Vec<(ShardId, &Input, Option<Millis>)> = Vec::new();
    for claim in claims {
        match claim {
            Claim::Emit { elements, .. } => node.emissions.push(elements.clone()),
            Claim::Plain(claim) => inputs.extend(claim.kept().map(|input| (ShardId(0), input, None))),
            Claim::Shards(shards) => inputs
                .extend(shards.iter().flat_map(|(id, inputs)| inputs.iter().map(|input| (*id, input, None)))),
            Claim::Mapping { .. } => {}
        }
    }
    match &state.queue {
        Queue::Source(queue) => node.emissions.extend(queue.iter().map(|(elements, _)| elements.clone())),
        Queue::Plain(queue) => {
            inputs.extend(queue.waiting().map(|(input, resume)| (ShardId(0), input, resume)))
        }
        Queue::Keyed(queue) => {
            inputs.extend(queue.waiting().map(|(id, input)| (id, input, None)));
            node.shards = queue.save(checkpoint);
        }
        Queue::View(view) => view.save(&mut node, checkpoint),
    }
    inputs.extend(state.gate.iter().flat_map(|gate| gate.waiting()).map(|(id, input)| (*id, input, None)));
    for (shard, input, resumes_at) in inputs {
        node.inputs.push(stored::Input {
            block: checkpoint.add(&input.slice.block),
            start: input.slice.elements.start as u32,
            end: input.slice.elements.end as u32,
            hold: input.hold.at(),
            shard: shard.0.into(),
            truncated: input.truncated,
            resumes_at,
        });
    }
    for (label, block) in state.unsaved.iter().flat_map(|unsaved| &unsaved.arrivals) {
        match state.queue {
            Queue::View(_) => node.arrivals.push(super::view::save_values(label, block, checkpoint)),
            _ => node.inputs.push(stored::Input {
                block: checkpoint.add(block),
                end: block.count() as u32,
                hold: state.hold_for(block),
                shard: label.shard.0.into(),
                ..Default::default()
            }),
        }
    }
    state.unsaved.iter_mut().for_each(|unsaved| unsaved.start_saving());
    node
}
