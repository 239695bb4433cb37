use std::sync::Arc;

use super::partition::Partitioner;
use crate::plan::{NodeId, Plan};
use crate::store::{Block, Store};
use crate::task::Delivery;
use crate::{Error, Result};

/// One element must fit in one gRPC message.
pub(super) const LARGEST_ELEMENT: usize = (2 << 30) - (64 << 20);

/// How a consumer needs its input divided.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    Anywhere,
    ByKey,
    /// For a stage whose side inputs become ready window by window.
    ByWindow,
    ByKeyAndWindow,
    /// For a side input: by window, with headers removed.
    Values,
    /// For a side input that is published more than once.
    ValuesByPane,
}

/// Collects the output of one task. Dropping it discards that output.
pub struct Router {
    plan: Arc<Plan>,
    node: NodeId,
    outputs: Vec<Output>,
}

struct Output {
    /// Consumers with the same routing share their blocks.
    partitioners: Vec<Partitioner>,
    /// The protocol lets an element span chunks.
    unfinished_element: Vec<u8>,
}

impl Router {
    pub fn new(plan: Arc<Plan>, node: NodeId, store: Store) -> Self {
        let outputs = plan[node].outputs.iter().map(|output| {
            let mut partitioners: Vec<Partitioner> = Vec::new();
            for routing in output.consumers.iter().map(|consumer| plan[*consumer].routing) {
                if partitioners.iter().all(|known| known.routing() != routing) {
                    partitioners.push(Partitioner::new(routing, 0, store.clone()));
                }
            }
            Output { partitioners, unfinished_element: Vec::new() }
        });
        Self { outputs: outputs.collect(), plan, node }
    }

    pub fn write(&mut self, output: usize, chunk: &[u8]) -> Result<()> {
        let coder = &self.plan[self.node].outputs[output].coder;
        let Output { partitioners, unfinished_element } = &mut self.outputs[output];
        let mut joined = std::mem::take(unfinished_element);
        if !joined.is_empty() {
            joined.extend_from_slice(chunk);
        }
        let input = if joined.is_empty() { chunk } else { &joined };
        let mut rest = &[][..];
        for partitioner in partitioners {
            rest = partitioner.push_prefix(coder, input)?;
        }
        if rest.len() > LARGEST_ELEMENT {
            return Err(Error::Refused(format!(
                "an element is larger than the limit of {LARGEST_ELEMENT} bytes"
            )));
        }
        *unfinished_element = rest.to_vec();
        Ok(())
    }

    /// Writes a grouping's element in blocks of its own, which keep its state-backed values alive.
    pub(super) fn write_large_group(&mut self, element: &[u8], group: (u64, Vec<Block>)) -> Result<()> {
        self.outputs[0].partitioners.iter_mut().try_for_each(|to| to.seal_all(None))?;
        self.write(0, element)?;
        self.outputs[0].partitioners.iter_mut().try_for_each(|to| to.seal_all(Some(&group)))
    }

    pub fn finish(&mut self) -> Result<Vec<Delivery>> {
        let mut deliveries = Vec::new();
        for (output, planned) in self.outputs.drain(..).zip(&self.plan[self.node].outputs) {
            if !output.unfinished_element.is_empty() {
                return Err(Error::Truncated);
            }
            for partitioner in output.partitioners {
                let routing = partitioner.routing();
                let blocks = partitioner.finish()?;
                for &to in planned.consumers.iter().filter(|to| self.plan[**to].routing == routing) {
                    deliveries.extend(blocks.iter().cloned().map(|(label, block)| Delivery {
                        to,
                        label,
                        block,
                    }));
                }
            }
        }
        Ok(deliveries)
    }
}
