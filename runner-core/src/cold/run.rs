//! Immutable, sorted runs of rows.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::coder::wire;
use crate::store::{Block, BlockBuilder, Store};
use crate::time::MAX_TIMESTAMP;
use crate::{Error, Result};

/// A lookup decompresses one page, and each page costs a handle in memory.
const PAGE_BYTES: usize = 8 << 10;
const FILTER_BITS_PER_CELL: usize = 12;

/// One named value of one cell, or the mark of its deletion.
///
/// It is stored as the cell and the name, each behind its length; then 0 for a deletion, or one
/// more than the number of attached blocks, and the value behind its length.
#[derive(Debug)]
pub struct Row {
    encoded: Bytes,
    parts: Parts,
    pub attached: Vec<Block>,
}

#[derive(Debug)]
struct Parts {
    cell: Range<usize>,
    name: Range<usize>,
    value: Option<Range<usize>>,
    attachments: usize,
    end: usize,
}

impl Parts {
    fn read(row: &[u8]) -> Result<Self> {
        let input = &mut &*row;
        let part = |input: &mut &[u8]| {
            let length = wire::prefixed(input)?.len();
            Ok::<_, Error>(row.len() - input.len() - length..row.len() - input.len())
        };
        let (cell, name, marker) = (part(input)?, part(input)?, wire::varint(input)? as usize);
        let value = (marker != 0).then(|| part(input)).transpose()?;
        Ok(Self { cell, name, value, attachments: marker.saturating_sub(1), end: row.len() - input.len() })
    }
}

impl Row {
    pub fn new(cell: &[u8], name: &[u8], value: Option<&[u8]>, attached: Vec<Block>) -> Self {
        let mut encoded = Vec::with_capacity(cell.len() + name.len() + value.map_or(0, <[u8]>::len) + 12);
        let part = |encoded: &mut Vec<u8>, part: &[u8]| {
            wire::put_prefixed(encoded, part);
            encoded.len() - part.len()..encoded.len()
        };
        let (cell, name) = (part(&mut encoded, cell), part(&mut encoded, name));
        wire::put_varint(&mut encoded, value.map_or(0, |_| attached.len() as i64 + 1));
        let value = value.map(|value| part(&mut encoded, value));
        let parts = Parts { cell, name, value, attachments: attached.len(), end: encoded.len() };
        Self { encoded: encoded.into(), parts, attached }
    }

    pub fn cell(&self) -> &[u8] {
        &self.encoded[self.parts.cell.clone()]
    }

    pub fn name(&self) -> &[u8] {
        &self.encoded[self.parts.name.clone()]
    }

    pub fn is_deletion(&self) -> bool {
        self.parts.value.is_none()
    }

    pub fn value(&self) -> &[u8] {
        &self.encoded[self.parts.value.clone().unwrap_or_default()]
    }

    pub(crate) fn bytes(&self) -> usize {
        self.encoded.len()
    }

    pub(super) fn order(&self, other: &Self) -> Ordering {
        (self.cell(), self.name()).cmp(&(other.cell(), other.name()))
    }
}

#[derive(Debug)]
pub struct Run {
    pub pages: Vec<Block>,
    pub(super) bytes: usize,
    pub(super) count: usize,
    /// Made at the first lookup. While all state fits in memory there is none.
    index: OnceLock<Index>,
}

#[derive(Debug)]
struct Index {
    first_cells: Vec<Box<[u8]>>,
    /// A Bloom filter with all of a cell's bits in one word.
    filter: Vec<u64>,
}

/// Its seed is not that of the shard's hash, whose low bits all these cells may share.
fn hash(cell: &[u8]) -> u64 {
    xxh3_64_with_seed(cell, u64::MAX - 1)
}

fn filter_bits(hash: u64, words: usize) -> (usize, u64) {
    ((hash >> 30) as usize % words, (0..5).fold(0, |bits, probe| bits | 1 << (hash >> (6 * probe) & 63)))
}

