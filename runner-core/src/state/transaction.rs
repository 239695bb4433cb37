//! One bundle's changes to state and timers.
//!
//! The bundle owns its shards, so it writes state in place and keeps an undo log. Timer changes are
//! applied at commit. Dropping an uncommitted transaction restores every shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::cell::{Cell, Due, StateShard, Timer, TimerId};
use super::paging::Table;
use crate::agenda::{Address, Wake};
use crate::coder::{Pane, TimerRecord, TimerSetting, WindowRef};
use crate::plan::{Node, Stateful};
use crate::shuffle::shard_of;
use crate::store::Spool;
use crate::task::{Clocks, ShardId};
use crate::time::{MAX_TIMESTAMP, Millis};
use crate::{Error, Result};

/// Bounds a bundle's size when very many timers are due at once.
const MOST_TIMERS_PER_SHARD: usize = 4096;

pub struct Transaction {
    shards: BTreeMap<ShardId, Arc<Mutex<StateShard>>>,
    clocks: Clocks,
    due: Vec<(Address, Due)>,
    touched: Vec<Address>,
    undo: Vec<(Address, Box<[u8]>, Option<Spool>)>,
}

impl Transaction {
    pub fn new(shards: BTreeMap<ShardId, Arc<Mutex<StateShard>>>, clocks: Clocks) -> Self {
        Self { shards, clocks, due: Vec::new(), touched: Vec::new(), undo: Vec::new() }
    }

