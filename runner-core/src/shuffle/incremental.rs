//! Groups elements as they arrive, and emits panes as triggers fire.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use super::merging::{self, Merge, WindowMerger};
use super::panes::PaneWriter;
use crate::Result;
use crate::agenda::{Address, Agenda, Key, Wake};
use crate::coder::{Element, ElementCoder, Window};
use crate::store::{Block, Store};
use crate::task::Clocks;
use crate::time::END;
use crate::windowing::{Merging, WindowState, Windowing};

/// What stays the same during one task.
pub struct Step<'a> {
    pub coder: &'a ElementCoder,
    pub windowing: &'a Windowing,
    pub clocks: Clocks,
    pub store: &'a Store,
}

impl Step<'_> {
    fn is_expired(&self, max_timestamp: i64) -> bool {
        self.clocks.watermark > self.windowing.expiry(max_timestamp)
    }
}

/// The live windows of the keys in one shard.
#[derive(Debug, Default)]
pub struct GroupCells {
    pub(super) keys: HashMap<Key, Windows>,
    pub(super) agenda: Agenda,
    /// Windows that changed since they last had a chance to fire. Some may have merged away.
    touched: Vec<Address>,
}

#[derive(Debug)]
pub(super) struct Windows {
    pub key: Key,
    pub live: BTreeMap<Window, Box<Scheduled>>,
}

#[derive(Debug)]
pub(super) struct Scheduled {
    pub state: WindowState,
    pub wake: Wake,
    pub touched: bool,
}

impl Windows {
    fn open_from(&self, max_timestamp: i64) -> impl Iterator<Item = &Window> {
        let later = self.live.range(Window::first_ending_at(max_timestamp)..);
        later.filter(|(_, entry)| !entry.state.is_closed()).map(|(window, _)| window)
    }

    /// Carries out a merge, which may have no sources, and returns the state of its target.
    fn merge(
        &mut self,
        merge: Merge,
        step: &Step,
        agenda: &mut Agenda,
        touched: &mut Vec<Address>,
    ) -> Result<&mut WindowState> {
        let mut absorbed = Vec::new();
        for window in merge.sources.into_iter().filter(|source| *source != merge.target) {
            if let Some(source) = self.live.remove(&window) {
                let address = Address { window, key: self.key.clone() };
                agenda.reschedule(&address, source.wake, Wake::default());
                touched.extend((!source.touched).then_some(address));
                absorbed.push(source.state);
            }
        }
        // A window whose trigger has finished drops its own elements, but not those of others.
        let target = self.live.entry(merge.target.clone()).or_insert_with(|| {
            let state = WindowState::new(merge.target.max_timestamp, step.windowing, step.clocks.watermark);
            Box::new(Scheduled { state, wake: Wake::default(), touched: false })
        });
        if target.state.is_closed() && !absorbed.is_empty() {
            target.state =
                WindowState::new(merge.target.max_timestamp, step.windowing, step.clocks.watermark);
        }
        for source in absorbed {
            target.state.absorb(source, step.windowing, step.store)?;
        }
        if !std::mem::replace(&mut target.touched, true) {
            touched.push(Address { window: merge.target, key: self.key.clone() });
        }
        Ok(&mut target.state)
    }
}

pub(super) fn windows_of<'a>(keys: &'a mut HashMap<Key, Windows>, key: &[u8]) -> &'a mut Windows {
    let entry = keys.raw_entry_mut().from_key(key).or_insert_with(|| {
        let key = Key::from(key);
        (key.clone(), Windows { key, live: BTreeMap::new() })
    });
    entry.1
}

impl GroupCells {
    /// Asks the SDK how custom windows will merge once `blocks` are added. Changes nothing.
    pub(super) fn find_merges(
        &self,
        blocks: &[Block],
        step: &Step,
        merger: &mut dyn WindowMerger,
    ) -> Result<Vec<(Key, Vec<Merge>)>> {
        if step.windowing.merging != Merging::Custom || blocks.is_empty() {
            return Ok(Vec::new());
        }
        let mut sets: BTreeMap<Key, BTreeSet<Window>> = BTreeMap::new();
        for block in blocks {
            step.coder.scan(&block.load()?, |element| {
                let known = self.keys.get(element.key);
                let set = sets.entry(element.key.into()).or_insert_with(|| {
                    known.iter().flat_map(|windows| windows.open_from(i64::MIN)).cloned().collect()
                });
                let is_closed = |window: &Window| {
                    known
                        .and_then(|known| known.live.get(window))
                        .is_some_and(|entry| entry.state.is_closed())
                };
                let windows = element.windows.iter().filter(|window| !step.is_expired(window.max_timestamp));
                set.extend(windows.map(|window| window.owned()).filter(|window| !is_closed(window)));
                Ok(())
            })?;
        }
        let (keys, sets): (Vec<Key>, Vec<Vec<Window>>) =
            sets.into_iter().map(|(key, set)| (key, set.into_iter().collect())).unzip();
        Ok(keys.into_iter().zip(merging::ask_sdk(&sets, step.coder.window, merger)?).collect())
    }

