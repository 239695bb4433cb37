//! The events of test streams, addressed to the nodes that stand for their outputs.

use std::collections::BTreeMap;

use bytes::Bytes;
use gantry_proto::pipeline::{self as pb, test_stream_payload::event::Event};

use super::fuse::{Draft, Kind};
use super::leaves::Step;
use super::{NodeId, decode, refuse, within};
use crate::Result;
use crate::coder::{Pane, put_header, wire};
use crate::time::{END, MAX_TIMESTAMP, Millis};

#[derive(Clone, Debug)]
pub struct Script {
    pub outputs: Vec<NodeId>,
    pub events: Vec<ScriptEvent>,
}

#[derive(Clone, Debug)]
pub enum ScriptEvent {
    Elements(NodeId, Bytes),
    Watermark(NodeId, Millis),
    AdvanceClock(Millis),
}

pub fn prefix_elements(payload: &mut pb::TestStreamPayload) {
    for event in &mut payload.events {
        let Some(Event::ElementEvent(event)) = &mut event.event else { continue };
        for element in &mut event.elements {
            let mut prefixed = Vec::new();
            wire::put_prefixed(&mut prefixed, &element.encoded_element);
            element.encoded_element = prefixed.into();
        }
    }
}

pub fn all(drafts: &[Draft]) -> Result<Vec<Script>> {
    let mut streams: BTreeMap<&str, (&Step, BTreeMap<&str, NodeId>)> = BTreeMap::new();
    for (index, draft) in drafts.iter().enumerate() {
        if let (Kind::Scripted { tag }, step) = (&draft.kind, &draft.steps[0]) {
            streams.entry(&step.id).or_insert((step, BTreeMap::new())).1.insert(tag, NodeId(index));
        }
    }
    streams.into_values().map(|(step, outputs)| within(step.name(), script(step, &outputs))).collect()
}

fn script(step: &Step, outputs: &BTreeMap<&str, NodeId>) -> Result<Script> {
    let payload: pb::TestStreamPayload = decode(&step.transform)?;
    if payload.endpoint.is_some_and(|endpoint| !endpoint.url.is_empty()) {
        return refuse("it reads its events from a service, which Gantry does not support");
    }
    // SDKs disagree on the name of a stream's only output.
    let output = |tag: &str| match outputs.get(tag).or(outputs.values().next().filter(|_| outputs.len() == 1))
    {
        Some(node) => Ok(*node),
        None => refuse(format!("it has an event for the unknown output '{tag}'")),
    };
    let event = |event: Event| {
        Ok(match event {
            Event::ProcessingTimeEvent(event) => ScriptEvent::AdvanceClock(event.advance_duration),
            Event::WatermarkEvent(event) => ScriptEvent::Watermark(
                output(&event.tag)?,
                if event.new_watermark >= MAX_TIMESTAMP { END } else { event.new_watermark },
            ),
            Event::ElementEvent(event) => {
                let mut encoded = Vec::new();
                for element in &event.elements {
                    put_header(&mut encoded, element.timestamp, &[], &Pane::UNFIRED);
                    encoded.extend_from_slice(&element.encoded_element);
                }
                ScriptEvent::Elements(output(&event.tag)?, encoded.into())
            }
        })
    };
    let events =
        payload.events.into_iter().filter_map(|event| event.event).map(event).collect::<Result<_>>()?;
    Ok(Script { outputs: outputs.values().copied().collect(), events })
}
