//! Finds a key that has much of a node's input. Counting by shard needs only block handles, and a
//! few blocks are read only when one shard stands out.

use std::collections::HashMap;
use std::time::Duration;

use gantry_core::coder::ElementCoder;
use gantry_core::preview::{self, Format};
use gantry_core::shuffle::SHARDS;
use gantry_core::store::Block;
use gantry_core::task::{BundleInput, BundleWork, ShardId, ShardWork, Task, Work};
use tokio::time::Instant;

const HOT_SHARE: f64 = 0.2;
const FEWEST_ELEMENTS: f64 = 200.0;
/// Or shards that are about even would be probed in turns.
const CLEAR_LEAD: f64 = 1.25;
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBED_BLOCKS: usize = 8;
const HALF_LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct KeyLoad {
    /// Elements by shard. Empty for a node without keys.
    shards: Vec<f64>,
    total: f64,
    probed: Option<(ShardId, Instant)>,
    pub top: Option<TopKey>,
}

pub struct Probe {
    shard: ShardId,
    blocks: Vec<Block>,
}

pub struct TopKey {
    shard: ShardId,
    key: String,
    share_of_shard: f64,
}

impl KeyLoad {
    pub fn count(&mut self, task: &Task, now: Instant) -> Option<Probe> {
        match &task.work {
            Work::Group(work) => self.count_shards(&work.shards, now),
            Work::Bundle(BundleWork { input: BundleInput::Stateful { work, .. }, .. }) => {
                self.count_shards(&work.shards, now)
            }
            _ => None,
        }
    }

    fn count_shards<S>(&mut self, shards: &[ShardWork<S>], now: Instant) -> Option<Probe> {
        self.shards.resize(SHARDS, 0.0);
        for shard in shards {
            let elements = shard.blocks.iter().map(Block::count).sum::<usize>() as f64;
            self.shards[usize::from(shard.id.0)] += elements;
            self.total += elements;
        }
        let load = |shard: ShardId| self.shards[usize::from(shard.0)];
        let heaviest = shards
            .iter()
            .filter(|shard| !shard.blocks.is_empty())
            .max_by(|a, b| load(a.id).total_cmp(&load(b.id)))?;
        let is_due = self.probed.is_none_or(|(shard, when)| {
            load(heaviest.id) > load(shard) * CLEAR_LEAD
                || (shard == heaviest.id && now - when >= PROBE_INTERVAL)
        });
        if !is_due || load(heaviest.id) < FEWEST_ELEMENTS.max(self.total * HOT_SHARE) {
            return None;
        }
        self.probed = Some((heaviest.id, now));
        let blocks = heaviest.blocks.iter().step_by(heaviest.blocks.len().div_ceil(PROBED_BLOCKS));
        Some(Probe { shard: heaviest.id, blocks: blocks.cloned().collect() })
    }

    /// In a stream, old input counts less and less.
    pub fn fade(&mut self, elapsed: Duration) {
        let factor = 0.5f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        self.shards.iter_mut().chain([&mut self.total]).for_each(|load| *load *= factor);
    }

    /// The key and its share, given how many elements have not been counted yet.
    pub fn hot_key(&self, uncounted: u64) -> Option<(&str, f64)> {
        let top = self.top.as_ref()?;
        let elements = self.shards[usize::from(top.shard.0)] * top.share_of_shard;
        let share = elements / (self.total + uncounted as f64);
        (share >= HOT_SHARE && elements >= FEWEST_ELEMENTS / 2.0).then_some((&top.key, share))
    }
}

impl Probe {
    pub fn top_key(self, coder: &ElementCoder) -> Option<TopKey> {
        let loaded: Vec<_> = self.blocks.iter().filter_map(|block| block.load().ok()).collect();
        let mut counts = HashMap::<&[u8], usize>::new();
        for bytes in &loaded {
            let counted = coder.scan(bytes, |element| {
                *counts.entry(element.key).or_default() += 1;
                Ok(())
            });
            counted.ok()?;
        }
        let (key, count) = counts.iter().max_by_key(|(_, count)| **count)?;
        Some(TopKey {
            shard: self.shard,
            key: Format::of_shape(&coder.key).show(key).unwrap_or_else(|| preview::raw(key)),
            share_of_shard: *count as f64 / counts.values().sum::<usize>() as f64,
        })
    }
}
