//! The ParDo proto, which all kinds of DoFn share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use gantry_proto::pipeline::{self as pb, FunctionSpec, is_bounded};
use gantry_proto::urn::{coder, requirement, transform};
use prost::Message;

use super::uses::Uses;
use crate::coder::Coder;
use crate::pipeline::graph::{Graph, MAIN, short_name};
use crate::worker::stage::Step;
use crate::worker::wiring::{Node, Wiring};
use crate::{Data, PCollection, Pipeline, Tag};

pub enum Kind {
    Plain,
    Stateful,
    Splittable { restriction: Coder, is_unbounded: bool },
}

/// The collections that a DoFn writes.
pub struct Outputs<O> {
    pub main: PCollection<O>,
    all: BTreeMap<String, String>,
    producer: String,
}

impl<O> Outputs<O> {
    pub fn get<T: Data>(&self, tag: Tag<T>) -> PCollection<T> {
        let pipeline: &Pipeline = self.main.pipeline();
        let id =
            self.all.get(tag.name).cloned().ok_or_else(|| anyhow!("this output is not listed in `declare`"));
        let id = pipeline.graph().note(tag.name, id);
        PCollection::new(pipeline, id, self.producer.clone())
    }
}

impl<T: Data> PCollection<T> {
    /// `C` is the type of the user's code, which names the transform unless `label` does.
    pub(super) fn add_par_do<C, O: Data>(
        &self,
        label: Option<&str>,
        kind: Kind,
        uses: Uses,
        factory: impl Fn(&mut Wiring, &Step, &Uses) -> Result<Node> + Send + Sync + 'static,
    ) -> Outputs<O> {
        let (graph, label) = (&mut *self.pipeline.graph(), label.map_or_else(short_name::<C>, Into::into));
        let payload = payload(graph, &self.id, &kind, &uses);
        let mut payload = graph.note(&label, payload);

        let sides = uses.side_inputs.iter().map(|side| (side.name.clone(), side.collection.clone()));
        let inputs: Vec<_> = sides.chain([(MAIN.into(), self.id.clone())]).collect();
        let mut all = BTreeMap::new();
        let tagged = uses.outputs.iter().map(|output| (output.name, output.coder.clone()));
        for (name, coder) in tagged.chain([(MAIN, Coder::of::<O>())]) {
            let output = graph.add_collection(&coder, &self.id);
            if let Kind::Splittable { is_unbounded: true, .. } = kind {
                graph.collection(&output).set_is_bounded(is_bounded::Enum::Unbounded);
            }
            all.insert(name.to_owned(), output);
        }

        payload.do_fn = Some(graph.add_code::<C>(Arc::new(move |wiring, step| factory(wiring, step, &uses))));
        let spec = FunctionSpec::new(transform::PARDO, payload.encode_to_vec());
        let producer = graph.add_transform(&label, spec, inputs, all.clone());
        Outputs { main: PCollection::new(&self.pipeline, all[MAIN].clone(), producer.clone()), all, producer }
    }
}

fn payload(graph: &mut Graph, input: &str, kind: &Kind, uses: &Uses) -> Result<pb::ParDoPayload> {
    let mut names = BTreeSet::from([MAIN]);
    let outputs = uses.outputs.iter().map(|output| output.name);
    for name in outputs
        .chain(uses.states.iter().map(|state| state.name))
        .chain(uses.timers.iter().map(|timer| timer.name))
    {
        ensure!(names.insert(name), "the name '{name}' is taken by another of its outputs, states or timers");
    }
    let is_keyed = !uses.states.is_empty() || !uses.timers.is_empty();
    ensure!(!is_keyed || matches!(kind, Kind::Stateful), "only a StatefulDoFn can have state or timers");

    let mut payload = pb::ParDoPayload::default();
    for side in &uses.side_inputs {
        payload.side_inputs.insert(side.name.clone(), side.to_proto(graph, input)?);
    }
    if let Kind::Splittable { restriction, .. } = kind {
        graph.requirements.insert(requirement::SPLITTABLE_DOFN.into());
        payload.restriction_coder_id = graph.add_coder(restriction);
    }
    if is_keyed {
        let strategy = graph.strategy(input);
        ensure!(
            strategy.merge_status() != pb::merge_status::Enum::NeedsMerge,
            "state cannot be kept in windows that merge"
        );
        graph.requirements.insert(requirement::STATEFUL.into());
        payload.state_specs =
            uses.states.iter().map(|state| (state.name.into(), state.to_proto(graph))).collect();
        let pairs = graph.collection(input).coder_id.clone();
        let key = graph.add_coder(Coder::from_proto(&pairs, &graph.components.coders)?.as_pair()?.0);
        for timer in &uses.timers {
            let timer_family_coder_id = graph.add_coder_proto(pb::Coder {
                spec: Some(FunctionSpec::new(coder::TIMER, Vec::new())),
                component_coder_ids: vec![key.clone(), strategy.window_coder_id.clone()],
            });
            let family = pb::TimerFamilySpec { time_domain: timer.domain.into(), timer_family_coder_id };
            payload.timer_family_specs.insert(timer.name.into(), family);
        }
    }
    Ok(payload)
}
