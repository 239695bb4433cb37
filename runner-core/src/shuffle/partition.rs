//! Cuts a stream of elements into labelled blocks.

use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Routing;
use crate::coder::{Element, ElementCoder};
use crate::store::{Block, BlockBuilder, PAGE_BYTES, Store};
use crate::task::{Label, ShardId};
use crate::{Error, Result};

pub const SHARDS: usize = 128;

/// Every shard has a block under construction, so these are kept smaller than others.
const KEYED_BLOCK_BYTES: usize = 64 << 10;
/// The most that unfinished blocks may hold when there is one for each of many windows.
const UNFINISHED_BYTES: usize = SHARDS * KEYED_BLOCK_BYTES;

/// The key group of an encoded key. Checkpoints depend on it.
#[inline]
pub fn shard_of(key: &[u8]) -> ShardId {
    subshard_of(key, 0)
}

#[inline]
fn subshard_of(key: &[u8], depth: u64) -> ShardId {
    ShardId((xxh3_64_with_seed(key, depth) % SHARDS as u64) as u8)
}

pub struct Partitioner {
    routing: Routing,
    /// Each depth hashes keys independently, to divide a shard further.
    depth: u64,
    store: Store,
    /// Indexed by shard, unless routing is by window.
    open: Vec<(Label, BlockBuilder)>,
    open_by_label: HashMap<Label, usize>,
    open_bytes: usize,
    /// Neighbours tend to share a label.
    last_used: usize,
    sealed: Vec<(Label, Block)>,
}

impl Partitioner {
    pub fn new(routing: Routing, depth: u64, store: Store) -> Self {
        let shards = match routing {
            Routing::Anywhere => 1,
            Routing::ByKey => SHARDS as u8,
            _ => 0,
        };
        let open = (0..shards)
            .map(|shard| (Label { shard: ShardId(shard), ..Label::default() }, BlockBuilder::default()));
        Self {
            routing,
            depth,
            store,
            open: open.collect(),
            open_by_label: HashMap::new(),
            open_bytes: 0,
            last_used: 0,
            sealed: Vec::new(),
        }
    }

    pub fn routing(&self) -> Routing {
        self.routing
    }

    /// Takes each whole element, and returns what is left: the start of an unfinished one.
    pub fn push_prefix<'data>(&mut self, coder: &ElementCoder, input: &'data [u8]) -> Result<&'data [u8]> {
        // A loop for each routing, so that an element stays in registers and unread fields cost nothing.
        match self.routing {
            Routing::Anywhere => coder.scan_prefix(input, |element| self.push_to(0, PAGE_BYTES, element)),
            Routing::ByKey => coder.scan_prefix(input, |element| {
                self.push_to(subshard_of(element.key, self.depth).0.into(), KEYED_BLOCK_BYTES, element)
            }),
            _ => coder.scan_prefix(input, |element| self.push_by_window(element)),
        }
    }

    pub fn push_block(&mut self, coder: &ElementCoder, block: &[u8]) -> Result<()> {
        if self.push_prefix(coder, block)?.is_empty() { Ok(()) } else { Err(Error::Truncated) }
    }

    #[inline(always)]
    fn push_to(&mut self, index: usize, limit: usize, element: &Element) -> Result<()> {
        // Sealing first keeps the buffer from doubling for its last element.
        if self.open[index].1.bytes().len() + element.encoded.len() > limit {
            self.seal(index, None)?;
            self.open[index].1.reserve(limit);
        }
        self.open[index].1.push(element);
        Ok(())
    }

    fn push_by_window(&mut self, element: &Element) -> Result<()> {
        let hold = element.hold();
        for window in element.windows {
            let label = Label {
                shard: if self.routing == Routing::ByKeyAndWindow {
                    shard_of(element.key)
                } else {
                    ShardId(0)
                },
                window: Some(window.owned()),
                pane: (self.routing == Routing::ValuesByPane).then_some(element.pane),
            };
            if self.open.get(self.last_used).is_none_or(|(last, _)| *last != label) {
                self.last_used = *self.open_by_label.entry(label).or_insert_with_key(|label| {
                    self.open.push((label.clone(), BlockBuilder::default()));
                    self.open.len() - 1
                });
            }
            let buffer = self.open[self.last_used].1.add(1, hold);
            match self.routing {
                Routing::Values | Routing::ValuesByPane => buffer.extend_from_slice(element.payload()),
                _ => element.put_in(*window, buffer),
            }
            self.open_bytes += element.encoded.len();
            if buffer.len() >= PAGE_BYTES {
                self.seal(self.last_used, None)?;
            }
        }
        if self.open_bytes > UNFINISHED_BYTES {
            self.seal_all(None)?;
        }
        Ok(())
    }

    fn seal(&mut self, index: usize, large_group: Option<&(u64, Vec<Block>)>) -> Result<()> {
        let (label, builder) = &mut self.open[index];
        if builder.count() > 0 {
            let (token, values) = large_group.cloned().unwrap_or_default();
            self.sealed.push((label.clone(), builder.seal_with(&self.store, token, values)?));
        }
        Ok(())
    }

    pub fn seal_all(&mut self, large_group: Option<&(u64, Vec<Block>)>) -> Result<()> {
        self.open_bytes = 0;
        (0..self.open.len()).try_for_each(|index| self.seal(index, large_group))
    }

    pub fn finish(mut self) -> Result<Vec<(Label, Block)>> {
        self.seal_all(None)?;
        Ok(self.sealed)
    }
}
