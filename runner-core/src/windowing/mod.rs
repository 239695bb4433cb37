//! Windowing strategies, the trigger machine, and the panes that one window of one key emits.

mod trigger;
mod window_state;

use gantry_proto::{pipeline as pb, urn};

pub use trigger::{Moment, Trigger, TriggerState};
pub use window_state::{Firing, WindowState};

use crate::coder::WindowCoder;
use crate::time::{MAX_TIMESTAMP, Millis};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Merging {
    None,
    Sessions,
    /// Only the SDK can tell which windows merge.
    Custom,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputTime {
    EndOfWindow,
    Earliest,
    Latest,
}

impl OutputTime {
    /// The timestamp of a pane that so far has `current`, once an element joins it.
    #[inline]
    pub fn combine(self, current: Option<Millis>, timestamp: Millis, window_end: Millis) -> Millis {
        let timestamp = timestamp.min(window_end);
        match self {
            Self::EndOfWindow => window_end,
            Self::Earliest => current.map_or(timestamp, |current| current.min(timestamp)),
            Self::Latest => current.map_or(timestamp, |current| current.max(timestamp)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Windowing {
    pub merging: Merging,
    pub trigger: Trigger,
    pub accumulating: bool,
    pub output_time: OutputTime,
    pub allowed_lateness: Millis,
    pub emits_empty_on_time_pane: bool,
    pub emits_empty_closing_pane: bool,
    /// Whether a window's expiry can emit an empty on-time pane that its trigger did not ask for.
    pub expiry_counts_as_on_time: bool,
    /// Whether a discarding side input shows every pane of a window that is complete when first shown.
    pub shows_all_panes_of_whole_window: bool,
}

impl Windowing {
    pub fn from_proto(strategy: &pb::WindowingStrategy, window: WindowCoder) -> Result<Self> {
        if strategy.accumulation_mode() == pb::accumulation_mode::Enum::Retracting {
            return Err(Error::Refused("it uses retracting panes, which Gantry does not support".into()));
        }
        let window_fn = strategy.window_fn.as_ref().map_or("", |spec| &spec.urn);
        Ok(Self {
            merging: match strategy.merge_status() {
                pb::merge_status::Enum::NeedsMerge => match (window_fn, window) {
                    (urn::window_fn::SESSION_WINDOWS, WindowCoder::Interval) => Merging::Sessions,
                    _ => Merging::Custom,
                },
                _ => Merging::None,
            },
            trigger: Trigger::from_proto(strategy.trigger.as_ref())?,
            accumulating: strategy.accumulation_mode() == pb::accumulation_mode::Enum::Accumulating,
            output_time: match strategy.output_time() {
                pb::output_time::Enum::EarliestInPane => OutputTime::Earliest,
                pb::output_time::Enum::LatestInPane => OutputTime::Latest,
                _ => OutputTime::EndOfWindow,
            },
            allowed_lateness: strategy.allowed_lateness.max(0),
            emits_empty_on_time_pane: strategy.on_time_behavior()
                != pb::on_time_behavior::Enum::FireIfNonempty,
            emits_empty_closing_pane: strategy.closing_behavior() == pb::closing_behavior::Enum::EmitAlways,
            expiry_counts_as_on_time: true,
            shows_all_panes_of_whole_window: true,
        })
    }

    /// The last instant at which a window that ends at `max_timestamp` still takes data.
    pub fn expiry(&self, max_timestamp: Millis) -> Millis {
        max_timestamp.saturating_add(self.allowed_lateness).min(MAX_TIMESTAMP)
    }

    /// The strategy for input that is all there: no trigger has a reason to fire before the end.
    pub fn for_complete_input(&self) -> Self {
        Self { trigger: Trigger::default(), accumulating: false, allowed_lateness: 0, ..self.clone() }
    }
}
