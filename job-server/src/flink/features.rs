//! The parts of Beam's model that its Flink runner lacks. It would fail late on some, and ignore others.

use anyhow::{Result, bail, ensure};
use gantry_proto::pipeline::test_stream_payload::event::Event;
use gantry_proto::pipeline::{
    Components, PTransform, ParDoPayload, Pipeline, TestStreamPayload, merge_status,
};
use gantry_proto::urn::{transform, user_state, window_fn};
use prost::Message;

use crate::options::Options;

/// The runner is in Java, so it can load these.
const JAVA_WINDOW_FN: &str = "beam:window_fn:serialized_java:v1";

/// As Flink's runner decides it.
pub fn is_streaming(pipeline: &Pipeline, options: &Options) -> bool {
    options.flag("streaming") || !pipeline.is_bounded()
}

pub fn has_test_stream(pipeline: &Pipeline) -> bool {
    pipeline
        .components
        .iter()
        .flat_map(|all| all.transforms.values())
        .any(|one| one.urn() == transform::TESTSTREAM)
}

pub fn check(pipeline: &Pipeline, options: &Options) -> Result<()> {
    ensure!(
        !options.flag("update") && options.text("create_from_snapshot").is_none_or(str::is_empty),
        "--update and --create_from_snapshot are for the native engine. On Flink, cancel the old job \
         and pass the checkpoint that it leaves as --savepoint_path"
    );
    let Some(components) = &pipeline.components else { bail!("the pipeline has no components") };
    let is_streaming = is_streaming(pipeline, options);
    for transform in components.transforms.values() {
        if let Some(feature) = lacking(transform, components, is_streaming)? {
            bail!(
                "transform '{}' needs {feature}, which Beam's Flink runner lacks. Run it on the native \
                 engine, or do without that",
                transform.unique_name
            );
        }
    }
    Ok(())
}

fn lacking(transform: &PTransform, all: &Components, is_streaming: bool) -> Result<Option<&'static str>> {
    Ok(match transform.urn() {
        transform::PARDO => lacking_in_pardo(&ParDoPayload::decode(transform.payload())?, is_streaming),
        transform::TESTSTREAM => {
            let mut events = TestStreamPayload::decode(transform.payload())?.events.into_iter();
            let moves_clock = events.any(|one| matches!(one.event, Some(Event::ProcessingTimeEvent(_))));
            (moves_clock || transform.outputs.len() > 1)
                .then_some("a test stream with processing time or several outputs")
        }
        transform::GROUP_BY_KEY => {
            let strategy =
                |id| all.windowing_strategies.get(&all.pcollections.get(id)?.windowing_strategy_id);
            let merging = transform.inputs.values().filter_map(strategy);
            let mut merging = merging.filter(|one| one.merge_status() == merge_status::Enum::NeedsMerge);
            let known = [window_fn::SESSION_WINDOWS, JAVA_WINDOW_FN];
            let is_custom =
                merging.any(|one| one.window_fn.as_ref().is_some_and(|spec| !known.contains(&&*spec.urn)));
            is_custom.then_some("windows that merge by its own rules")
        }
        _ => None,
    })
}

fn lacking_in_pardo(pardo: &ParDoPayload, is_streaming: bool) -> Option<&'static str> {
    let uses = |protocol| {
        pardo.state_specs.values().any(|state| state.protocol.as_ref().is_some_and(|own| own.urn == protocol))
    };
    let needs = [
        (uses(user_state::MULTIMAP), "map, set or multimap state"),
        (uses(user_state::ORDERED_LIST), "ordered list state"),
        (!pardo.on_window_expiration_timer_family_spec.is_empty(), "a call when a window expires"),
        (pardo.requests_finalization && !is_streaming, "bundle finalization in batch"),
    ];
    needs.into_iter().find_map(|(is_needed, feature)| is_needed.then_some(feature))
}

/// Python's SDK, which the cluster tests use, cannot ask for these.
#[test]
fn map_state_and_calls_at_expiry_are_lacking_and_bags_are_not() {
    use gantry_proto::pipeline::{FunctionSpec, StateSpec};

    let with_state = |urn| {
        let state = StateSpec { protocol: Some(FunctionSpec::new(urn, "")), ..Default::default() };
        ParDoPayload { state_specs: [("state".into(), state)].into(), ..Default::default() }
    };
    let expiring =
        ParDoPayload { on_window_expiration_timer_family_spec: "end".into(), ..Default::default() };
    assert_eq!(
        [with_state(user_state::MULTIMAP), expiring, with_state(user_state::BAG)]
            .map(|pardo| lacking_in_pardo(&pardo, true)),
        [Some("map, set or multimap state"), Some("a call when a window expires"), None]
    );
}
