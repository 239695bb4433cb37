//! Keyed state beyond memory, and in checkpoints.
//!
//! A shard's cells live in memory while the budget lasts. Its [`Rows`] hold the same cells in
//! immutable blocks, and each task that changes a cell adds the change there. So a checkpoint only
//! lists those blocks, and a shard that is refused memory can simply forget its cells and read
//! each again when its key returns or its alarm is due. A job that is neither durable nor short of
//! memory writes no rows at all.

mod alarms;
pub(crate) mod encoding;
mod rows;
mod run;

use hashbrown::HashMap;

pub use rows::Rows;
pub use run::{Row, Run};

use crate::Result;
use crate::agenda::Wake;
use crate::plan::Node;
use crate::store::{Reservation, Store};
use crate::task::{Clocks, ShardCommit, ShardId};
use alarms::{Alarms, Times};

/// What an ordinary cell takes in memory, with its places in the agenda.
pub const CELL_BYTES: usize = 2500;
/// Alarms of deleted cells may never be due. They are cleared out once they outnumber rows by this.
const STALE_ALARMS: usize = 100_000;

/// The cells of a shard that are in memory.
pub trait Cells: Default {
    fn contains(&self, cell: &[u8]) -> Result<bool>;
    /// Takes in the rows of one cell, which it does not contain.
    fn admit(&mut self, rows: Vec<Row>, node: &Node) -> Result<Wake>;
    fn all_rows(&mut self, store: &Store) -> Result<Vec<Row>>;
    fn wakes(&self) -> Vec<(Vec<u8>, Wake)>;
    fn wake(&self) -> Wake;
    fn footprint(&self) -> usize;
}

/// What a task did to a shard's cells.
#[derive(Default)]
pub struct Changes {
    /// Needed only if [`Shard::keeps_rows`].
    pub rows: Vec<Row>,
    /// Bounds on the bytes that it added and removed.
    pub grown: usize,
    pub freed: usize,
}

#[derive(Debug, Default)]
pub struct Shard<C> {
    pub(crate) cells: C,
    rows: Rows,
    alarms: Alarms,
    /// The alarms that still stand for cells which have come back.
    standing: HashMap<Vec<u8>, Times>,
    /// Some cells are in `rows` only.
    has_cold: bool,
    /// The rows came from a checkpoint, and nothing else has been made of them yet.
    is_unread: bool,
    measured: usize,
    grown: usize,
    memory: Option<Reservation>,
}

impl<C: Cells> Shard<C> {
    pub fn from_rows(rows: Rows) -> Self {
        Self { is_unread: !rows.runs.is_empty(), rows, ..Self::default() }
    }

    pub(crate) fn has_cold(&self) -> bool {
        self.has_cold
    }

    pub(crate) fn keeps_rows(&self, store: &Store) -> bool {
        self.has_cold || !self.rows.runs.is_empty() || store.is_durable()
    }

    /// Comes first in every task.
    pub(crate) fn open(&mut self, node: &Node, store: &Store) -> Result<()> {
        if self.alarms.count > self.rows.count() * 4 + STALE_ALARMS {
            *self = Self::from_rows(self.rows.clone());
        }
        if std::mem::take(&mut self.is_unread) {
            for rows in self.rows.clone().cells_from(&[])? {
                self.admit(rows?, node)?;
                if !self.fits(store) {
                    self.evict(store)?;
                }
            }
        }
        Ok(())
    }

    fn admit(&mut self, rows: Vec<Row>, node: &Node) -> Result<Wake> {
        self.grown += CELL_BYTES + rows.iter().map(Row::bytes).sum::<usize>();
        self.cells.admit(rows, node)
    }

    /// Brings a cell into memory, if it exists.
    pub(crate) fn load(&mut self, cell: &[u8], node: &Node) -> Result<()> {
        if !self.cells.contains(cell)? {
            let rows = self.rows.cell(cell)?;
            if !rows.is_empty() {
                let wake = self.admit(rows, node)?;
                self.standing.insert(cell.into(), alarms::times(wake));
            }
        }
        Ok(())
    }

    /// Brings back up to `most` cells that may be due. Returns whether there were any.
    pub(crate) fn load_due(&mut self, clocks: Clocks, most: usize, node: &Node) -> Result<bool> {
        let passed = clocks.watermark.saturating_sub(1);
        self.ring([passed, clocks.now, i64::MIN, passed], most, node)
    }

    fn ring(&mut self, bounds: [i64; 4], most: usize, node: &Node) -> Result<bool> {
        let cells = self.alarms.take(bounds, most)?;
        for cell in &cells {
            self.load(cell, node)?;
            self.standing.remove(&cell[..]);
        }
        Ok(!cells.is_empty())
    }

    /// Records changes, and leaves memory if the budget says so. No cell may be in use.
    pub(crate) fn settle(&mut self, changes: Changes, store: &Store) -> Result<()> {
        self.rows.apply(changes.rows, changes.freed, store)?;
        self.grown += changes.grown + changes.freed;
        if self.fits(store) { Ok(()) } else { self.evict(store) }
    }

    /// Comes last in every task.
    pub(crate) fn close(&mut self, id: ShardId, node: &Node) -> Result<ShardCommit> {
        // With the earliest cell of each kind in memory, the cells there speak for all.
        while self.ring(alarms::bounds(self.cells.wake()), 1, node)? {}
        Ok(ShardCommit { id, wake: self.cells.wake(), rows: self.rows.clone() })
    }

    fn fits(&mut self, store: &Store) -> bool {
        // Measuring visits every cell, so it waits until that much may have changed.
        if self.grown > self.measured / 2 {
            self.measured = self.cells.footprint() + self.standing.len() * size_of::<(Vec<u8>, Times)>() * 2;
            self.grown = 0;
        }
        self.memory = None;
        self.memory = store.reserve_state(self.measured + self.grown);
        self.memory.is_some()
    }

    fn evict(&mut self, store: &Store) -> Result<()> {
        if !self.keeps_rows(store) {
            self.rows.apply(self.cells.all_rows(store)?, 0, store)?;
        }
        let standing = std::mem::take(&mut self.standing);
        let missing = |(cell, wake): (Vec<u8>, Wake)| {
            let (needed, standing) = (alarms::times(wake), standing.get(&cell).copied().unwrap_or_default());
            (cell, std::array::from_fn(|list| needed[list].filter(|_| needed[list] != standing[list])))
        };
        let cells: Vec<_> = std::mem::take(&mut self.cells).wakes().into_iter().map(missing).collect();
        (self.has_cold, self.measured, self.grown) = (true, 0, 0);
        self.alarms.add(&cells, store)
    }
}
