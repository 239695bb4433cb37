use std::time::Duration;

use gantry_proto::pipeline::trigger::{self, Trigger as Kind};
use gantry_proto::pipeline::{self as pb, timestamp_transform};

use super::window::millis;

/// When a grouping emits a pane of a window. By default, at the window's end and for each late element.
#[derive(Clone, Debug)]
pub struct Trigger(Kind);

impl Default for Trigger {
    fn default() -> Self {
        Self(Kind::Default(trigger::Default {}))
    }
}

impl Trigger {
    /// At the window's end. Before that whenever `early` fires, and afterwards whenever `late` does.
    pub fn after_watermark(early: Option<Self>, late: Option<Self>) -> Self {
        let [early_firings, late_firings] = [early, late].map(|part| part.and_then(Self::into_part));
        Self(Kind::AfterEndOfWindow(trigger::AfterEndOfWindow { early_firings, late_firings }.into()))
    }

    /// Once, when the pane has at least this many elements.
    pub fn after_count(count: u32) -> Self {
        Self(Kind::ElementCount(trigger::ElementCount {
            element_count: count.try_into().unwrap_or(i32::MAX),
        }))
    }

    /// Once, this long by the clock after the pane's first element.
    pub fn after_delay(delay: Duration) -> Self {
        let delay = timestamp_transform::TimestampTransform::Delay(timestamp_transform::Delay {
            delay_millis: millis(delay),
        });
        let timestamp_transforms = vec![pb::TimestampTransform { timestamp_transform: Some(delay) }];
        Self(Kind::AfterProcessingTime(trigger::AfterProcessingTime { timestamp_transforms }))
    }

    /// Once, when either fires.
    pub fn or(self, other: Self) -> Self {
        Self(Kind::AfterAny(trigger::AfterAny { subtriggers: vec![self.into_proto(), other.into_proto()] }))
    }

    /// Starts again after each firing. Without this, what follows the one firing is dropped.
    pub fn repeatedly(self) -> Self {
        Self(Kind::Repeat(trigger::Repeat { subtrigger: self.into_part() }.into()))
    }

    fn into_part(self) -> Option<Box<pb::Trigger>> {
        Some(self.into_proto().into())
    }

    pub(crate) fn into_proto(self) -> pb::Trigger {
        pb::Trigger { trigger: Some(self.0) }
    }
}