    /// Adds elements, and returns how many were dropped because their window had ended.
    pub(super) fn add(
        &mut self,
        blocks: &[Block],
        merges: Vec<(Key, Vec<Merge>)>,
        step: &Step,
    ) -> Result<u64> {
        let mut merged_into = HashMap::new();
        for (key, merges) in merges {
            for merge in merges.into_iter().filter(|merge| !merge.sources.is_empty()) {
                for window in merge.sources.iter().cloned() {
                    merged_into.insert(Address { window, key: key.clone() }, merge.target.clone());
                }
                windows_of(&mut self.keys, &key).merge(merge, step, &mut self.agenda, &mut self.touched)?;
            }
        }
        let mut dropped = 0;
        for block in blocks {
            step.coder.scan(&block.load()?, |element| {
                for window in element.windows {
                    let taken = !step.is_expired(window.max_timestamp)
                        && self.add_to_window(element, window.owned(), &merged_into, step)?;
                    dropped += u64::from(!taken);
                }
                Ok(())
            })?;
        }
        Ok(dropped)
    }

    fn add_to_window(
        &mut self,
        element: &Element,
        window: Window,
        merged_into: &HashMap<Address, Window>,
        step: &Step,
    ) -> Result<bool> {
        let windows = windows_of(&mut self.keys, element.key);
        let merge = match step.windowing.merging {
            Merging::None => Merge { target: window, sources: Vec::new() },
            Merging::Sessions => merging::join_session(window, |start| windows.open_from(start))?,
            Merging::Custom => {
                let address = Address { window, key: windows.key.clone() };
                Merge {
                    target: merged_into.get(&address).cloned().unwrap_or(address.window),
                    sources: Vec::new(),
                }
            }
        };
        let state = windows.merge(merge, step, &mut self.agenda, &mut self.touched)?;
        state.add(
            element.value,
            element.timestamp,
            step.windowing,
            (step.clocks.watermark, step.clocks.now),
            step.store,
        )
    }

    /// Emits the last pane of every window.
    pub(super) fn finish(self, step: &Step, panes: &mut PaneWriter) -> Result<()> {
        for (key, windows) in self.keys {
            for (window, mut entry) in windows.live {
                if let Some(firing) = entry.state.advance(step.windowing, END, step.clocks.now) {
                    panes.write(&key, window.encoded(), firing)?;
                }
            }
        }
        Ok(())
    }

    /// Emits every pane that is due, and forgets expired windows. Returns the windows that have
    /// changed since the last call, and the bytes of values that they no longer hold.
    pub(super) fn fire(&mut self, step: &Step, panes: &mut PaneWriter) -> Result<(Vec<Address>, usize)> {
        let Clocks { watermark, upstream, now, .. } = step.clocks;
        let is_synchronized = step.windowing.trigger.is_synchronized();
        let (mut changed, mut freed): (Vec<Address>, _) =
            (self.agenda.due(watermark, now).cloned().collect(), 0);
        changed.append(&mut self.touched);
        for address in &changed {
            let Some(windows) = self.keys.get_mut(&address.key) else { continue };
            let Some(entry) = windows.live.get_mut(&address.window) else { continue };
            entry.touched = false;
            // An earlier grouping's on-time pane must not become an early one here.
            let is_about_to_end =
                is_synchronized && (watermark..upstream).contains(&address.window.max_timestamp);
            if !is_about_to_end && let Some(firing) = entry.state.advance(step.windowing, watermark, now) {
                freed += firing.values.bytes().saturating_sub(entry.state.values().bytes());
                panes.write(&address.key, address.window.encoded(), firing)?;
            }
            let expired = step.is_expired(address.window.max_timestamp);
            let wake = if expired { Wake::default() } else { entry.state.wake(step.windowing, now) };
            self.agenda.reschedule(address, std::mem::replace(&mut entry.wake, wake), wake);
            if expired {
                windows.live.remove(&address.window);
                if windows.live.is_empty() {
                    self.keys.remove(&address.key);
                }
            }
        }
        Ok((changed, freed))
    }
}
