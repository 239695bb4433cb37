//! When each window of each key next needs attention, for groupings and stateful DoFns alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::coder::Window;
use crate::time::{Millis, earliest};

pub type Key = Arc<[u8]>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub window: Window,
    pub key: Key,
}

/// All that the scheduler knows of keyed state.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wake {
    /// Due once the watermark has passed this.
    pub event: Option<Millis>,
    /// Due once the clock has reached this.
    pub processing: Option<Millis>,
    /// The earliest timestamp that may still be output.
    pub hold: Option<Millis>,
}

impl Wake {
    pub fn event_due(&self, watermark: Millis) -> bool {
        self.event.is_some_and(|time| time < watermark)
    }

    pub fn processing_due(&self, now: Millis) -> bool {
        self.processing.is_some_and(|time| time <= now)
    }

    pub fn sooner(self, other: Self) -> Self {
        Self {
            event: earliest(self.event, other.event),
            processing: earliest(self.processing, other.processing),
            hold: earliest(self.hold, other.hold),
        }
    }
}

/// A multiset of instants.
#[derive(Debug, Default)]
pub struct Instants(BTreeMap<Millis, usize>);

impl Instants {
    pub fn replace(&mut self, old: Option<Millis>, new: Option<Millis>) {
        if let Some(new) = new {
            *self.0.entry(new).or_default() += 1;
        }
        if let Some((old, count)) = old.and_then(|old| Some((old, self.0.get_mut(&old)?))) {
            *count -= 1;
            if *count == 0 {
                self.0.remove(&old);
            }
        }
    }

    pub fn earliest(&self) -> Option<Millis> {
        self.0.keys().next().copied()
    }
}

#[derive(Debug, Default)]
pub struct Agenda {
    event: BTreeSet<(Millis, Address)>,
    processing: BTreeSet<(Millis, Address)>,
    holds: Instants,
}

impl Agenda {
    /// `old` must be what was last given for this address, or the default for a new one.
    pub fn reschedule(&mut self, address: &Address, old: Wake, new: Wake) {
        let indexes =
            [(&mut self.event, old.event, new.event), (&mut self.processing, old.processing, new.processing)];
        for (index, old, new) in indexes.into_iter().filter(|(_, old, new)| old != new) {
            if let Some(time) = old {
                index.remove(&(time, address.clone()));
            }
            index.extend(new.map(|time| (time, address.clone())));
        }
        if old.hold != new.hold {
            self.holds.replace(old.hold, new.hold);
        }
    }

    /// An address that is due in both time domains comes twice.
    pub fn due(&self, watermark: Millis, now: Millis) -> impl Iterator<Item = &Address> {
        let event = self.event.iter().take_while(move |(time, _)| *time < watermark);
        let processing = self.processing.iter().take_while(move |(time, _)| *time <= now);
        event.chain(processing).map(|(_, address)| address)
    }

    pub fn wake(&self) -> Wake {
        Wake {
            event: self.event.first().map(|(time, _)| *time),
            processing: self.processing.first().map(|(time, _)| *time),
            hold: self.holds.earliest(),
        }
    }
}
