//! Has an SDK describe a value that only its own coder can read.

use std::sync::Arc;

use gantry_core::coder::{Pane, put_header, wire};
use gantry_core::plan::{DescriptorId, SOURCE_PORT, sink_port};
use gantry_core::time::MIN_TIMESTAMP;
use gantry_proto::fn_api::{ProcessBundleDescriptor, RemoteGrpcPort};
use gantry_proto::pipeline::{self as pb, FunctionSpec};
use gantry_proto::urn::{self, coder};
use prost::Message;

use crate::fn_api::{Exchange, Worker};

/// `stage` is one of the plan's descriptors, in which `coder_id` is defined.
pub async fn ask(worker: &Arc<Worker>, stage: DescriptorId, coder_id: &str, value: &[u8]) -> Option<String> {
    let plan = &worker.assignment.plan;
    let is_able = plan[stage].environment == worker.assignment.environment
        && worker.environment().supports(urn::transform::TO_STRING);
    is_able.then_some(())?;
    let build = || descriptor(plan.bind_descriptor(stage, String::new(), &worker.url), coder_id, &worker.url);
    // The transform takes pairs, and an empty key will do.
    let mut header = Vec::new();
    put_header(&mut header, MIN_TIMESTAMP, &[], &Pane::UNFIRED);
    wire::put_prefixed(&mut header, &[]);
    let answer =
        Exchange::ask(worker, worker.improvise(coder_id, build), [&header, value].concat()).await.ok()?;
    Some(String::from_utf8_lossy(wire::prefixed(&mut answer.get(header.len()..)?).ok()?).into())
}

fn descriptor(mut all: ProcessBundleDescriptor, value_coder: &str, url: &str) -> ProcessBundleDescriptor {
    let id = |part: &str| format!("gantry:to_string:{value_coder}:{part}");
    let mut add_coder = |name: &str, urn, components: &[&String]| {
        let component_coder_ids = components.iter().map(|id| id.to_string()).collect();
        all.coders
            .insert(id(name), pb::Coder { spec: Some(FunctionSpec::new(urn, "")), component_coder_ids });
        id(name)
    };
    let [key, text, window] =
        [coder::BYTES, coder::STRING_UTF8, coder::GLOBAL_WINDOW].map(|urn| add_coder(urn, urn, &[]));
    all.pcollections.clear();
    let [source, sink] = [("question", value_coder.into()), ("answer", text)].map(|(name, value)| {
        let coder_id = add_coder(name, coder::KV, &[&key, &value]);
        let port = RemoteGrpcPort {
            api_service_descriptor: Some(pb::ApiServiceDescriptor::at(url)),
            coder_id: add_coder(&format!("{name}:windowed"), coder::WINDOWED_VALUE, &[&coder_id, &window]),
        };
        let collection = pb::PCollection {
            unique_name: id(name),
            coder_id,
            is_bounded: pb::is_bounded::Enum::Bounded.into(),
            windowing_strategy_id: id("global"),
            ..Default::default()
        };
        all.pcollections.insert(id(name), collection);
        port.encode_to_vec()
    });

    let global = pb::WindowingStrategy {
        window_fn: Some(FunctionSpec::new(urn::window_fn::GLOBAL_WINDOWS, "")),
        window_coder_id: window,
        merge_status: pb::merge_status::Enum::NonMerging.into(),
        ..all.windowing_strategies.into_values().next().unwrap_or_default()
    };
    let environment_id = global.environment_id.clone();
    all.windowing_strategies = [(id("global"), global)].into();
    let transform = |name: String, spec, input: Option<&str>, output: Option<&str>| {
        let [inputs, outputs] =
            [input, output].map(|side| side.map(|name| ("i0".into(), id(name))).into_iter().collect());
        let environment_id = environment_id.clone();
        (
            name.clone(),
            pb::PTransform {
                unique_name: name,
                spec: Some(spec),
                inputs,
                outputs,
                environment_id,
                ..Default::default()
            },
        )
    };
    all.transforms = [
        transform(SOURCE_PORT.into(), FunctionSpec::new(urn::port::SOURCE, source), None, Some("question")),
        transform(
            id("transform"),
            FunctionSpec::new(urn::transform::TO_STRING, ""),
            Some("question"),
            Some("answer"),
        ),
        transform(sink_port(0), FunctionSpec::new(urn::port::SINK, sink), Some("answer"), None),
    ]
    .into();
    ProcessBundleDescriptor { timer_api_service_descriptor: None, ..all }
}
