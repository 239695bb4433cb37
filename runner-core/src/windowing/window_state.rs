use super::{Moment, TriggerState, Windowing};
use crate::Result;
use crate::agenda::Wake;
use crate::coder::{Pane, Timing, wire};
use crate::cold::{Row, encoding};
use crate::store::{Spool, Store};
use crate::time::Millis;

/// One window of one key in a grouping, from its first element until it expires.
#[derive(Debug)]
pub struct WindowState {
    max_timestamp: Millis,
    values: Spool,
    has_unfired_values: bool,
    /// The timestamp of the next pane, if it has values that were not late.
    pane_timestamp: Option<Millis>,
    /// The chance of an on-time pane has gone by.
    past_end: bool,
    /// `None` once the trigger has finished. The window then drops its input.
    trigger: Option<TriggerState>,
    panes: i64,
    nonspeculative_panes: i64,
}

pub struct Firing {
    pub timestamp: Millis,
    pub pane: Pane,
    pub values: Spool,
}

impl WindowState {
    pub fn new(max_timestamp: Millis, windowing: &Windowing, watermark: Millis) -> Self {
        Self {
            max_timestamp,
            values: Spool::default(),
            has_unfired_values: false,
            pane_timestamp: None,
            past_end: watermark > max_timestamp,
            trigger: Some(windowing.trigger.start()),
            panes: 0,
            nonspeculative_panes: 0,
        }
    }

    /// The row of a key's cell that is named after this window. It also keeps the agenda's entry.
    pub(crate) fn write_row(&mut self, place: (&[u8], &[u8]), wake: Wake, store: &Store) -> Result<Row> {
        let mut prefix =
            vec![self.has_unfired_values.into(), self.past_end.into(), self.trigger.is_some().into()];
        self.trigger.iter().for_each(|trigger| trigger.put(&mut prefix));
        encoding::put_time(&mut prefix, self.pane_timestamp);
        wire::put_varint(&mut prefix, self.panes);
        wire::put_varint(&mut prefix, self.nonspeculative_panes);
        encoding::put_wake(&mut prefix, wake);
        self.values.write_row(place, prefix, store)
    }

    pub(crate) fn from_row(row: &Row, max_timestamp: Millis, windowing: &Windowing) -> Result<(Self, Wake)> {
        let input = &mut row.value();
        let (has_unfired_values, past_end) = (encoding::flag(input)?, encoding::flag(input)?);
        let trigger = encoding::flag(input)?.then(|| windowing.trigger.read_state(input)).transpose()?;
        let (pane_timestamp, panes, nonspeculative_panes) =
            (encoding::time(input)?, wire::varint(input)?, wire::varint(input)?);
        let (wake, values) = (encoding::wake(input)?, Spool::from_row(input, row)?);
        Ok((
            Self {
                max_timestamp,
                values,
                has_unfired_values,
                pane_timestamp,
                past_end,
                trigger,
                panes,
                nonspeculative_panes,
            },
            wake,
        ))
    }

    pub(crate) fn values(&self) -> &Spool {
        &self.values
    }

    pub fn is_closed(&self) -> bool {
        self.trigger.is_none()
    }

    /// Returns whether the window took the value.
    pub fn add(
        &mut self,
        value: &[u8],
        timestamp: Millis,
        windowing: &Windowing,
        (watermark, now): (Millis, Millis),
        store: &Store,
    ) -> Result<bool> {
        let Some(trigger) = &mut self.trigger else { return Ok(false) };
        windowing.trigger.on_elements(trigger, 1, now);
        // A late element must not pull the pane's timestamp behind the watermark.
        if timestamp >= watermark && !self.past_end {
            self.note_timestamp(timestamp, windowing);
        }
        self.has_unfired_values = true;
        self.values.push(value, store)?;
        Ok(true)
    }

    fn note_timestamp(&mut self, timestamp: Millis, windowing: &Windowing) {
        self.pane_timestamp =
            Some(windowing.output_time.combine(self.pane_timestamp, timestamp, self.max_timestamp));
    }

    /// Takes over a window that merges into this one. Pane numbers are not inherited.
    pub fn absorb(&mut self, other: Self, windowing: &Windowing, store: &Store) -> Result<()> {
        if let (Some(trigger), Some(other)) = (&mut self.trigger, &other.trigger) {
            windowing.trigger.merge(trigger, other, self.past_end);
        }
        if let Some(timestamp) = other.pane_timestamp {
            self.note_timestamp(timestamp, windowing);
        }
        self.has_unfired_values |= other.has_unfired_values;
        self.values.absorb(other.values, store)
    }

    /// Emits the pane that is due, if any. The caller discards the state once it has expired.
    pub fn advance(&mut self, windowing: &Windowing, watermark: Millis, now: Millis) -> Option<Firing> {
        let trigger = self.trigger.as_mut()?;
        let moment = Moment { past_window_end: watermark > self.max_timestamp, now };
        let was_past_end = std::mem::replace(&mut self.past_end, moment.past_window_end);
        let expired = watermark > windowing.expiry(self.max_timestamp);
        let triggered = windowing.trigger.should_fire(trigger, moment);
        if triggered {
            windowing.trigger.on_fire(trigger, moment);
        } else if !expired {
            return None;
        }
        let is_last = expired || windowing.trigger.is_finished(trigger);
        if is_last {
            self.trigger = None;
        }

        let timing = if !moment.past_window_end {
            Timing::Early
        } else if self.nonspeculative_panes == 0 && (!was_past_end || self.pane_timestamp.is_some()) {
            Timing::OnTime
        } else {
            Timing::Late
        };
        let worth_emitting = std::mem::take(&mut self.has_unfired_values)
            || (timing == Timing::OnTime
                && windowing.emits_empty_on_time_pane
                && (triggered || windowing.expiry_counts_as_on_time))
            || (is_last && windowing.emits_empty_closing_pane);
        let keeps_values = windowing.accumulating && !is_last;
        let values = if keeps_values { self.values.clone() } else { std::mem::take(&mut self.values) };
        worth_emitting.then(|| Firing {
            timestamp: self.pane_timestamp.take().unwrap_or(self.max_timestamp),
            pane: self.next_pane(timing, is_last),
            values,
        })
    }

    fn next_pane(&mut self, timing: Timing, is_last: bool) -> Pane {
        let nonspeculative_index = if timing == Timing::Early { -1 } else { self.nonspeculative_panes };
        let pane =
            Pane { is_first: self.panes == 0, is_last, timing, index: self.panes, nonspeculative_index };
        self.panes = self.panes.saturating_add(1);
        self.nonspeculative_panes = nonspeculative_index.saturating_add(1);
        pane
    }

    pub fn wake(&self, windowing: &Windowing, now: Millis) -> Wake {
        let expiry = windowing.expiry(self.max_timestamp);
        let Some(trigger) = &self.trigger else { return Wake { event: Some(expiry), ..Wake::default() } };
        let event = if self.past_end { expiry } else { self.max_timestamp.min(expiry) };
        Wake {
            event: Some(event),
            processing: windowing.trigger.next_deadline(trigger, now),
            hold: Some(self.pane_timestamp.map_or(event, |timestamp| timestamp.min(event))),
        }
    }
}
