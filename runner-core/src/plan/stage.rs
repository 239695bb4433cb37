//! Describes a fused stage: its descriptor, side inputs, state and timers.

use std::collections::BTreeSet;

use gantry_proto::pipeline::{state_spec::Spec, time_domain};
use gantry_proto::urn::{self, coder};

use super::descriptor::{Contents, Descriptors, Port};
use super::expand::part_of;
use super::helpers::WindowHelper;
use super::identity::short_name;
use super::leaves::{Graph, Step};
use super::{
    MapValues, NodeId, SideInput, Splittable, Stage, State, Stateful, TimerFamily, python, refuse, within,
};
use crate::Result;
use crate::coder::WindowCoder;

pub fn build(
    graph: &mut Graph,
    descriptors: &mut Descriptors,
    mut steps: Vec<Step>,
    views: &[usize],
    (source, sinks): (Port, Vec<Port>),
) -> Result<Stage> {
    let mut on_the_wire = Vec::new();
    let mut side_inputs = Vec::new();
    for step in &mut steps {
        for name in step.pardo.side_inputs.keys().cloned().collect::<Vec<_>>() {
            let view = NodeId(views[side_inputs.len()]);
            let side_input = side_input(graph, descriptors, step, name.clone(), view);
            side_inputs.push(within(step.name(), side_input)?);
            // The collection may also be a main input here, where its coder must stay as it is.
            let side = &step.transform.inputs[&name];
            if !graph.is_batch(side) && graph.element_coder(side)?.window == WindowCoder::Global {
                step.pardo.side_inputs.entry(name.clone()).and_modify(python::keep_global_side_input_fresh);
            }
            let copy =
                graph.add_collection(format!("{side}:side"), side, graph.collections[side].coder_id.clone());
            step.transform.inputs.insert(name, copy.clone());
            on_the_wire.push(copy);
        }
    }
    let root = &mut steps[0];
    let stateful = root.is_stateful().then(|| stateful(graph, descriptors, root, &source.0)).transpose()?;
    if root.is_stateful() || root.processes_restrictions() {
        on_the_wire.push(source.0.clone());
    }
    let splittable = root
        .processes_restrictions()
        .then(|| splittable(graph, descriptors, root, &source, &on_the_wire))
        .transpose()?;
    let has_timers = !root.pardo.timer_family_specs.is_empty();
    let names = steps.iter().map(|step| step.name().to_owned()).collect();
    let transforms = steps.into_iter().map(Step::into_transform).collect();
    let descriptor =
        descriptors.add(graph, Contents { transforms, source, sinks, on_the_wire, has_timers })?;
    Ok(Stage { descriptor, transforms: names, side_inputs, stateful, splittable })
}

fn side_input(
    graph: &mut Graph,
    descriptors: &mut Descriptors,
    step: &Step,
    name: String,
    view: NodeId,
) -> Result<SideInput> {
    let (spec, collection) = (&step.pardo.side_inputs[&name], &step.transform.inputs[&name]);
    match spec.access_pattern.as_ref().map_or("", |pattern| &pattern.urn) {
        urn::side_input::ITERABLE => {}
        urn::side_input::MULTIMAP => drop(graph.pair_coders(collection)?),
        other => return refuse(format!("its side input '{name}' has the unknown access pattern '{other}'")),
    }
    let mut mapper = None;
    if !graph.is_batch(collection) && graph.element_coder(collection)?.window != WindowCoder::Global {
        let helper = WindowHelper {
            name: format!("{}/MapWindows", step.name()),
            urn: urn::transform::MAP_WINDOWS,
            function: spec.window_mapping_fn.clone().unwrap_or_default(),
            environment_id: step.transform.environment_id.clone(),
            question: graph.wire_window_coder(step.main_input()?.1)?,
            answer: graph.wire_window_coder(collection)?,
        };
        mapper = Some(descriptors.add_window_helper(graph, helper)?);
    }
    Ok(SideInput { transform_id: step.id.clone(), name, view, mapper })
}

