//! Small descriptors through which the runner asks an SDK what only its functions and coders know.

use std::collections::BTreeMap;

use gantry_proto::pipeline as pb;
use gantry_proto::urn::{self, coder};
use prost::Message;

use super::DescriptorId;
use super::descriptor::{Contents, Descriptors, SOURCE_PORT};
use super::expand::ONLY_PORT;
use super::leaves::Graph;
use crate::Result;
use crate::coder::{Pane, put_header, wire};
use crate::time::MIN_TIMESTAMP;

pub struct WindowHelper {
    pub name: String,
    pub urn: &'static str,
    pub function: pb::FunctionSpec,
    pub environment_id: String,
    /// The wire coders of a question and of its answer.
    pub question: String,
    pub answer: String,
}

impl Descriptors {
    /// Applies a window function to pairs of a question's number and the question.
    pub fn add_window_helper(&mut self, graph: &mut Graph, helper: WindowHelper) -> Result<DescriptorId> {
        let number = graph.coders.add(coder::BYTES, &[]);
        let coders =
            [helper.question, helper.answer].map(|value| graph.coders.add(coder::KV, &[&number, &value]));
        let spec = pb::FunctionSpec::new(helper.urn, helper.function.encode_to_vec());
        self.add_helper(graph, (helper.name, helper.environment_id), spec, coders)
    }

    /// Reads values that follow each other with no header, and writes each as an element.
    pub fn add_value_splitter(
        &mut self,
        graph: &mut Graph,
        owner: &pb::PTransform,
        value: &str,
    ) -> Result<DescriptorId> {
        let place = (format!("{}/SplitValues", owner.unique_name), owner.environment_id.clone());
        let coders = [value.into(), graph.coders.add(coder::LENGTH_PREFIX, &[value])];
        let id = self.add_helper(
            graph,
            place,
            pb::FunctionSpec::new(urn::transform::FLATTEN, Vec::new()),
            coders,
        )?;
        let mut header = Vec::new();
        put_header(&mut header, MIN_TIMESTAMP, &[], &Pane::UNFIRED);
        wire::put_prefixed(&mut header, &[]);
        let components = vec![value.into(), graph.coders.add(coder::GLOBAL_WINDOW, &[])];
        let bare = graph.coders.intern((coder::PARAM_WINDOWED_VALUE.into(), header.into(), components));
        self.all[id.0].ports.insert(SOURCE_PORT.into(), bare);
        Ok(id)
    }

    fn add_helper(
        &mut self,
        graph: &mut Graph,
        (unique_name, environment_id): (String, String),
        spec: pb::FunctionSpec,
        [question, answer]: [String; 2],
    ) -> Result<DescriptorId> {
        const GLOBAL: &str = "gantry:global";
        let strategy = pb::WindowingStrategy {
            window_fn: Some(pb::FunctionSpec::new(urn::window_fn::GLOBAL_WINDOWS, Vec::new())),
            window_coder_id: graph.coders.add(coder::GLOBAL_WINDOW, &[]),
            trigger: Some(pb::Trigger {
                trigger: Some(pb::trigger::Trigger::Default(pb::trigger::Default {})),
            }),
            merge_status: pb::merge_status::Enum::NonMerging.into(),
            accumulation_mode: pb::accumulation_mode::Enum::Discarding.into(),
            output_time: pb::output_time::Enum::EndOfWindow.into(),
            closing_behavior: pb::closing_behavior::Enum::EmitIfNonempty.into(),
            on_time_behavior: pb::on_time_behavior::Enum::FireAlways.into(),
            ..Default::default()
        };
        graph.strategies.insert(GLOBAL.into(), strategy);

        let [source, sink] = [("question", question), ("answer", answer)].map(|(name, coder_id)| {
            let id = format!("gantry:{name}:{}", self.all.len());
            let collection = pb::PCollection {
                unique_name: id.clone(),
                coder_id: coder_id.clone(),
                is_bounded: pb::is_bounded::Enum::Bounded.into(),
                windowing_strategy_id: GLOBAL.into(),
                display_data: Vec::new(),
            };
            graph.collections.insert(id.clone(), collection);
            (id, coder_id)
        });
        let transform = pb::PTransform {
            unique_name,
            spec: Some(spec),
            inputs: BTreeMap::from([(ONLY_PORT.into(), source.0.clone())]),
            outputs: BTreeMap::from([(ONLY_PORT.into(), sink.0.clone())]),
            environment_id,
            ..Default::default()
        };
        let transforms = vec![("gantry:helper".into(), transform)];
        self.add(
            graph,
            Contents { transforms, source, sinks: vec![sink], on_the_wire: Vec::new(), has_timers: false },
        )
    }
}
