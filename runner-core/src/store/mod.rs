//! Where encoded data waits: in memory while the budget lasts, and on disk after that.
//!
//! A [`Block`] is immutable and shared. Its memory or disk space is returned when the last handle
//! to it is dropped. A [`Checkpoint`] puts blocks on disk too, and keeps them there.

mod block;
mod budget;
mod checkpoint;
pub mod file;
mod segment;
mod spool;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use block::{Block, BlockBuilder, Slice};
pub(crate) use budget::Reservation;
pub use checkpoint::{Checkpoint, Retained};
pub use spool::{PAGE_BYTES, Spool};

use budget::Pool;
use segment::Segments;

/// A memory budget, which every job of a server shares, and a folder for what exceeds it.
#[derive(Clone, Debug)]
pub struct Store {
    budget: usize,
    blocks: Arc<Pool>,
    state: Arc<Pool>,
    segments: Arc<Segments>,
}

impl Store {
    /// Its files have no names, so they vanish even if the process is killed.
    pub fn new(budget: usize, spill_folder: PathBuf) -> Self {
        let segments = Arc::new(Segments::new(spill_folder, false));
        Self { budget, blocks: Pool::new(budget / 8 * 3), state: Pool::new(budget / 4), segments }
    }

    /// A store with the same budget, for one job that keeps its checkpoints in `folder`.
    pub fn durable_in(&self, folder: PathBuf) -> Self {
        Self { segments: Arc::new(Segments::new(folder, true)), ..self.clone() }
    }

    /// A store with the same budget, for blocks that end with their task. No checkpoint syncs its files.
    pub(crate) fn transient(&self) -> Self {
        Self { segments: Arc::new(Segments::new(self.folder().into(), false)), ..self.clone() }
    }

    pub fn folder(&self) -> &Path {
        &self.segments.folder
    }

    pub fn is_durable(&self) -> bool {
        self.segments.are_named
    }

    /// The most that one task should load or produce at a time.
    pub fn task_bytes(&self) -> usize {
        (self.budget / 16).clamp(4 << 10, 64 << 20)
    }

    /// The most keys and windows whose state one bundle should touch.
    pub fn task_cells(&self) -> usize {
        (self.task_bytes() / 4096).max(64)
    }

    /// The bytes of blocks and of keyed state that are in memory now.
    pub fn reserved_bytes(&self) -> usize {
        self.blocks.reserved() + self.state.reserved()
    }

    /// The bytes of blocks that have ever gone to disk, before compression.
    pub fn spilled_bytes(&self) -> u64 {
        self.segments.bytes_written()
    }

    pub(crate) fn reserve_state(&self, bytes: usize) -> Option<Reservation> {
        self.state.reserve(bytes)
    }
}
