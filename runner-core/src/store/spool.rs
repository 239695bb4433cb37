use bytes::Bytes;

use super::{Block, BlockBuilder, Store};
use crate::Result;
use crate::time::MAX_TIMESTAMP;

/// The size at which a page of the state API is cut, at the next boundary between values.
pub const PAGE_BYTES: usize = 1 << 20;

/// A growing list of encoded values. Its full pages move to the store, so it can outgrow memory.
#[derive(Clone, Debug, Default)]
pub struct Spool {
    full: Vec<Block>,
    last: BlockBuilder,
}

impl Spool {
    #[inline]
    pub fn push(&mut self, value: &[u8], store: &Store) -> Result<()> {
        self.extend(value, 1, store)
    }

    #[inline]
    pub fn extend(&mut self, values: &[u8], count: usize, store: &Store) -> Result<()> {
        self.last.add(count, MAX_TIMESTAMP).extend_from_slice(values);
        if self.last.bytes().len() >= PAGE_BYTES.min(store.task_bytes()) {
            self.full.push(self.last.seal(store)?);
        }
        Ok(())
    }

    /// Takes in the values of `other`, in no particular order.
    pub fn absorb(&mut self, mut other: Spool, store: &Store) -> Result<()> {
        if other.bytes() > self.bytes() {
            std::mem::swap(self, &mut other);
        }
        self.full.append(&mut other.full);
        self.extend(other.last.bytes(), other.last.count(), store)
    }

    pub fn count(&self) -> usize {
        self.full.iter().map(Block::count).sum::<usize>() + self.last.count()
    }

    pub fn bytes(&self) -> usize {
        self.full.iter().map(Block::bytes).sum::<usize>() + self.last.bytes().len()
    }

    pub fn pages(&self) -> usize {
        self.full.len() + usize::from(self.last.count() > 0)
    }

    /// A page past the end is empty.
    pub fn page(&self, index: usize) -> Result<Bytes> {
        match self.full.get(index) {
            Some(block) => block.load(),
            None if index == self.full.len() => Ok(Bytes::copy_from_slice(self.last.bytes())),
            None => Ok(Bytes::new()),
        }
    }

    pub fn put_all(&self, output: &mut Vec<u8>) -> Result<()> {
        for block in &self.full {
            output.extend_from_slice(&block.load()?);
        }
        output.extend_from_slice(self.last.bytes());
        Ok(())
    }
}

impl FromIterator<Block> for Spool {
    fn from_iter<I: IntoIterator<Item = Block>>(pages: I) -> Self {
        Self { full: pages.into_iter().collect(), last: BlockBuilder::default() }
    }
}
