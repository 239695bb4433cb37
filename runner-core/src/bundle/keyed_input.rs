//! Chooses what a stateful bundle gets: due timers, or the elements that are neither expired nor,
//! for time-sorted input, still waiting for earlier ones.

use super::Input;
use crate::Result;
use crate::agenda::Address;
use crate::plan::Node;
use crate::state::{StateShard, Transaction};
use crate::store::{Block, BlockBuilder, PAGE_BYTES, Store};
use crate::task::{Commit, KeyedWork, Sorted};
use crate::time::Millis;

pub fn prepare(
    work: KeyedWork<StateShard>,
    node: &Node,
    store: &Store,
    input: &mut Input,
    commit: &mut Commit,
) -> Result<Transaction> {
    let stateful = node.keyed_stage()?;
    let states = work.shards.iter().map(|shard| (shard.id, shard.state.clone())).collect();
    let mut transaction = Transaction::new(states, work.clocks, node, store)?;
    let timers_per_shard = store.task_cells().div_ceil(work.shards.len().max(1));
    let is_expired = |max_timestamp| work.clocks.watermark > node.windowing.expiry(max_timestamp);
    for shard in work.shards {
        // A shard gets timers or elements, never both: an element may clear a timer that is due.
        if shard.blocks.is_empty() {
            transaction.fire_timers(shard.id, timers_per_shard, node, &mut input.timers)?;
        }
        let mut blocks = shard.blocks;
        if let Some(span) = &shard.sorted {
            let waiting;
            (blocks, waiting) = sort(&blocks, span, node, store, &mut commit.dropped_late)?;
            commit.deferred.extend(waiting.map(|block| (shard.id, block)));
        }
        for mut block in blocks {
            if is_expired(block.hold()) {
                block = without_expired(&block, node, store, is_expired, &mut commit.dropped_late)?;
            }
            if stateful.expiry_family.is_some() {
                node.input.scan(&block.load()?, |element| {
                    for window in element.windows {
                        transaction.touch(Address { window: window.owned(), key: element.key.into() });
                    }
                    Ok(())
                })?;
            }
            input.elements.extend((block.count() > 0).then(|| block.into()));
        }
    }
    Ok(transaction)
}

fn without_expired(
    block: &Block,
    node: &Node,
    store: &Store,
    is_expired: impl Fn(Millis) -> bool,
    dropped: &mut u64,
) -> Result<Block> {
    let mut kept = BlockBuilder::default();
    node.input.scan(&block.load()?, |element| {
        let hold = element.hold();
        for window in element.windows {
            if is_expired(window.max_timestamp) {
                *dropped += 1;
            } else {
                element.put_in(*window, kept.add(1, hold));
            }
        }
        Ok(())
    })?;
    kept.seal(store)
}

/// Returns the elements within `span` in order, and those after it.
fn sort(
    blocks: &[Block],
    span: &Sorted,
    node: &Node,
    store: &Store,
    dropped: &mut u64,
) -> Result<(Vec<Block>, Option<Block>)> {
    let loaded = blocks.iter().map(Block::load).collect::<Result<Vec<_>>>()?;
    let (mut due, mut waiting) = (Vec::new(), BlockBuilder::default());
    for (block, not_before) in loaded.iter().zip(&span.not_before) {
        node.input.scan(block, |element| {
            match element.hold() {
                time if time < *not_before => *dropped += 1,
                time if time < span.end => due.push((time, element.encoded)),
                _ => waiting.push(element),
            }
            Ok(())
        })?;
    }
    due.sort_by_key(|(time, _)| *time);
    let (mut sorted, mut page) = (Vec::new(), BlockBuilder::default());
    for (time, encoded) in due {
        page.add(1, time).extend_from_slice(encoded);
        if page.bytes().len() >= PAGE_BYTES {
            sorted.push(page.seal(store)?);
        }
    }
    sorted.push(page.seal(store)?);
    Ok((sorted, (waiting.count() > 0).then(|| waiting.seal(store)).transpose()?))
}
