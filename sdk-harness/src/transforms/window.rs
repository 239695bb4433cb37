//! Beam's standard window functions.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gantry_coder::{Window, WindowCoder};
use gantry_proto::pipeline::{self as pb, FunctionSpec, accumulation_mode, merge_status};
use gantry_proto::urn::window_fn as urn;
use prost::Message;

use crate::{Data, Metadata, Millis, PCollection, Trigger};

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(crate::MAX_TIMESTAMP as u128) as Millis
}

/// The clock, in the unit of timestamps and timers.
pub fn now() -> Millis {
    millis(std::time::UNIX_EPOCH.elapsed().unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WindowFn {
    Global,
    /// Fixed windows are those whose period is their size.
    Periodic {
        size: Millis,
        period: Millis,
        offset: Millis,
    },
    Sessions {
        gap: Millis,
    },
}

impl WindowFn {
    /// The windows that contain an instant, the latest first.
    pub fn assign(self, timestamp: Millis) -> impl Iterator<Item = Window> {
        let (latest, size, period) = match self {
            Self::Global => (timestamp, 1, 1),
            Self::Periodic { size, period, offset } => {
                (timestamp - (timestamp - offset).rem_euclid(period), size, period)
            }
            Self::Sessions { gap } => (timestamp, gap, gap),
        };
        std::iter::successors(Some(latest), move |start| Some(start - period))
            .take_while(move |start| start + size > timestamp)
            .map(
                move |start| {
                    if self == Self::Global {
                        Window::global()
                    } else {
                        Window::interval(start, start + size)
                    }
                },
            )
    }

    fn to_proto(self) -> FunctionSpec {
        let span = |length: Millis| {
            Some(prost_types::Duration { seconds: length / 1000, nanos: (length % 1000 * 1_000_000) as i32 })
        };
        match self {
            Self::Global => FunctionSpec::new(urn::GLOBAL_WINDOWS, Vec::new()),
            Self::Periodic { size, period, offset } if size == period => {
                let payload = pb::FixedWindowsPayload { size: span(size), offset: Some(instant(offset)) };
                FunctionSpec::new(urn::FIXED_WINDOWS, payload.encode_to_vec())
            }
            Self::Periodic { size, period, offset } => {
                let payload = pb::SlidingWindowsPayload {
                    size: span(size),
                    offset: Some(instant(offset)),
                    period: span(period),
                };
                FunctionSpec::new(urn::SLIDING_WINDOWS, payload.encode_to_vec())
            }
            Self::Sessions { gap } => FunctionSpec::new(
                urn::SESSION_WINDOWS,
                pb::SessionWindowsPayload { gap_size: span(gap) }.encode_to_vec(),
            ),
        }
    }

    /// Reads one that a side input can have, whichever SDK made it.
    pub fn of_side_input(spec: &FunctionSpec) -> Result<Self> {
        let (size, period, offset) = match spec.urn.as_str() {
            urn::GLOBAL_WINDOWS => return Ok(Self::Global),
            urn::FIXED_WINDOWS => pb::FixedWindowsPayload::decode(&spec.payload[..])
                .map(|fixed| (fixed.size, fixed.size, fixed.offset))?,
            urn::SLIDING_WINDOWS => pb::SlidingWindowsPayload::decode(&spec.payload[..])
                .map(|sliding| (sliding.size, sliding.period, sliding.offset))?,
            other => bail!("a side input needs global, fixed or sliding windows, not '{other}'"),
        };
        let length = |span: Option<prost_types::Duration>| {
            let length = span.and_then(|span| span.try_into().ok()).map(millis);
            length.filter(|length| *length > 0).context("a side input's windows have no length")
        };
        let offset = offset.map_or(0, |offset| offset.seconds * 1000 + i64::from(offset.nanos) / 1_000_000);
        Ok(Self::Periodic { size: length(size)?, period: length(period)?, offset })
    }
}

pub(crate) fn instant(time: Millis) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: time.div_euclid(1000),
        nanos: (time.rem_euclid(1000) * 1_000_000) as i32,
    }
}

