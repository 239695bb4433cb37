//! Moves encoded elements from a producer to its consumers, and groups them by key.
//!
//! The [`Router`] cuts a task's output into blocks the way each consumer needs them. [`group`] is
//! the other side: it turns the blocks of some shards into panes.

mod complete;
mod incremental;
mod merging;
mod panes;
mod partition;
mod router;
mod stored;

pub use merging::{Merge, WindowMerger};
pub(crate) use partition::Partitioner;
pub use partition::{SHARDS, shard_of};
pub use router::{Router, Routing};
pub use stored::GroupShard;

use crate::Result;
use crate::plan::{NodeId, Plan};
use crate::store::{Block, Store};
use crate::task::{Commit, KeyedWork};
use crate::windowing::Merging;
use panes::PaneWriter;

/// Runs a grouping task. If it fails with [`crate::Error::Worker`], no shard has changed.
pub fn group(
    plan: &std::sync::Arc<Plan>,
    node: NodeId,
    work: KeyedWork<GroupShard>,
    store: &Store,
    merger: &mut dyn WindowMerger,
) -> Result<Commit> {
    let grouping = &plan[node];
    let mut panes = PaneWriter::new(Router::new(plan.clone(), node, store.clone()), grouping, store);
    let mut commit = Commit::default();
    if grouping.waits_for_end {
        for shard in work.shards {
            complete::group(shard.blocks, grouping, store, merger, &mut panes)?;
        }
    } else {
        let step = incremental::Step {
            coder: &grouping.input,
            windowing: &grouping.windowing,
            clocks: work.clocks,
            store,
        };
        let asks_sdk = grouping.windowing.merging == Merging::Custom;
        let mut all_merges = Vec::new();
        for shard in &work.shards {
            let mut state = shard.state.lock();
            state.open(grouping, store)?;
            state.load_keys(if asks_sdk { &shard.blocks } else { &[] }, grouping)?;
            all_merges.push(state.cells.find_merges(&shard.blocks, &step, merger)?);
        }
        for (shard, mut merges) in work.shards.iter().zip(all_merges) {
            let (mut state, mut rest) = (shard.state.lock(), &shard.blocks[..]);
            loop {
                // A large backlog goes in by parts, between which its windows may leave memory.
                let blocks = take_part(&mut rest, if asks_sdk { usize::MAX } else { store.task_cells() });
                state.load_keys(blocks, grouping)?;
                commit.dropped_late +=
                    state.take_in(blocks, std::mem::take(&mut merges), &step, &mut panes)?;
                if rest.is_empty() && !state.load_due(work.clocks, store.task_cells(), grouping)? {
                    break;
                }
            }
            commit.shards.push(state.close(shard.id, grouping)?);
        }
    }
    commit.deliveries = panes.finish()?;
    Ok(commit)
}

/// Takes blocks from the front until they have `elements`.
fn take_part<'a>(blocks: &mut &'a [Block], elements: usize) -> &'a [Block] {
    let (mut count, mut total) = (0, 0);
    while let Some(block) = blocks.get(count).filter(|_| total < elements) {
        (count, total) = (count + 1, total + block.count());
    }
    blocks.split_off(..count).unwrap_or_default()
}

/// Runs a task that outputs fixed elements.
pub fn emit(plan: &std::sync::Arc<Plan>, node: NodeId, elements: &[u8], store: &Store) -> Result<Commit> {
    let mut router = Router::new(plan.clone(), node, store.clone());
    router.write(0, elements)?;
    Ok(Commit { deliveries: router.finish()?, ..Commit::default() })
}
