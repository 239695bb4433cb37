//! Builds pipeline protos. Ids are the same as names, and a transform's output has its name.

use std::sync::Arc;

use gantry_core::plan::{NodeId, Plan};
use gantry_core::store::Store;
use gantry_proto::pipeline as pb;
use gantry_proto::urn::{self, coder, transform};
use prost::Message;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Windows {
    Global,
    Fixed,
    Sliding,
    Sessions,
}

pub struct Builder {
    pub pipeline: pb::Pipeline,
    pub is_bounded: bool,
}

pub fn store(budget: usize) -> Store {
    Store::new(budget, std::env::temp_dir())
}

pub fn node(plan: &Plan, name: &str) -> NodeId {
    plan.ids().rfind(|id| plan[*id].name == name).unwrap()
}

pub fn spec(urn: &str) -> Option<pb::FunctionSpec> {
    Some(pb::FunctionSpec::new(urn, Vec::new()))
}

impl Builder {
    pub fn new() -> Self {
        let mut builder = Self { pipeline: pb::Pipeline::default(), is_bounded: true };
        let coders: [(&str, &str, &[&str]); 11] = [
            ("bytes", coder::BYTES, &[]),
            ("int", coder::VARINT, &[]),
            ("pickle", "example:coder:opaque", &[]),
            ("pair", coder::KV, &["int", "int"]),
            ("ints", coder::ITERABLE, &["int"]),
            ("group", coder::KV, &["int", "ints"]),
            ("blobs", coder::KV, &["bytes", "bytes"]),
            ("opaque pair", coder::KV, &["pickle", "pickle"]),
            ("global", coder::GLOBAL_WINDOW, &[]),
            ("interval", coder::INTERVAL_WINDOW, &[]),
            ("same as pair", coder::KV, &["int", "int"]),
        ];
        for (id, urn, components) in coders {
            builder.coder(id, urn, components);
        }
        for windows in [Windows::Global, Windows::Fixed, Windows::Sliding, Windows::Sessions] {
            let is_sessions = windows == Windows::Sessions;
            let strategy = pb::WindowingStrategy {
                window_fn: spec(if is_sessions {
                    urn::window_fn::SESSION_WINDOWS
                } else {
                    "example:windows"
                }),
                window_coder_id: if windows == Windows::Global { "global" } else { "interval" }.into(),
                merge_status: if is_sessions { pb::merge_status::Enum::NeedsMerge as i32 } else { 0 },
                ..Default::default()
            };
            builder.components().windowing_strategies.insert(format!("{windows:?}"), strategy);
        }
        for id in ["sdk", "other sdk"] {
            builder
                .components()
                .environments
                .insert(id.into(), pb::Environment { urn: id.into(), ..Default::default() });
        }
        builder.add("Impulse", transform::IMPULSE, &[], "bytes", Windows::Global);
        builder
    }

    pub fn components(&mut self) -> &mut pb::Components {
        self.pipeline.components.get_or_insert_default()
    }

    pub fn transform(&mut self, name: &str) -> &mut pb::PTransform {
        self.components().transforms.get_mut(name).unwrap()
    }

    pub fn strategy(&mut self, windows: Windows) -> &mut pb::WindowingStrategy {
        self.components().windowing_strategies.get_mut(&format!("{windows:?}")).unwrap()
    }

    pub fn coder(&mut self, id: &str, urn: &str, components: &[&str]) {
        let component_coder_ids = components.iter().map(|id| id.to_string()).collect();
        self.components().coders.insert(id.into(), pb::Coder { spec: spec(urn), component_coder_ids });
    }

    pub fn add(
        &mut self,
        name: &str,
        urn: &str,
        inputs: &[&str],
        coder: &str,
        windows: Windows,
    ) -> &mut pb::PTransform {
        use pb::is_bounded::Enum::{Bounded, Unbounded};
        let collection = pb::PCollection {
            coder_id: coder.into(),
            windowing_strategy_id: format!("{windows:?}"),
            is_bounded: if self.is_bounded { Bounded } else { Unbounded }.into(),
            ..Default::default()
        };
        let transform = pb::PTransform {
            unique_name: name.into(),
            spec: spec(urn),
            inputs: inputs
                .iter()
                .enumerate()
                .map(|(index, input)| (format!("i{index}"), input.to_string()))
                .collect(),
            outputs: [("out".into(), name.into())].into(),
            environment_id: if [transform::IMPULSE, transform::GROUP_BY_KEY].contains(&urn) {
                ""
            } else {
                "sdk"
            }
            .into(),
            ..Default::default()
        };
        self.pipeline.root_transform_ids.push(name.into());
        self.components().pcollections.insert(name.into(), collection);
        self.components().transforms.insert(name.into(), transform);
        self.transform(name)
    }

    /// Inputs after the first are side inputs.
    pub fn pardo(
        &mut self,
        name: &str,
        inputs: &[&str],
        coder: &str,
        windows: Windows,
        mut payload: pb::ParDoPayload,
    ) {
        for index in 1..inputs.len() {
            let side =
                pb::SideInput { access_pattern: spec(urn::side_input::ITERABLE), ..Default::default() };
            payload.side_inputs.insert(format!("i{index}"), side);
        }
        self.add(name, transform::PARDO, inputs, coder, windows).spec =
            Some(pb::FunctionSpec::new(transform::PARDO, payload.encode_to_vec()));
    }

    pub fn map(&mut self, name: &str, inputs: &[&str], coder: &str, windows: Windows) {
        self.pardo(name, inputs, coder, windows, pb::ParDoPayload::default());
    }

    pub fn plan(&self) -> Arc<Plan> {
        Arc::new(Plan::new(&self.pipeline, false).unwrap())
    }
}

/// A DoFn with the states "bag", "list" and "map", and the event-time timer "end".
pub fn stateful() -> pb::ParDoPayload {
    let map = pb::state_spec::Spec::MultimapSpec(pb::MultimapStateSpec {
        key_coder_id: "int".into(),
        value_coder_id: "int".into(),
    });
    let timer =
        pb::TimerFamilySpec { time_domain: pb::time_domain::Enum::EventTime.into(), ..Default::default() };
    pb::ParDoPayload {
        state_specs: [("bag", None), ("list", None), ("map", Some(map))]
            .map(|(name, spec)| (name.into(), pb::StateSpec { spec, protocol: None }))
            .into(),
        timer_family_specs: [("end".into(), timer)].into(),
        ..Default::default()
    }
}

pub fn splittable() -> pb::ParDoPayload {
    pb::ParDoPayload { restriction_coder_id: "pair".into(), ..Default::default() }
}