/// How elements are divided by their timestamps, and when a grouping emits each part.
///
/// ```
/// use std::time::Duration;
///
/// use gantry_sdk::{Pipeline, Sum, Windows};
///
/// let pipeline = Pipeline::new();
/// let sums = pipeline
///     .create([10, 20, 70])
///     .with_timestamps(|seconds| seconds * 1000)
///     .window_into(Windows::fixed(Duration::from_secs(60)))
///     .combine_per_window(Sum::new());
/// sums.assert_unordered_eq([30, 70]);
/// pipeline.run()?;
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Windows {
    function: WindowFn,
    trigger: Trigger,
    is_accumulating: bool,
    allowed_lateness: Duration,
}

impl Windows {
    fn new(function: WindowFn) -> Self {
        Self {
            function,
            trigger: Trigger::default(),
            is_accumulating: false,
            allowed_lateness: Duration::ZERO,
        }
    }

    pub fn global() -> Self {
        Self::new(WindowFn::Global)
    }

    pub fn fixed(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of one `size`, of which another starts every `period`.
    pub fn sliding(size: Duration, period: Duration) -> Self {
        Self::new(WindowFn::Periodic { size: millis(size), period: millis(period), offset: 0 })
    }

    /// A key's elements share a window until there is a pause of `gap`.
    pub fn sessions(gap: Duration) -> Self {
        Self::new(WindowFn::Sessions { gap: millis(gap) })
    }

    pub fn trigger(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }

    /// Each pane also holds the elements of those before it.
    pub fn accumulating(self) -> Self {
        Self { is_accumulating: true, ..self }
    }

    /// How long after its end a window still takes elements.
    pub fn allowed_lateness(self, allowed_lateness: Duration) -> Self {
        Self { allowed_lateness, ..self }
    }

    pub(crate) fn coder(&self) -> WindowCoder {
        if self.function == WindowFn::Global { WindowCoder::Global } else { WindowCoder::Interval }
    }

    pub(crate) fn to_proto(&self) -> Result<pb::WindowingStrategy> {
        let (shortest, merging) = match self.function {
            WindowFn::Global => (1, merge_status::Enum::NonMerging),
            WindowFn::Periodic { size, period, .. } => (size.min(period), merge_status::Enum::NonMerging),
            WindowFn::Sessions { gap } => (gap, merge_status::Enum::NeedsMerge),
        };
        ensure!(shortest > 0, "a window's size, period or gap must be at least a millisecond");
        let mode = if self.is_accumulating {
            accumulation_mode::Enum::Accumulating
        } else {
            accumulation_mode::Enum::Discarding
        };
        Ok(pb::WindowingStrategy {
            window_fn: Some(self.function.to_proto()),
            merge_status: merging.into(),
            trigger: Some(self.trigger.clone().into_proto()),
            accumulation_mode: mode.into(),
            allowed_lateness: millis(self.allowed_lateness),
            output_time: pb::output_time::Enum::EndOfWindow.into(),
            closing_behavior: pb::closing_behavior::Enum::EmitIfNonempty.into(),
            on_time_behavior: pb::on_time_behavior::Enum::FireAlways.into(),
            ..Default::default()
        })
    }
}

impl<T: Data> PCollection<T> {
    pub fn window_into(&self, windows: Windows) -> Self {
        let (function, strategy) = (windows.function, self.pipeline.graph().add_strategy(&windows));
        // As a ParDo it has a type on the worker, which Beam's own transform for this would not give it.
        let windowed = self.process(move |element: T, context| {
            let (timestamp, pane) = (context.timestamp(), context.pane());
            let mut windows = function.assign(timestamp).peekable();
            while let Some(window) = windows.next() {
                let metadata = Metadata { timestamp, window, pane };
                if windows.peek().is_none() {
                    return context.links.main.emit(element, &metadata);
                }
                context.links.main.emit(element.clone(), &metadata)?;
            }
            Ok(())
        });
        self.pipeline.graph().collection(&windowed.id).windowing_strategy_id = strategy;
        windowed.named("WindowInto")
    }
}
