//! The state and timers of one key in one window, and the order in which that window ends.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use super::paging::Table;
use crate::agenda::{Address, Agenda, Instants, Wake};
use crate::coder::TimerSetting;
use crate::task::Clocks;
use crate::time::{Millis, earliest};

/// The user state and timers of the keys in one shard.
#[derive(Debug, Default)]
pub struct StateCells {
    pub(super) by_address: HashMap<Address, Cell>,
    pub(super) agenda: Agenda,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimerId {
    /// The family's id.
    pub family: u32,
    pub tag: Box<[u8]>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timer {
    pub setting: TimerSetting,
    pub in_event_time: bool,
    /// When it fires on the runner's clocks.
    pub due: Millis,
    /// How far it lets the output watermark go.
    pub hold: Millis,
}

/// What a cell needs next.
#[derive(Debug)]
pub enum Due {
    Timer(TimerId, TimerSetting),
    /// The window has expired, so its processing-time timers fire without waiting.
    HurryTimers,
    AnnounceExpiry,
    Delete,
}

#[derive(Debug, Default)]
pub struct Cell {
    pub values: Table,
    pub timers: BTreeMap<TimerId, Timer>,
    /// Indexed by `in_event_time`.
    queues: [BTreeSet<(Millis, TimerId)>; 2],
    holds: Instants,
    pub is_closing: bool,
    pub expiry_announced: bool,
    /// What the agenda holds for this cell.
    pub scheduled: Wake,
}

impl Cell {
    pub fn set_timer(&mut self, id: TimerId, timer: Option<Timer>) {
        if let Some(old) = self.timers.remove(&id) {
            self.queues[usize::from(old.in_event_time)].remove(&(old.due, id.clone()));
            self.holds.replace(Some(old.hold), None);
        }
        if let Some(new) = timer {
            self.queues[usize::from(new.in_event_time)].insert((new.due, id.clone()));
            self.holds.replace(None, Some(new.hold));
            self.timers.insert(id, new);
        }
    }

    pub fn hurry_timers(&mut self, now: Millis) {
        self.is_closing = true;
        let waiting: Vec<TimerId> = self.queues[0].iter().map(|(_, id)| id.clone()).collect();
        for (place, id) in waiting.into_iter().rev().enumerate() {
            // They keep their order.
            let timer = Timer { due: now - place as Millis, ..self.timers[&id] };
            self.set_timer(id, Some(timer));
        }
    }

    pub fn is_needed(&self, announces_expiry: bool) -> bool {
        !self.is_empty() || (announces_expiry && !self.expiry_announced)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.timers.is_empty()
    }

    pub fn due(&self, expiry: Millis, announces_expiry: bool, clocks: Clocks) -> Option<Due> {
        let [processing, event] = self.queues.each_ref().map(BTreeSet::first);
        let fired = event
            .filter(|(due, _)| *due < clocks.watermark)
            .or(processing.filter(|(due, _)| *due <= clocks.now));
        if let Some((_, id)) = fired {
            return Some(Due::Timer(id.clone(), self.timers[id].setting));
        }
        if event.is_some() || clocks.watermark <= expiry {
            None
        } else if processing.is_some() {
            (!self.is_closing).then_some(Due::HurryTimers)
        } else if announces_expiry && !self.expiry_announced {
            Some(Due::AnnounceExpiry)
        } else {
            Some(Due::Delete)
        }
    }

    pub fn wake(&self, expiry: Millis, announces_expiry: bool) -> Wake {
        let [processing, event] = self.queues.each_ref().map(|queue| queue.first().map(|(due, _)| *due));
        let waits_for_clock = self.is_closing && processing.is_some();
        Wake {
            event: event.or((!waits_for_clock).then_some(expiry)),
            processing,
            hold: earliest(
                self.holds.earliest(),
                (announces_expiry && !self.expiry_announced).then_some(expiry),
            ),
        }
    }
}
