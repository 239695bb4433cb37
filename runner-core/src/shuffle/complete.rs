//! Groups a shard whose input is all there, into one on-time pane for each key and window.
//!
//! A shard that fits in memory is grouped in place, with no allocation per key. A larger one is
//! divided by another hash first. What cannot be divided is a few hot keys: those, and windows that
//! merge, go through the incremental grouping, whose values spill.

use hashbrown::hash_table::{Entry, HashTable};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::incremental::{GroupCells, Step};
use super::panes::PaneWriter;
use super::partition::{Partitioner, SHARDS};
use super::{Routing, WindowMerger};
use crate::Result;
use crate::coder::Pane;
use crate::plan::Node;
use crate::store::{Block, Store};
use crate::task::Clocks;
use crate::time::{MIN_TIMESTAMP, Millis};
use crate::windowing::Merging;

pub fn group(
    blocks: Vec<Block>,
    node: &Node,
    store: &Store,
    merger: &mut dyn WindowMerger,
    panes: &mut PaneWriter,
) -> Result<()> {
    let size = |blocks: &[Block]| blocks.iter().map(Block::bytes).sum::<usize>();
    // Each part has the depth at which to divide it, or none if dividing did not help.
    let mut parts = vec![(blocks, Some(1))];
    while let Some((blocks, depth)) = parts.pop() {
        let bytes = size(&blocks);
        let fits = bytes <= store.task_bytes();
        match depth {
            _ if fits && node.windowing.merging == Merging::None => group_in_place(&blocks, node, panes)?,
            Some(depth) if !fits => {
                for part in divide(blocks, depth, node, store)?.into_iter().filter(|part| !part.is_empty()) {
                    let shrank = size(&part) < bytes / 10 * 9;
                    parts.push((part, shrank.then_some(depth + 1)));
                }
            }
            _ => group_incrementally(&blocks, node, store, merger, panes)?,
        }
    }
    Ok(())
}

fn divide(blocks: Vec<Block>, depth: u64, node: &Node, store: &Store) -> Result<Vec<Vec<Block>>> {
    let mut partitioner = Partitioner::new(Routing::ByKey, depth, store.transient());
    for block in blocks {
        partitioner.push_block(&node.input, &block.load()?)?;
    }
    let mut parts = vec![Vec::new(); SHARDS];
    for (label, block) in partitioner.finish()? {
        parts[usize::from(label.shard.0)].push(block);
    }
    Ok(parts)
}

fn group_incrementally(
    blocks: &[Block],
    node: &Node,
    store: &Store,
    merger: &mut dyn WindowMerger,
    panes: &mut PaneWriter,
) -> Result<()> {
    let clocks = Clocks {
        watermark: MIN_TIMESTAMP - 1,
        upstream: MIN_TIMESTAMP,
        now: 0,
        simulated: false,
        draining: false,
    };
    let step = Step { coder: &node.input, windowing: &node.windowing.for_complete_input(), clocks, store };
    let mut shard = GroupCells::default();
    let merges = shard.find_merges(blocks, &step, merger)?;
    shard.add(blocks, merges, &step)?;
    shard.finish(&step, panes)
}

struct Group<'a> {
    hash: u64,
    key: &'a [u8],
    window: &'a [u8],
    timestamp: Millis,
    count: usize,
    /// The ends of this group's linked list of values.
    first: usize,
    last: usize,
}

fn group_in_place(blocks: &[Block], node: &Node, panes: &mut PaneWriter) -> Result<()> {
    // Unlike any depth, so that the keys of a shard do not share the low bits of this hash.
    const SEED: u64 = u64::MAX;
    let loaded = blocks.iter().map(Block::load).collect::<Result<Vec<_>>>()?;
    let output_time = node.windowing.output_time;
    let mut index: HashTable<usize> = HashTable::new();
    let mut groups: Vec<Group> = Vec::new();
    let mut values: Vec<(&[u8], usize)> = Vec::with_capacity(blocks.iter().map(Block::count).sum());
    for block in &loaded {
        node.input.scan(block, |element| {
            for window in element.windows {
                let hash = match window.encoded {
                    [] => xxh3_64_with_seed(element.key, SEED),
                    encoded => xxh3_64_with_seed(element.key, xxh3_64_with_seed(encoded, SEED)),
                };
                // If one window takes no bytes, all are the global one.
                let is_same = |at: &usize| {
                    groups[*at].key == element.key
                        && (window.encoded.is_empty() || groups[*at].window == window.encoded)
                };
                let timestamp = |so_far| output_time.combine(so_far, element.timestamp, window.max_timestamp);
                let next = values.len();
                values.push((element.value, 0));
                match index.entry(hash, is_same, |at| groups[*at].hash) {
                    Entry::Occupied(at) => {
                        let group = &mut groups[*at.get()];
                        values[group.last].1 = next;
                        group.last = next;
                        group.count += 1;
                        group.timestamp = timestamp(Some(group.timestamp));
                    }
                    Entry::Vacant(place) => {
                        place.insert(groups.len());
                        let (key, window, timestamp) = (element.key, window.encoded, timestamp(None));
                        groups.push(Group {
                            hash,
                            key,
                            window,
                            timestamp,
                            count: 1,
                            first: next,
                            last: next,
                        });
                    }
                }
            }
            Ok(())
        })?;
    }
    for group in groups {
        let output = panes.start(group.key, group.window, group.timestamp, &Pane::ONLY, group.count)?;
        let mut at = group.first;
        for _ in 0..group.count {
            output.extend_from_slice(values[at].0);
            at = values[at].1;
        }
    }
    Ok(())
}