impl Run {
    pub fn new(pages: Vec<Block>) -> Self {
        let (bytes, count) = (pages.iter().map(Block::bytes).sum(), pages.iter().map(Block::count).sum());
        Self { pages, bytes, count, index: OnceLock::new() }
    }

    pub(super) fn write(rows: impl Iterator<Item = Result<Row>>, store: &Store) -> Result<Self> {
        let (mut pages, mut page, mut attached) = (Vec::new(), BlockBuilder::default(), Vec::new());
        let mut rows = rows.peekable();
        while let Some(mut row) = rows.next().transpose()? {
            page.add(1, MAX_TIMESTAMP).extend_from_slice(&row.encoded);
            attached.append(&mut row.attached);
            if page.bytes().len() >= PAGE_BYTES || rows.peek().is_none() {
                pages.push(page.seal_with(store, 0, std::mem::take(&mut attached))?);
            }
        }
        Ok(Self::new(pages))
    }

    fn index(&self) -> Result<&Index> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let (mut first_cells, mut hashes) = (Vec::new(), Vec::new());
        for (number, page) in self.pages.iter().enumerate() {
            let mut rest = &page.load()?[..];
            while !rest.is_empty() {
                let parts = Parts::read(rest)?;
                let cell = &rest[parts.cell];
                first_cells.extend((first_cells.len() == number).then(|| cell.into()));
                hashes.push(hash(cell));
                rest = &rest[parts.end..];
            }
        }
        hashes.dedup();
        let mut filter = vec![0; hashes.len() * FILTER_BITS_PER_CELL / 64 + 1];
        for hash in hashes {
            let (word, bits) = filter_bits(hash, filter.len());
            filter[word] |= bits;
        }
        Ok(self.index.get_or_init(|| Index { first_cells, filter }))
    }

    pub(super) fn may_have(&self, cell: &[u8]) -> Result<bool> {
        let filter = &self.index()?.filter;
        let (word, bits) = filter_bits(hash(cell), filter.len());
        Ok(filter[word] & bits == bits)
    }

    /// The rows from the first of `cell` on.
    pub(super) fn rows_from(&self, cell: &[u8]) -> Result<Cursor<'_>> {
        let mut cursor = Cursor { pages: &self.pages, rest: Bytes::new(), attached: &[] };
        if !cell.is_empty() {
            let later = self.index()?.first_cells.partition_point(|first| **first < *cell);
            cursor.pages = &self.pages[later.saturating_sub(1)..];
            cursor.skip_to(cell)?;
        }
        Ok(cursor)
    }
}

pub(super) struct Cursor<'a> {
    pages: &'a [Block],
    rest: Bytes,
    attached: &'a [Block],
}

impl<'a> Cursor<'a> {
    fn peek(&mut self) -> Result<Option<Parts>> {
        while self.rest.is_empty() {
            let Some(page) = self.pages.split_off_first() else { return Ok(None) };
            (self.rest, self.attached) = (page.load()?, page.attached());
        }
        Parts::read(&self.rest).map(Some)
    }

    fn take_attached(&mut self, parts: &Parts) -> Result<&'a [Block]> {
        self.attached.split_off(..parts.attachments).ok_or(Error::Malformed("stored state lacks a block"))
    }

    fn skip_to(&mut self, cell: &[u8]) -> Result<()> {
        while let Some(parts) = self.peek()?.filter(|parts| self.rest[parts.cell.clone()] < *cell) {
            self.take_attached(&parts)?;
            bytes::Buf::advance(&mut self.rest, parts.end);
        }
        Ok(())
    }
}

impl Iterator for Cursor<'_> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        let row = self.peek().transpose()?.and_then(|parts| {
            let attached = self.take_attached(&parts)?.to_vec();
            Ok(Row { encoded: self.rest.split_to(parts.end), parts, attached })
        });
        Some(row)
    }
}
