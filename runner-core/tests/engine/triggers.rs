//! The panes of one window, [0, 10), under each kind of trigger.

use gantry_core::coder::{Timing, WindowCoder};
use gantry_core::windowing::{WindowState, Windowing};
use gantry_proto::pipeline::timestamp_transform::{AlignTo, Delay, TimestampTransform as Shift};
use gantry_proto::pipeline::trigger::{self as kind, Trigger as Kind};
use gantry_proto::pipeline::{self as pb, Trigger};

use crate::pipelines::store;

fn of(kind: Kind) -> Trigger {
    Trigger { trigger: Some(kind) }
}

fn count(element_count: i32) -> Trigger {
    of(Kind::ElementCount(kind::ElementCount { element_count }))
}

fn after(shift: Shift) -> Trigger {
    let timestamp_transforms = vec![pb::TimestampTransform { timestamp_transform: Some(shift) }];
    of(Kind::AfterProcessingTime(kind::AfterProcessingTime { timestamp_transforms }))
}

fn delay(delay_millis: i64) -> Trigger {
    after(Shift::Delay(Delay { delay_millis }))
}

fn repeat(trigger: Trigger) -> Trigger {
    of(Kind::Repeat(Box::new(kind::Repeat { subtrigger: Some(trigger.into()) })))
}

fn end_of_window(early: Option<Trigger>, late: Option<Trigger>) -> Trigger {
    of(Kind::AfterEndOfWindow(Box::new(kind::AfterEndOfWindow {
        early_firings: early.map(Box::new),
        late_firings: late.map(Box::new),
    })))
}

fn strategy(trigger: Trigger) -> pb::WindowingStrategy {
    pb::WindowingStrategy { trigger: Some(trigger), allowed_lateness: 100, ..Default::default() }
}

/// A letter is an element, `wN` moves the watermark and `tN` the clock. Returns the script with
/// each pane after the step that fired it: timing, index, values, and `!` for the last.
fn play(strategy: pb::WindowingStrategy, script: &str) -> String {
    let (windowing, store) =
        (Windowing::from_proto(&strategy, WindowCoder::Interval).unwrap(), store(1 << 20));
    let (mut state, mut watermark, mut now, mut transcript) =
        (WindowState::new(9, &windowing, 0), 0, 0, Vec::new());
    for step in script.split(' ') {
        match step.split_at(1) {
            (value, "") => {
                state.add(value.as_bytes(), 5, &windowing, (watermark, now), &store).unwrap();
            }
            ("w", time) => watermark = time.parse().unwrap(),
            (_, time) => now = time.parse().unwrap(),
        }
        transcript.push(step.to_owned());
        if let Some(firing) = state.advance(&windowing, watermark, now) {
            let (pane, mut values) = (firing.pane, Vec::new());
            firing.values.put_all(&mut values).unwrap();
            assert_eq!(
                (pane.is_first, pane.nonspeculative_index < 0),
                (pane.index == 0, pane.timing == Timing::Early)
            );
            transcript.push(format!(
                "[{:?}{}:{}{}]",
                pane.timing,
                pane.index,
                String::from_utf8(values).unwrap(),
                if pane.is_last { "!" } else { "" }
            ));
        }
    }
    transcript.join(" ")
}

#[track_caller]
fn check(strategy: pb::WindowingStrategy, transcript: &str) {
    let script: Vec<_> = transcript.split(' ').filter(|step| !step.starts_with('[')).collect();
    assert_eq!(play(strategy, &script.join(" ")), transcript);
}

#[test]
fn simple_triggers() {
    check(strategy(of(Kind::Default(kind::Default {}))), "a w9 b w10 [OnTime0:ab] c [Late1:c] w110");
    check(strategy(of(Kind::Always(kind::Always {}))), "a [Early0:a] w10 b [Late1:b]");
    check(strategy(of(Kind::Never(kind::Never {}))), "a w10 b w109 w110 [OnTime0:ab!]");
    check(strategy(count(2)), "a b [Early0:ab!] c d w110");
    check(strategy(end_of_window(None, None)), "a w10 [OnTime0:a!] b w110");
}

#[test]
fn processing_time_triggers() {
    check(strategy(repeat(delay(5))), "t3 a t6 b t7 t8 [Early0:ab] t20 c t24 t25 [Early1:c]");
    check(
        strategy(repeat(after(Shift::AlignTo(AlignTo { period: 10, offset: 2 })))),
        "t3 a t11 t12 [Early0:a] t22 b [Early1:b]",
    );
    check(strategy(of(Kind::AfterSynchronizedProcessingTime(Default::default()))), "a [Early0:a!]");
}

#[test]
fn composite_triggers() {
    let subtriggers = vec![count(2), delay(5)];
    check(
        strategy(repeat(of(Kind::AfterAll(kind::AfterAll { subtriggers: subtriggers.clone() })))),
        "a b t5 [Early0:ab] c t10 d [Early1:cd]",
    );
    check(
        strategy(repeat(of(Kind::AfterAny(kind::AfterAny { subtriggers: subtriggers.clone() })))),
        "a b [Early0:ab] t4 c t5 t9 [Early1:c]",
    );
    check(
        strategy(of(Kind::AfterEach(kind::AfterEach { subtriggers }))),
        "a t9 b [Early0:ab] c d t13 t14 [Early1:cd!]",
    );
    let or_finally = kind::OrFinally { main: Some(repeat(count(2)).into()), finally: Some(count(3).into()) };
    check(strategy(of(Kind::OrFinally(or_finally.into()))), "a b [Early0:ab] c [Early1:c!] d");
    check(
        strategy(end_of_window(Some(count(2)), Some(count(2)))),
        "a b [Early0:ab] c w10 [OnTime1:c] d e [Late2:de] f w110 [Late3:f!]",
    );
}

#[test]
fn accumulation_and_empty_panes() {
    let base = strategy(end_of_window(Some(count(1)), Some(count(1))));
    check(base.clone(), "a [Early0:a] w10 [OnTime1:] w110");
    let on_time_behavior = pb::on_time_behavior::Enum::FireIfNonempty.into();
    check(pb::WindowingStrategy { on_time_behavior, ..base.clone() }, "a [Early0:a] w10 b [Late1:b] w110");
    let (closing_behavior, accumulation_mode) =
        (pb::closing_behavior::Enum::EmitAlways.into(), pb::accumulation_mode::Enum::Accumulating.into());
    check(
        pb::WindowingStrategy { closing_behavior, accumulation_mode, ..base },
        "a [Early0:a] b [Early1:ab] w10 [OnTime2:ab] w110 [Late3:ab!]",
    );
}
