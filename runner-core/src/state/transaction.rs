//! One bundle's changes to state and timers.
//!
//! The bundle owns its shards, so it writes state in place and keeps an undo log. Timer changes are
//! applied at commit. Dropping an uncommitted transaction restores every shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};

use super::cell::{Cell, Due, StateCells, Timer, TimerId};
use super::paging::Table;
use super::stored::{self, Part, ROW_BYTES, StateShard};
use crate::agenda::{Address, Wake};
use crate::coder::{Pane, TimerRecord, TimerSetting, WindowRef};
use crate::cold::{CELL_BYTES, Changes};
use crate::plan::{Node, Stateful};
use crate::shuffle::shard_of;
use crate::store::{Spool, Store};
use crate::task::{Clocks, ShardCommit, ShardId};
use crate::time::{MAX_TIMESTAMP, Millis};
use crate::{Error, Result};

pub struct Transaction {
    shards: BTreeMap<ShardId, Arc<Mutex<StateShard>>>,
    clocks: Clocks,
    touched: HashMap<Address, Touched>,
}

/// What a bundle does to one cell.
#[derive(Default)]
struct Touched {
    /// Each row that it wrote, as it was before.
    undo: BTreeMap<Box<[u8]>, Option<Spool>>,
    appended_bytes: usize,
    cleared_bytes: usize,
    due: Option<Due>,
    /// By the index of their family. A timer without a setting is cleared.
    timers: Vec<(usize, Box<[u8]>, Option<TimerSetting>)>,
}

fn lock<'a>(
    shards: &'a BTreeMap<ShardId, Arc<Mutex<StateShard>>>,
    key: &[u8],
) -> Result<MutexGuard<'a, StateShard>> {
    let shard = shards.get(&shard_of(key)).ok_or_else(|| {
        Error::Worker(
            "the SDK used a key that is not in this bundle; is the key's coder deterministic?".into(),
        )
    })?;
    Ok(shard.lock())
}

impl Transaction {
    pub fn new(
        shards: BTreeMap<ShardId, Arc<Mutex<StateShard>>>,
        clocks: Clocks,
        node: &Node,
        store: &Store,
    ) -> Result<Self> {
        shards.values().try_for_each(|shard| shard.lock().open(node, store))?;
        Ok(Self { shards, clocks, touched: HashMap::new() })
    }

    /// Comes before any use of a cell.
    pub(super) fn load(&self, address: &Address, node: &Node) -> Result<()> {
        let mut shard = lock(&self.shards, &address.key)?;
        if shard.has_cold() { shard.load(&stored::cell_name(address), node) } else { Ok(()) }
    }

    /// Appends up to `most` of a shard's due timers to `encoded`, by family. Each cell gets one at
    /// most, because its callback may clear or move the next.
    pub fn fire_timers(
        &mut self,
        shard: ShardId,
        most: usize,
        node: &Node,
        encoded: &mut [Vec<u8>],
    ) -> Result<()> {
        let (mut shard, stateful) = (self.shards[&shard].lock(), node.keyed_stage()?);
        let in_memory = shard.cells.agenda.due(self.clocks.watermark, self.clocks.now).take(most).count();
        shard.load_due(self.clocks, most - in_memory, node)?;
        let (StateCells { by_address, agenda }, mut seen) = (&shard.cells, BTreeSet::new());
        let addresses =
            agenda.due(self.clocks.watermark, self.clocks.now).filter(|address| seen.insert(*address));
        for address in addresses.take(most) {
            let expiry = node.windowing.expiry(address.window.max_timestamp);
            let cell = by_address.get(address).ok_or(Error::Malformed("a stored timer has no cell"))?;
            let Some(due) = cell.due(expiry, stateful.expiry_family.is_some(), self.clocks) else {
                continue;
            };
            let fired = match (&due, stateful.expiry_family) {
                (Due::Timer(id, setting), _) => {
                    stateful.timer_family(id.family).map(|(index, _)| (index, &*id.tag, *setting))
                }
                (Due::AnnounceExpiry, Some(family)) => {
                    Some((family, &[][..], TimerSetting { fire: expiry, hold: expiry, pane: Pane::UNFIRED }))
                }
                _ => None,
            };
            if let Some((family, tag, setting)) = fired {
                let window = WindowRef {
                    max_timestamp: address.window.max_timestamp,
                    encoded: address.window.encoded(),
                };
                TimerRecord { key: &address.key, tag, windows: vec![window], setting: Some(setting) }
                    .put(&mut encoded[family]);
            }
            self.touched.entry(address.clone()).or_default().due = Some(due);
        }
        Ok(())
    }