fn stateful(
    graph: &mut Graph,
    descriptors: &mut Descriptors,
    root: &mut Step,
    input: &str,
) -> Result<Stateful> {
    let key = graph.pair_coders(input)?.0;
    // Timers must encode keys exactly as elements do, or the two would land in different shards.
    let (key, window) = (graph.coders.wire(&key)?, graph.wire_window_coder(input)?);
    let mut timer_families = Vec::new();
    for (name, family) in &mut root.pardo.timer_family_specs {
        family.timer_family_coder_id = graph.coders.add(coder::TIMER, &[&key, &window]);
        let in_event_time = match family.time_domain() {
            time_domain::Enum::EventTime => true,
            time_domain::Enum::ProcessingTime => false,
            time_domain::Enum::Unspecified => {
                return refuse(format!("its timer '{name}' has an unknown time domain"));
            }
        };
        timer_families.push(TimerFamily { name: name.clone(), id: short_name(name), in_event_time });
    }

    let mut states = Vec::new();
    for (name, state) in &root.pardo.state_specs {
        let protocol = state.protocol.as_ref().map_or(urn::user_state::BAG, |protocol| &protocol.urn);
        if ![urn::user_state::BAG, urn::user_state::MULTIMAP, urn::user_state::ORDERED_LIST]
            .contains(&protocol)
        {
            return refuse(format!("its state '{name}' uses the unknown protocol '{protocol}'"));
        }
        let value_coder = match &state.spec {
            Some(Spec::MultimapSpec(spec)) => Some(&spec.value_coder_id),
            Some(Spec::MapSpec(spec)) => Some(&spec.value_coder_id),
            _ => None,
        };
        let map_values = value_coder.map(|coder| match graph.coders.shape(coder) {
            Some(shape) => Ok(MapValues::Skippable(shape)),
            None => descriptors.add_value_splitter(graph, &root.transform, coder).map(MapValues::Opaque),
        });
        states.push(State { name: name.clone(), id: short_name(name), map_values: map_values.transpose()? });
    }
    let ids: BTreeSet<_> = states
        .iter()
        .map(|state| (0, state.id))
        .chain(timer_families.iter().map(|family| (1, family.id)))
        .collect();
    if ids.len() < states.len() + timer_families.len() {
        return refuse("the names of two of its states or timers have the same hash; rename one");
    }
    let expiry_name = &root.pardo.on_window_expiration_timer_family_spec;
    let expiry_family =
        timer_families.iter().position(|family| family.name == *expiry_name && !expiry_name.is_empty());
    if expiry_family.is_none() && !expiry_name.is_empty() {
        return refuse(format!("its window expiration timer '{expiry_name}' is not declared"));
    }
    let is_time_sorted = root.pardo.requires_time_sorted_input;
    Ok(Stateful { transform_id: root.id.clone(), states, timer_families, expiry_family, is_time_sorted })
}

fn splittable(
    graph: &mut Graph,
    descriptors: &mut Descriptors,
    root: &Step,
    source: &Port,
    on_the_wire: &[String],
) -> Result<Splittable> {
    let (input, wire_coder) = source;
    let output = graph.add_collection(format!("{input}:truncated"), input, wire_coder.clone());
    let mut truncate =
        part_of(root, "Truncate", urn::transform::SDF_TRUNCATE_SIZED_RESTRICTIONS, input, &output)?;
    // Side input requests name the transform, so it goes by the id of the step that it stands in for.
    truncate.id = root.id.clone();
    let contents = Contents {
        transforms: vec![truncate.into_transform()],
        source: source.clone(),
        sinks: vec![(output, wire_coder.clone())],
        on_the_wire: on_the_wire.to_vec(),
        has_timers: false,
    };
    let is_unbounded = root.transform.outputs.values().any(|output| !graph.is_batch(output));
    Ok(Splittable { truncate: descriptors.add(graph, contents)?, is_unbounded })
}