    fn shard(&self, key: &[u8]) -> Result<MutexGuard<'_, StateShard>> {
        let shard = self.shards.get(&shard_of(key)).ok_or_else(|| {
            Error::Worker(
                "the SDK used a key that is not in this bundle; is the key's coder deterministic?".into(),
            )
        })?;
        Ok(shard.lock())
    }

    /// Appends a shard's due timers to `encoded`, by family. Each cell gets one at most, because its
    /// callback may clear or move the next.
    pub fn fire_timers(&mut self, shard: ShardId, node: &Node, stateful: &Stateful, encoded: &mut [Vec<u8>]) {
        let shard = self.shards[&shard].lock();
        let mut seen = BTreeSet::new();
        let addresses =
            shard.agenda.due(self.clocks.watermark, self.clocks.now).filter(|address| seen.insert(*address));
        for address in addresses.take(MOST_TIMERS_PER_SHARD) {
            let expiry = node.windowing.expiry(address.window.max_timestamp);
            let Some(due) = shard.cells[address].due(expiry, stateful.expiry_family.is_some(), self.clocks)
            else {
                continue;
            };
            let fired = match (&due, stateful.expiry_family) {
                (Due::Timer(id, setting), _) => Some((id.family, &*id.tag, *setting)),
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
            self.due.push((address.clone(), due));
        }
    }

    /// Makes sure that a key and window get their expiry callback, even if they store nothing.
    pub fn touch(&mut self, address: Address) {
        if self.touched.last() != Some(&address) {
            self.touched.push(address);
        }
    }

    pub(super) fn read<T>(&self, address: &Address, read: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        read(self.shard(&address.key)?.cells.get(address).map_or(&Table::new(), |cell| &cell.values))
    }

    pub(super) fn append(
        &mut self,
        address: &Address,
        row: &[u8],
        append: impl FnOnce(&mut Spool) -> Result<()>,
    ) -> Result<()> {
        let (old, appended) = {
            let mut shard = self.shard(&address.key)?;
            let values = &mut shard.cells.entry(address.clone()).or_default().values;
            (values.get(row).cloned(), append(values.entry(row.into()).or_default()))
        };
        self.undo.push((address.clone(), row.into(), old));
        self.touch(address.clone());
        appended
    }

    /// Removes the rows from `start` up to `end`.
    pub(super) fn clear(&mut self, address: &Address, start: &[u8], end: &[u8]) -> Result<()> {
        let removed: Vec<_> = match self.shard(&address.key)?.cells.get_mut(address) {
            Some(cell) if start < end => {
                let rows: Vec<Box<[u8]>> =
                    cell.values.range(Box::from(start)..Box::from(end)).map(|(row, _)| row.clone()).collect();
                rows.iter().filter_map(|row| cell.values.remove_entry(row)).collect()
            }
            _ => Vec::new(),
        };
        self.undo.extend(removed.into_iter().map(|(row, values)| (address.clone(), row, Some(values))));
        self.touch(address.clone());
        Ok(())
    }

    /// `timers` are what the SDK sent, by family. `wall_clock` is the real time.
    pub fn commit(
        mut self,
        timers: &[Vec<u8>],
        node: &Node,
        stateful: &Stateful,
        wall_clock: Millis,
    ) -> Result<Vec<(ShardId, Wake)>> {
        let mut records = Vec::new();
        for (family, encoded) in timers.iter().enumerate() {
            let input = &mut &encoded[..];
            while !input.is_empty() {
                let record = TimerRecord::read(&node.input.key, node.input.window, input)?;
                drop(self.shard(record.key)?);
                records.push((family, record));
            }
        }
        // Nothing can fail from here on.
        self.undo.clear();
        for (address, due) in std::mem::take(&mut self.due) {
            self.edit(address, |cell, clocks| match due {
                Due::Timer(id, _) => cell.set_timer(id, None),
                Due::HurryTimers => cell.hurry_timers(clocks.now),
                Due::AnnounceExpiry => cell.expiry_announced = true,
                Due::Delete => {
                    cell.values.clear();
                    cell.expiry_announced = true;
                }
            });
        }
        for (family, record) in records {
            let in_event_time = stateful.timer_families[family].in_event_time;
            for window in &record.windows {
                let expiry = node.windowing.expiry(window.max_timestamp);
                let address = Address { window: window.owned(), key: record.key.into() };
                let is_global = address.window.is_global();
                self.edit(address, |cell, clocks| {
                    // A timer that keeps setting itself must not keep an expired window open, nor a drain waiting.
                    let refused = !in_event_time && cell.is_closing && (!is_global || clocks.draining);
                    let timer = record.setting.filter(|_| !refused).map(|setting| Timer {
                        setting,
                        in_event_time,
                        due: if in_event_time {
                            setting.fire.min(MAX_TIMESTAMP)
                        } else {
                            on_runner_clock(setting.fire, clocks, wall_clock)
                        },
                        hold: setting.hold.min(expiry),
                    });
                    cell.set_timer(TimerId { family, tag: record.tag.into() }, timer);
                });
            }
        }
        let announces_expiry = stateful.expiry_family.is_some();
        for address in std::mem::take(&mut self.touched) {
            let mut shard = self.shard(&address.key)?;
            let StateShard { cells, agenda } = &mut *shard;
            let expiry = node.windowing.expiry(address.window.max_timestamp);
            // A deleted cell may be listed twice, and must not come back to announce its expiry again.
            if !cells.contains_key(&address) && self.clocks.watermark > expiry {
                continue;
            }
            let cell = cells.entry(address.clone()).or_default();
            let is_needed = !cell.is_empty() || (announces_expiry && !cell.expiry_announced);
            let wake = if is_needed { cell.wake(expiry, announces_expiry) } else { Wake::default() };
            agenda.reschedule(&address, std::mem::replace(&mut cell.scheduled, wake), wake);
            if !is_needed {
                cells.remove(&address);
            }
        }
        Ok(self.shards.iter().map(|(id, shard)| (*id, shard.lock().agenda.wake())).collect())
    }

    fn edit(&mut self, address: Address, edit: impl FnOnce(&mut Cell, Clocks)) {
        if let Ok(mut shard) = self.shard(&address.key) {
            edit(shard.cells.entry(address.clone()).or_default(), self.clocks);
        }
        self.touch(address);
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
        while let Some((address, row, old)) = self.undo.pop() {
            let Ok(mut shard) = self.shard(&address.key) else { continue };
            let cell = shard.cells.entry(address.clone()).or_default();
            match old {
                Some(values) => cell.values.insert(row, values),
                None => cell.values.remove(&row),
            };
            if cell.is_empty() && cell.scheduled == Wake::default() {
                shard.cells.remove(&address);
            }
        }
    }
}
