//! A streaming grouping's shards. Each key is a cell, with a row for each of its live windows.

use super::incremental::{GroupCells, Scheduled, Step, windows_of};
use super::merging::Merge;
use super::panes::PaneWriter;
use crate::Result;
use crate::agenda::{Address, Key, Wake};
use crate::coder::Window;
use crate::cold::{Cells, Changes, Row, Shard, encoding};
use crate::plan::Node;
use crate::store::{Block, Store};
use crate::windowing::WindowState;

pub type GroupShard = Shard<GroupCells>;

/// What a window takes in memory besides its values, with a share of its key's.
const WINDOW_BYTES: usize = 900;

impl GroupShard {
    /// Brings the keys of these blocks into memory.
    pub(super) fn load_keys(&mut self, blocks: &[Block], node: &Node) -> Result<()> {
        if self.has_cold() {
            for block in blocks {
                node.input.scan(&block.load()?, |element| self.load(element.key, node))?;
            }
        }
        Ok(())
    }

    /// Adds elements whose keys are in memory, and fires what is due there. Returns how many were dropped.
    pub(super) fn take_in(
        &mut self,
        blocks: &[Block],
        merges: Vec<(Key, Vec<Merge>)>,
        step: &Step,
        panes: &mut PaneWriter,
    ) -> Result<u64> {
        let dropped = self.cells.add(blocks, merges, step)?;
        let (mut changed, freed) = self.cells.fire(step, panes)?;
        let grown = blocks.iter().map(Block::bytes).sum::<usize>() + changed.len() * WINDOW_BYTES;
        if !self.keeps_rows(step.store) {
            changed.clear();
        }
        let rows = changed.iter().map(|address| self.cells.row(&address.key, &address.window, step.store));
        let changes = Changes { rows: rows.collect::<Result<_>>()?, grown, freed };
        self.settle(changes, step.store)?;
        Ok(dropped)
    }
}

impl GroupCells {
    fn row(&mut self, key: &[u8], window: &Window, store: &Store) -> Result<Row> {
        let name = encoding::to_bytes(|name| encoding::put_window(name, window));
        match self.keys.get_mut(key).and_then(|windows| windows.live.get_mut(window)) {
            Some(entry) => entry.state.write_row((key, &name), entry.wake, store),
            None => Ok(Row::new(key, &name, None, Vec::new())),
        }
    }
}

impl Cells for GroupCells {
    fn contains(&self, key: &[u8]) -> Result<bool> {
        Ok(self.keys.contains_key(key))
    }

    fn admit(&mut self, rows: Vec<Row>, node: &Node) -> Result<Wake> {
        let mut soonest = Wake::default();
        for row in rows {
            let (windows, window) = (windows_of(&mut self.keys, row.cell()), encoding::window(row.name())?);
            let (state, wake) = WindowState::from_row(&row, window.max_timestamp, &node.windowing)?;
            windows.live.insert(window.clone(), Box::new(Scheduled { state, wake, touched: false }));
            self.agenda.reschedule(&Address { window, key: windows.key.clone() }, Wake::default(), wake);
            soonest = soonest.sooner(wake);
        }
        Ok(soonest)
    }

    fn all_rows(&mut self, store: &Store) -> Result<Vec<Row>> {
        let all = self
            .keys
            .iter()
            .flat_map(|(key, windows)| windows.live.keys().map(|window| (key.clone(), window.clone())));
        all.collect::<Vec<_>>().iter().map(|(key, window)| self.row(key, window, store)).collect()
    }

    fn wakes(&self) -> Vec<(Vec<u8>, Wake)> {
        let wakes = self
            .keys
            .iter()
            .map(|(key, windows)| (key.to_vec(), windows.live.values().map(|entry| entry.wake)));
        wakes.map(|(key, wakes)| (key, wakes.fold(Wake::default(), Wake::sooner))).collect()
    }

    fn wake(&self) -> Wake {
        self.agenda.wake()
    }

    fn footprint(&self) -> usize {
        let windows = self.keys.values().flat_map(|windows| windows.live.values());
        self.keys.keys().map(|key| key.len()).sum::<usize>()
            + windows.map(|entry| WINDOW_BYTES + entry.state.values().footprint()).sum::<usize>()
    }
}
