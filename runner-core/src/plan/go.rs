//! Where the Go SDK's pipelines depart from the model, and what makes up for it.

use gantry_proto::pipeline::test_stream_payload::event::{AddElements, Event};
use gantry_proto::pipeline::timestamp_transform::{Delay, TimestampTransform};
use gantry_proto::pipeline::trigger::{AfterProcessingTime, Repeat, Trigger};
use gantry_proto::pipeline::{self as pb, test_stream_payload};

const SDK_2: &str = "beam:version:sdk_base:go:apache/beam_go_sdk:2.";

/// In the model, a lone processing-time trigger drops whatever follows its one firing. Before 2.79,
/// Go's own runner and tests expect the later elements.
fn repeats_lone_triggers(author: &pb::Environment) -> bool {
    let minor_version = |capability: &String| capability.strip_prefix(SDK_2)?.split('.').next()?.parse().ok();
    author.capabilities.iter().find_map(minor_version).is_some_and(|minor: u32| minor < 79)
}

pub fn strategy(declared: &pb::WindowingStrategy, author: &pb::Environment) -> pb::WindowingStrategy {
    let adjusted = |declared: pb::Trigger| match declared.trigger {
        Some(Trigger::AfterProcessingTime(_)) if repeats_lone_triggers(author) => repeat(declared),
        Some(Trigger::Repeat(repeated)) => repeat(unsynchronized(*repeated.subtrigger.unwrap_or_default())),
        _ => unsynchronized(declared),
    };
    pb::WindowingStrategy { trigger: declared.trigger.clone().map(adjusted), ..declared.clone() }
}

fn repeat(once: pb::Trigger) -> pb::Trigger {
    pb::Trigger { trigger: Some(Trigger::Repeat(Box::new(Repeat { subtrigger: Some(Box::new(once)) }))) }
}

/// Elsewhere a synchronized trigger follows a grouping that has just fired. In Go only users set
/// it, so it waits for the clock to move.
fn unsynchronized(declared: pb::Trigger) -> pb::Trigger {
    let Some(Trigger::AfterSynchronizedProcessingTime(_)) = declared.trigger else { return declared };
    let tick = pb::TimestampTransform {
        timestamp_transform: Some(TimestampTransform::Delay(Delay { delay_millis: 1 })),
    };
    pb::Trigger {
        trigger: Some(Trigger::AfterProcessingTime(AfterProcessingTime { timestamp_transforms: vec![tick] })),
    }
}

/// Go's tests expect a trigger to see a test stream's elements one at a time.
pub fn one_element_an_event(events: Vec<test_stream_payload::Event>) -> Vec<test_stream_payload::Event> {
    let singly = |event: test_stream_payload::Event| match event.event {
        Some(Event::ElementEvent(AddElements { elements, tag })) => elements
            .into_iter()
            .map(|element| Event::ElementEvent(AddElements { elements: vec![element], tag: tag.clone() }))
            .collect(),
        other => Vec::from_iter(other),
    };
    events
        .into_iter()
        .flat_map(singly)
        .map(|event| test_stream_payload::Event { event: Some(event) })
        .collect()
}

#[test]
fn a_lone_processing_time_trigger_repeats_only_before_beam_2_79() {
    let lone = pb::Trigger { trigger: Some(Trigger::AfterProcessingTime(AfterProcessingTime::default())) };
    let declared = pb::WindowingStrategy { trigger: Some(lone.clone()), ..Default::default() };
    for (release, repeats) in [("9.0", true), ("78.0.dev", true), ("79.0", false), ("100.0", false)] {
        let author =
            pb::Environment { capabilities: vec![format!("{SDK_2}{release}")], ..Default::default() };
        let expected = if repeats { repeat(lone.clone()) } else { lone.clone() };
        assert_eq!(strategy(&declared, &author).trigger, Some(expected), "{release}");
    }
}
