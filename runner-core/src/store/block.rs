use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::spill::Spilled;
use super::{Reservation, Spool, Store};
use crate::Result;
use crate::coder::{Element, ElementCoder};
use crate::time::{MAX_TIMESTAMP, Millis};

/// A run of whole encoded items.
#[derive(Clone, Debug)]
pub struct Block(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    body: Body,
    length: usize,
    count: usize,
    hold: Millis,
    large_group: Option<(u64, Arc<Spool>)>,
}

#[derive(Debug)]
enum Body {
    Memory { bytes: Bytes, _reservation: Reservation },
    Disk(Spilled),
}

impl Block {
    /// Stores elements that came whole from a worker.
    pub fn of_elements(bytes: &[u8], coder: &ElementCoder, store: &Store) -> Result<Self> {
        let mut builder = BlockBuilder::default();
        coder.scan(bytes, |element| {
            builder.push(element);
            Ok(())
        })?;
        builder.seal(store)
    }

    pub fn load(&self) -> Result<Bytes> {
        match &self.0.body {
            Body::Memory { bytes, .. } => Ok(bytes.clone()),
            Body::Disk(spilled) => Ok(spilled.read(self.0.length)?.into()),
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.length
    }

    pub fn count(&self) -> usize {
        self.0.count
    }

    /// The earliest [`Element::hold`] in the block.
    pub fn hold(&self) -> Millis {
        self.0.hold
    }

    /// The values of the state-backed iterable with this token, if an element here refers to it.
    pub fn large_group(&self, token: u64) -> Option<&Spool> {
        self.0.large_group.as_ref().filter(|(own, _)| *own == token).map(|(_, values)| &**values)
    }
}

#[derive(Clone, Debug)]
pub struct BlockBuilder {
    bytes: Vec<u8>,
    count: usize,
    hold: Millis,
}

impl Default for BlockBuilder {
    fn default() -> Self {
        Self { bytes: Vec::new(), count: 0, hold: MAX_TIMESTAMP }
    }
}

impl BlockBuilder {
    #[inline]
    pub fn push(&mut self, element: &Element) {
        self.add(1, element.hold()).extend_from_slice(element.encoded);
    }

    /// Records `count` more items, which the caller appends to the returned buffer.
    #[inline]
    pub fn add(&mut self, count: usize, hold: Millis) -> &mut Vec<u8> {
        self.count += count;
        self.hold = self.hold.min(hold);
        &mut self.bytes
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve_exact(bytes);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn seal(&mut self, store: &Store) -> Result<Block> {
        self.seal_with(store, None)
    }

    /// Moves the items into a block, which keeps `large_group` alive, and leaves the builder empty.
    pub fn seal_with(&mut self, store: &Store, large_group: Option<(u64, Arc<Spool>)>) -> Result<Block> {
        let Self { bytes, count, hold } = std::mem::take(self);
        let length = bytes.len();
        let body = match store.reserve(length + size_of::<Contents>()) {
            Some(_reservation) => Body::Memory { bytes: bytes.into_boxed_slice().into(), _reservation },
            None => {
                store.0.spilled.fetch_add(length as u64, Relaxed);
                Body::Disk(store.0.spill.write(&bytes)?)
            }
        };
        Ok(Block(Arc::new(Contents { body, length, count, hold, large_group })))
    }
}

/// Some consecutive elements of a block. The scheduler divides work this way without reading it.
#[derive(Clone, Debug)]
pub struct Slice {
    pub block: Block,
    pub elements: Range<usize>,
}

impl From<Block> for Slice {
    fn from(block: Block) -> Self {
        Self { elements: 0..block.count(), block }
    }
}

impl Slice {
    pub fn count(&self) -> usize {
        self.elements.len()
    }

    /// Exact for a whole block, and otherwise in proportion to the count.
    pub fn estimated_bytes(&self) -> usize {
        self.block.bytes() * self.count() / self.block.count().max(1)
    }

    pub fn load(&self, coder: &ElementCoder) -> Result<Bytes> {
        let block = self.block.load()?;
        let rest = block.slice(coder.length_of(&block, self.elements.start)?..);
        if self.elements.end == self.block.count() {
            return Ok(rest);
        }
        Ok(rest.slice(..coder.length_of(&rest, self.count())?))
    }
}
