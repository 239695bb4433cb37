use bytes::Bytes;

use super::{Block, BlockBuilder, Store};
use crate::Result;
use crate::coder::wire;
use crate::cold::Row;
use crate::time::MAX_TIMESTAMP;

/// The size at which a page of the state API is cut, at the next boundary between values.
pub const PAGE_BYTES: usize = 1 << 20;

/// A stored row holds this much of a list itself. The rest is in blocks, which are written once.
const INLINE_BYTES: usize = 1 << 10;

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

    /// Small pages at the end are joined as they double, so that there are few and each byte is
    /// copied only a few times.
    fn seal_last(&mut self, store: &Store) -> Result<()> {
        let mut page = std::mem::take(&mut self.last);
        let is_small =
            |block: &Block, next: usize| block.bytes() <= 2 * next && block.bytes() + next <= PAGE_BYTES;
        while let Some(block) = self.full.pop_if(|block| is_small(block, page.bytes().len())) {
            let later = std::mem::take(&mut page);
            page.add(block.count() + later.count(), MAX_TIMESTAMP)
                .extend([&block.load()?, later.bytes()].concat());
        }
        self.full.push(page.seal(store)?);
        Ok(())
    }

    pub fn into_pages(mut self, store: &Store) -> Result<Vec<Block>> {
        self.seal_last(store)?;
        Ok(self.full)
    }

    /// A row whose value is `prefix`, the number of values that the row holds itself, and those.
    pub(crate) fn write_row(
        &mut self,
        (cell, name): (&[u8], &[u8]),
        mut prefix: Vec<u8>,
        store: &Store,
    ) -> Result<Row> {
        if self.last.bytes().len() > INLINE_BYTES {
            self.seal_last(store)?;
        }
        wire::put_varint(&mut prefix, self.last.count() as i64);
        prefix.extend_from_slice(self.last.bytes());
        Ok(Row::new(cell, name, Some(&prefix), self.full.clone()))
    }

    /// `value` is what follows the prefix.
    pub(crate) fn from_row(mut value: &[u8], row: &Row) -> Result<Self> {
        let mut spool: Self = row.attached.iter().cloned().collect();
        spool.last.add(wire::varint(&mut value)? as u32 as usize, MAX_TIMESTAMP).extend_from_slice(value);
        Ok(spool)
    }

    /// The memory that no block accounts for.
    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>() + self.last.bytes().len() * 3 / 2
    }

    /// The page that has the byte at `offset`, from there on. It is empty past the end.
    pub fn bytes_from(&self, mut offset: usize) -> Result<Bytes> {
        for block in &self.full {
            match offset.checked_sub(block.bytes()) {
                Some(rest) => offset = rest,
                None => return Ok(block.load()?.slice(offset..)),
            }
        }
        Ok(Bytes::copy_from_slice(self.last.bytes().get(offset..).unwrap_or_default()))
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

    pub fn pages(&self) -> impl Iterator<Item = Result<Bytes>> {
        self.full.iter().map(Block::load).chain([Ok(Bytes::copy_from_slice(self.last.bytes()))])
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
