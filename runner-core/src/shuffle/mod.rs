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

pub use incremental::GroupShard;
pub use merging::{Merge, WindowMerger};
pub use partition::{SHARDS, shard_of};
pub use router::{Router, Routing};

use crate::Result;
use crate::plan::{NodeId, Plan};
use crate::store::Store;
use crate::task::{Commit, KeyedWork};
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
        let merges =
            work.shards.iter().map(|shard| shard.state.lock().find_merges(&shard.blocks, &step, merger));
        let merges = merges.collect::<Result<Vec<_>>>()?;
        for (shard, merges) in work.shards.iter().zip(merges) {
            let mut state = shard.state.lock();
            commit.dropped_late += state.add(&shard.blocks, merges, &step)?;
            commit.wakes.push((shard.id, state.fire(&step, &mut panes)?));
        }
    }
    commit.deliveries = panes.finish()?;
    Ok(commit)
}

/// Runs a task that outputs fixed elements.
pub fn emit(plan: &std::sync::Arc<Plan>, node: NodeId, elements: &[u8], store: &Store) -> Result<Commit> {
    let mut router = Router::new(plan.clone(), node, store.clone());
    router.write(0, elements)?;
    Ok(Commit { deliveries: router.finish()?, ..Commit::default() })
}
