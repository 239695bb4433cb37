//! A job's committed data at one instant: a manifest, and the blocks that it lists.
//!
//! Blocks are immutable, so a checkpoint writes only those that are new, and a copy of one is its
//! manifest and hard links to its segments.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use gantry_proto::stored;

use super::block::Contents;
use super::segment::{self, Segment, Spilled};
use super::{Block, Store, file};
use crate::{Error, Result};

const MANIFEST: &str = "checkpoint";
/// The blocks of a full segment move to a new one once they are less than this part of it.
const SPARSE: u64 = 8;
const LZ4_LARGEST_RATIO: u64 = 256;

#[derive(Default)]
pub struct Checkpoint {
    pub manifest: stored::Checkpoint,
    blocks: Vec<Block>,
    indexes: HashMap<usize, u32>,
}

/// The segments of a checkpoint that is on disk. They stay there unless it is released.
#[derive(Default)]
pub struct Retained(BTreeMap<u64, Arc<Segment>>);

impl Retained {
    /// Call it once a later checkpoint is durable.
    pub fn release(mut self) {
        self.0.clear();
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        self.0.values().for_each(|segment| segment.outlives_us.store(true, SeqCst));
    }
}

impl Checkpoint {
    /// Includes a block, and returns its index.
    pub(crate) fn add(&mut self, block: &Block) -> u32 {
        if let Some(index) = self.indexes.get(&block.address()) {
            return *index;
        }
        let Contents { length, count, hold, token, attached, .. } = &*block.0;
        let attached = attached.iter().map(|block| self.add(block)).collect();
        let (length, count, hold, token) = (*length as u32, *count as u32, *hold, *token);
        self.manifest.blocks.push(stored::Block {
            length,
            count,
            hold,
            token,
            attached,
            ..Default::default()
        });
        let index = self.blocks.len() as u32;
        self.blocks.push(block.clone());
        self.indexes.insert(block.address(), index);
        index
    }

    pub(crate) fn block(&self, index: u32) -> Result<Block> {
        self.blocks.get(index as usize).cloned().ok_or(Error::Malformed("a checkpoint lacks a block"))
    }

    /// Returns once it would survive a power cut. `earlier` is the checkpoint that it replaces.
    pub fn save(mut self, store: &Store, earlier: &mut Retained) -> Result<()> {
        let mut live_bytes = HashMap::<u64, u64>::new();
        for spilled in self.blocks.iter().filter_map(Block::spilled) {
            *live_bytes.entry(spilled.segment.number).or_default() += u64::from(spilled.stored_length);
        }
        let is_sparse = |segment: &Segment| {
            segment.is_full()
                && live_bytes.get(&segment.number).is_some_and(|live| live * SPARSE < segment.length())
        };
        let mut segments = BTreeMap::new();
        for (block, listed) in self.blocks.iter().zip(&mut self.manifest.blocks) {
            let Spilled { segment, offset, stored_length, checksum } =
                match block.spilled().filter(|spilled| !is_sparse(&spilled.segment)) {
                    Some(spilled) => spilled,
                    None => block.write_out(store)?,
                };
            (listed.segment, listed.offset) = (segment.number, offset);
            (listed.stored_length, listed.checksum) = (stored_length, checksum);
            segments.insert(segment.number, segment);
        }
        segments.values().try_for_each(|segment| segment.sync())?;
        let path = store.segments.folder.join(MANIFEST);
        if segments.keys().any(|number| !earlier.0.contains_key(number)) {
            file::sync_entry(&path)?;
        }
        // If this fails, either manifest may be the one on disk, so the segments of both stay.
        let retained = Retained(segments);
        file::replace(&path, &file::encode(&self.manifest), true)?;
        std::mem::replace(earlier, retained).release();
        Ok(())
    }

    /// The checkpoint in a durable store's folder, if there is one. Call it before any other use of the store.
    pub fn load(store: &Store) -> Result<(Option<Self>, Retained)> {
        let (path, mut retained) = (store.segments.folder.join(MANIFEST), Retained::default());
        let mut checkpoint = match file::read::<stored::Checkpoint>(&path) {
            // Segments stay, in case the manifest was lost and can be put back.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((None, retained)),
            manifest => Self { manifest: manifest?, ..Self::default() },
        };
        for listed in std::mem::take(&mut checkpoint.manifest.blocks) {
            let block = checkpoint.open_block(listed, store, &mut retained)?;
            checkpoint.blocks.push(block);
        }
        store.segments.remove_all_but(|number| retained.0.contains_key(&number))?;
        Ok((Some(checkpoint), retained))
    }

    fn open_block(&self, listed: stored::Block, store: &Store, retained: &mut Retained) -> Result<Block> {
        let stored::Block { segment: number, offset, stored_length, checksum, .. } = listed;
        let segment = match retained.0.get(&number) {
            Some(segment) => segment.clone(),
            None => retained.0.entry(number).or_insert(store.segments.open(number)?).clone(),
        };
        if offset.saturating_add(stored_length.into()) > segment.length() {
            return Err(
                file::damaged(&segment::path(&store.segments.folder, number), "it is too short").into()
            );
        }
        let attached: Box<[Block]> =
            listed.attached.iter().map(|at| self.block(*at)).collect::<Result<_>>()?;
        if u64::from(listed.length) > u64::from(stored_length) * LZ4_LARGEST_RATIO
            || attached.iter().any(|block| !block.attached().is_empty())
        {
            return Err(Error::Malformed("a checkpoint lists an impossible block"));
        }
        Ok(Block(Arc::new(Contents {
            memory: None,
            disk: Some(Spilled { segment, offset, stored_length, checksum }).into(),
            length: listed.length as usize,
            count: listed.count as usize,
            hold: listed.hold,
            token: listed.token,
            attached,
        })))
    }

    /// Copies the checkpoint in one folder to another. No later one may be saved meanwhile.
    pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
        let manifest: stored::Checkpoint = file::read(&from.join(MANIFEST))?;
        let numbers: std::collections::BTreeSet<u64> =
            manifest.blocks.iter().map(|block| block.segment).collect();
        for number in numbers {
            std::fs::hard_link(segment::path(from, number), segment::path(to, number))?;
        }
        file::sync_entry(&to.join(MANIFEST))?;
        file::replace(&to.join(MANIFEST), &file::encode(&manifest), true)
    }
}