    pub(super) fn firing(&self) -> impl Iterator<Item = &Address> {
        self.touched.iter().filter(|(_, touched)| touched.due.is_some()).map(|(address, _)| address)
    }

    /// Makes sure that a key and window get their expiry callback, even if they store nothing.
    pub fn touch(&mut self, address: Address) {
        self.touched.entry(address).or_default();
    }

    pub(super) fn read<T>(&self, address: &Address, read: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        let shard = lock(&self.shards, &address.key)?;
        read(shard.cells.by_address.get(address).map_or(&Table::new(), |cell| &cell.values))
    }

    pub(super) fn append(
        &mut self,
        address: &Address,
        row: &[u8],
        bytes: &[u8],
        store: &Store,
    ) -> Result<()> {
        let mut shard = lock(&self.shards, &address.key)?;
        let values = &mut shard.cells.by_address.entry(address.clone()).or_default().values;
        let touched = self.touched.entry(address.clone()).or_default();
        touched.undo.entry(row.into()).or_insert_with(|| values.get(row).cloned());
        touched.appended_bytes += bytes.len();
        values.entry(row.into()).or_default().push(bytes, store)
    }

    /// Removes the rows from `start` up to `end`.
    pub(super) fn clear(&mut self, address: &Address, start: &[u8], end: &[u8]) -> Result<()> {
        let mut shard = lock(&self.shards, &address.key)?;
        let touched = self.touched.entry(address.clone()).or_default();
        let Some(cell) = shard.cells.by_address.get_mut(address).filter(|_| start < end) else {
            return Ok(());
        };
        let rows: Vec<Box<[u8]>> =
            cell.values.range(Box::from(start)..Box::from(end)).map(|(row, _)| row.clone()).collect();
        for (row, values) in rows.iter().filter_map(|row| cell.values.remove_entry(row)) {
            touched.cleared_bytes += values.bytes();
            touched.undo.entry(row).or_insert(Some(values));
        }
        Ok(())
    }

    /// `timers` are what the SDK sent, by family. `wall_clock` is the real time.
    pub fn commit(
        mut self,
        timers: &[Vec<u8>],
        node: &Node,
        store: &Store,
        wall_clock: Millis,
    ) -> Result<Vec<ShardCommit>> {
        for (family, encoded) in timers.iter().enumerate() {
            let input = &mut &encoded[..];
            while !input.is_empty() {
                let TimerRecord { key, tag, windows, setting } =
                    TimerRecord::read(&node.input.key, node.input.window, input)?;
                for window in windows {
                    let touched = self.touched.entry(Address { window: window.owned(), key: key.into() });
                    touched.or_default().timers.push((family, tag.into(), setting));
                }
            }
        }
        self.touched.keys().try_for_each(|address| self.load(address, node))?;
        // Only the disk can fail from here on, and that ends the job.
        let ending = Ending { node, stateful: node.keyed_stage()?, store, clocks: self.clocks, wall_clock };
        let mut changes: BTreeMap<ShardId, Changes> = BTreeMap::new();
        for (address, touched) in std::mem::take(&mut self.touched) {
            let id = shard_of(&address.key);
            ending.apply(&mut self.shards[&id].lock(), address, touched, changes.entry(id).or_default())?;
        }
        let close = |(id, shard): (&ShardId, &Arc<Mutex<StateShard>>)| {
            let mut shard = shard.lock();
            shard.settle(changes.remove(id).unwrap_or_default(), store)?;
            shard.close(*id, node)
        };
        self.shards.iter().map(close).collect()
    }
}

