use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::segment::Spilled;
use super::{Reservation, Spool, Store};
use crate::Result;
use crate::coder::{Element, ElementCoder};
use crate::time::{MAX_TIMESTAMP, Millis};

/// A run of whole encoded items.
#[derive(Clone, Debug)]
pub struct Block(pub(super) Arc<Contents>);

/// The bytes are in memory, on disk, or both.
#[derive(Debug)]
pub(super) struct Contents {
    pub memory: Option<(Bytes, Reservation)>,
    pub disk: Mutex<Option<Spilled>>,
    pub length: usize,
    pub count: usize,
    pub hold: Millis,
    /// Blocks that the items refer to. For elements they are one large group, which has a token.
    pub attached: Box<[Block]>,
    pub token: u64,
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
        match &self.0.memory {
            Some((bytes, _)) => Ok(bytes.clone()),
            None => Ok(self
                .spilled()
                .map(|spilled| spilled.read(self.0.length))
                .transpose()?
                .unwrap_or_default()
                .into()),
        }
    }

    pub(super) fn spilled(&self) -> Option<Spilled> {
        self.0.disk.lock().clone()
    }

    /// Writes the bytes to a new place on disk.
    pub(super) fn write_out(&self, store: &Store) -> Result<Spilled> {
        let spilled = store.segments.write(&self.load()?)?;
        Ok(self.0.disk.lock().insert(spilled).clone())
    }

    pub(super) fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The token and the pages of the large group that an element here refers to.
    pub(crate) fn group(&self) -> Option<(u64, Vec<Block>)> {
        (self.0.token != 0).then(|| (self.0.token, self.attached().into()))
    }

    pub(crate) fn attached(&self) -> &[Block] {
        &self.0.attached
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
    pub fn large_group(&self, token: u64) -> Option<Spool> {
        (self.0.token == token).then(|| self.attached().iter().cloned().collect())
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
    #[inline(always)]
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
        self.seal_with(store, 0, Vec::new())
    }

    /// Moves the items into a block, which keeps `attached` alive, and leaves the builder empty.
    pub fn seal_with(&mut self, store: &Store, token: u64, attached: Vec<Block>) -> Result<Block> {
        let Self { bytes, count, hold } = std::mem::take(self);
        let length = bytes.len();
        let (memory, disk) = match store.blocks.reserve(length + size_of::<Contents>()) {
            // Shrinking in place would not return the spare capacity.
            Some(reservation) if bytes.capacity() > length + length / 8 => {
                (Some((Bytes::copy_from_slice(&bytes), reservation)), None)
            }
            Some(reservation) => (Some((bytes.into(), reservation)), None),
            None => (None, Some(store.segments.write(&bytes)?)),
        };
        Ok(Block(Arc::new(Contents {
            memory,
            disk: disk.into(),
            length,
            count,
            hold,
            attached: attached.into(),
            token,
        })))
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
