//! Where encoded data waits: in memory while the budget lasts, and on disk after that.
//!
//! A [`Block`] is immutable and shared. Its memory or disk space is returned when the last handle
//! to it is dropped.

mod block;
mod spill;
mod spool;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

pub use block::{Block, BlockBuilder, Slice};
pub use spool::{PAGE_BYTES, Spool};

/// One memory budget and one spill folder, shared by every job of a server.
#[derive(Clone, Debug)]
pub struct Store(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    budget: usize,
    reserved: AtomicUsize,
    spilled: AtomicU64,
    spill: spill::SpillFolder,
}

impl Store {
    pub fn new(budget: usize, spill_folder: PathBuf) -> Self {
        Self(Arc::new(Shared {
            budget,
            reserved: AtomicUsize::new(0),
            spilled: AtomicU64::new(0),
            spill: spill::SpillFolder::new(spill_folder),
        }))
    }

    /// The most that one task should load or produce at a time.
    pub fn task_bytes(&self) -> usize {
        (self.0.budget / 16).clamp(4 << 10, 64 << 20)
    }

    /// The bytes of blocks that are in memory now.
    pub fn reserved_bytes(&self) -> usize {
        self.0.reserved.load(Relaxed)
    }

    /// The bytes of blocks that have ever gone to disk, before compression.
    pub fn spilled_bytes(&self) -> u64 {
        self.0.spilled.load(Relaxed)
    }

    fn reserve(&self, bytes: usize) -> Option<Reservation> {
        // Blocks at rest leave the last quarter of the budget to the tasks that are running.
        let limit = self.0.budget / 4 * 3;
        let grow = |reserved: usize| Some(reserved + bytes).filter(|total| *total <= limit);
        self.0.reserved.fetch_update(Relaxed, Relaxed, grow).ok()?;
        Some(Reservation { store: self.clone(), bytes })
    }
}

#[derive(Debug)]
struct Reservation {
    store: Store,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.store.0.reserved.fetch_sub(self.bytes, Relaxed);
    }
}