/// What stays the same while a transaction commits.
struct Ending<'a> {
    node: &'a Node,
    stateful: &'a Stateful,
    store: &'a Store,
    clocks: Clocks,
    wall_clock: Millis,
}

impl Ending<'_> {
    fn apply(
        &self,
        shard: &mut StateShard,
        address: Address,
        touched: Touched,
        changes: &mut Changes,
    ) -> Result<()> {
        let keeps_rows = shard.keeps_rows(self.store);
        let StateCells { by_address, agenda } = &mut shard.cells;
        let expiry = self.node.windowing.expiry(address.window.max_timestamp);
        let cell = by_address.entry(address.clone()).or_default();
        let mut parts: Vec<Part> = touched.undo.into_keys().map(Part::Values).collect();
        changes.freed += touched.cleared_bytes;
        match touched.due {
            None => {}
            Some(Due::Timer(id, _)) => {
                cell.set_timer(id.clone(), None);
                parts.push(Part::Timer(id));
            }
            Some(Due::HurryTimers) => {
                cell.hurry_timers(self.clocks.now);
                parts.extend(cell.parts());
            }
            Some(Due::AnnounceExpiry) => cell.expiry_announced = true,
            Some(Due::Delete) => {
                parts.extend(cell.parts());
                changes.freed += std::mem::take(&mut cell.values).values().map(Spool::bytes).sum::<usize>();
                cell.expiry_announced = true;
            }
        }
        for (index, tag, setting) in touched.timers {
            let (family, clocks) = (&self.stateful.timer_families[index], self.clocks);
            // A timer that keeps setting itself must not keep an expired window open, nor a drain waiting.
            let refused =
                !family.in_event_time && cell.is_closing && (!address.window.is_global() || clocks.draining);
            let timer = setting.filter(|_| !refused).map(|setting| Timer {
                setting,
                in_event_time: family.in_event_time,
                due: if family.in_event_time {
                    setting.fire.min(MAX_TIMESTAMP)
                } else {
                    on_runner_clock(setting.fire, clocks, self.wall_clock)
                },
                hold: setting.hold.min(expiry),
            });
            let id = TimerId { family: family.id, tag };
            cell.set_timer(id.clone(), timer);
            parts.push(Part::Timer(id));
        }
        let announces_expiry = self.stateful.expiry_family.is_some();
        parts.extend((announces_expiry || cell.is_closing || cell.expiry_announced).then_some(Part::Flags));
        changes.grown += CELL_BYTES + parts.len() * ROW_BYTES + touched.appended_bytes;

        let is_needed = cell.is_needed(announces_expiry);
        let wake = if is_needed { cell.wake(expiry, announces_expiry) } else { Wake::default() };
        agenda.reschedule(&address, std::mem::replace(&mut cell.scheduled, wake), wake);
        if keeps_rows {
            let name = stored::cell_name(&address);
            for part in parts {
                let cell: Option<&mut Cell> = is_needed.then_some(cell);
                changes.rows.push(stored::row(&name, cell, &part, self.store)?);
            }
        }
        if !is_needed {
            by_address.remove(&address);
        }
        Ok(())
    }
}

/// A test stream's clock starts at zero, while SDKs read the real one. A time that is nearer to the
/// real clock was therefore meant as an offset from now.
fn on_runner_clock(time: Millis, clocks: Clocks, wall_clock: Millis) -> Millis {
    if clocks.simulated && time > wall_clock / 2 {
        (time - wall_clock).saturating_add(clocks.now)
    } else {
        time
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        for (address, touched) in self.touched.drain() {
            let Ok(mut shard) = lock(&self.shards, &address.key) else { continue };
            let Some(cell) = shard.cells.by_address.get_mut(&address) else { continue };
            for (row, old) in touched.undo {
                match old {
                    Some(values) => cell.values.insert(row, values),
                    None => cell.values.remove(&row),
                };
            }
            if cell.is_empty() && cell.scheduled == Wake::default() {
                shard.cells.by_address.remove(&address);
            }
        }
    }
}
