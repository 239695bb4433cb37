//! Turns drafts into the nodes of a plan, and connects them.

use gantry_proto::urn::{self, coder};

use super::descriptor::{Descriptors, Port};
use super::fuse::{Draft, Kind};
use super::helpers::WindowHelper;
use super::identity::Identities;
use super::leaves::{Graph, Step};
use super::{Group, Node, NodeId, NodeKind, Output, Plan, python, script, stage, within};
use crate::Result;
use crate::coder::WindowCoder;
use crate::shuffle::Routing;
use crate::windowing::{Merging, Trigger};

/// The collections that leave a draft, each with its consumers.
type Exits = Vec<(String, Vec<NodeId>)>;

pub fn build(mut graph: Graph, drafts: Vec<Draft>) -> Result<Plan> {
    let exits = exits(&drafts)?;
    let state_backed: Vec<bool> = drafts
        .iter()
        .zip(&exits)
        .map(|(draft, exits)| can_state_back(&graph, draft, exits, &drafts))
        .collect();
    let mut descriptors = Descriptors::default();
    let (mut nodes, mut identities) = (Vec::new(), Identities::default());
    for (index, (draft, exits)) in drafts.iter().zip(exits).enumerate() {
        let touches_state_backed = state_backed[index]
            || (matches!(draft.kind, Kind::Stage { .. })
                && draft.feeds.iter().any(|(producer, _)| state_backed[*producer]));
        let node = node(&mut graph, &mut descriptors, draft, exits, touches_state_backed)
            .and_then(|node| Ok(Node { identity: identities.of(&mut graph, draft, &node)?, ..node }));
        nodes.push(within(draft.steps[0].name(), node)?);
    }
    let mut outputs = graph.steps.iter().flat_map(|step| step.transform.outputs.values());
    Ok(Plan {
        nodes,
        environments: descriptors.environments,
        descriptors: descriptors.all,
        scripts: script::all(&drafts)?,
        is_streaming: graph.submitted_as_streaming || outputs.any(|output| !graph.is_bounded(output)),
        transform_names: graph.steps.iter().map(|step| (step.id.clone(), step.name().into())).collect(),
        coders: graph.coders.by_id,
    })
}

fn exits(drafts: &[Draft]) -> Result<Vec<Exits>> {
    let own_output = |draft: &Draft| {
        Ok(match draft.kind {
            Kind::Impulse | Kind::Scripted { .. } => vec![(draft.collection.clone(), Vec::new())],
            Kind::Group => vec![(draft.steps[0].only_output()?.clone(), Vec::new())],
            Kind::Stage { .. } | Kind::View => Vec::new(),
        })
    };
    let mut exits = drafts.iter().map(own_output).collect::<Result<Vec<Exits>>>()?;
    for (consumer, draft) in drafts.iter().enumerate() {
        for (producer, collection) in &draft.feeds {
            match exits[*producer].iter_mut().find(|(known, _)| known == collection) {
                Some((_, consumers)) => consumers.push(NodeId(consumer)),
                None => exits[*producer].push((collection.clone(), vec![NodeId(consumer)])),
            }
        }
    }
    Ok(exits)
}

/// Whether this is a grouping whose every consumer is a stage that can page through its output.
fn can_state_back(graph: &Graph, draft: &Draft, exits: &Exits, drafts: &[Draft]) -> bool {
    let can_page = |consumer: &Draft| {
        let root = &consumer.steps[0];
        let environment = graph.environments.get(&root.transform.environment_id);
        matches!(consumer.kind, Kind::Stage { .. })
            && consumer.feeds.len() == 1
            && !root.is_stateful()
            && !root.processes_restrictions()
            && environment.is_some_and(|environment| environment.supports(coder::STATE_BACKED_ITERABLE))
    };
    matches!(draft.kind, Kind::Group) && exits[0].1.iter().all(|consumer| can_page(&drafts[consumer.0]))
}

fn node(
    graph: &mut Graph,
    descriptors: &mut Descriptors,
    draft: &Draft,
    exits: Exits,
    state_backed: bool,
) -> Result<Node> {
    let (root, collection) = (&draft.steps[0], &draft.collection);
    let (input, windowing) = (graph.element_coder(collection)?, graph.windowing(collection)?);
    let mut is_batch = graph.is_batch(collection);
    let (kind, routing, waits_for_end) = match &draft.kind {
        Kind::Impulse => (NodeKind::Impulse, Routing::Anywhere, false),
        Kind::Scripted { .. } => {
            is_batch = false;
            (NodeKind::Scripted, Routing::Anywhere, false)
        }
        Kind::View => {
            (NodeKind::View, if is_batch { Routing::Values } else { Routing::ValuesByPane }, is_batch)
        }
        Kind::Group => {
            let merger = (windowing.merging == Merging::Custom).then(|| merger(graph, root, collection));
            let merger = merger.map(|helper| descriptors.add_window_helper(graph, helper?)).transpose()?;
            let fires_at_end_only =
                input.window == WindowCoder::Global && windowing.trigger == Trigger::default();
            (NodeKind::Group(Group { state_backed, merger }), Routing::ByKey, is_batch || fires_at_end_only)
        }
        Kind::Stage { views } => {
            let sinks = exits
                .iter()
                .map(|(exit, _)| Ok((exit.clone(), graph.wire_coder(exit)?)))
                .collect::<Result<_>>()?;
            let ports = (source_port(graph, collection, state_backed)?, sinks);
            let stage = stage::build(graph, descriptors, draft.steps.clone(), views, ports)?;
            let is_keyed = stage.stateful.is_some();
            let routing = match (is_keyed, stage.side_inputs.iter().any(|side| side.mapper.is_some())) {
                (false, false) => Routing::Anywhere,
                (false, true) => Routing::ByWindow,
                (true, false) => Routing::ByKey,
                (true, true) => Routing::ByKeyAndWindow,
            };
            is_batch &= stage.splittable.as_ref().is_none_or(|splittable| !splittable.is_unbounded);
            // With all its input at hand, a key is in one bundle, and its state is read and written once.
            (NodeKind::Stage(stage), routing, is_keyed && is_batch)
        }
    };
    let output =
        |(exit, consumers): (String, _)| Ok(Output { coder: graph.element_coder(&exit)?, consumers });
    Ok(Node {
        name: root.name().into(),
        identity: Default::default(),
        needs_stable_input: draft.needs_stable_input,
        kind,
        input,
        windowing,
        routing,
        producers: draft.feeds.iter().map(|(producer, _)| NodeId(*producer)).collect(),
        outputs: exits.into_iter().map(output).collect::<Result<_>>()?,
        is_batch,
        waits_for_end,
    })
}

fn source_port(graph: &mut Graph, collection: &str, state_backed: bool) -> Result<Port> {
    let mut wire = graph.wire_coder(collection)?;
    if let Some((key, values)) = graph.coders.pair(&wire)?.filter(|_| state_backed)
        && let [value] = &graph.coders.get(&values)?.component_coder_ids.clone()[..]
    {
        let values = graph.coders.add(coder::STATE_BACKED_ITERABLE, &[value]);
        wire = graph.coders.add(coder::KV, &[&key, &values]);
    }
    Ok((collection.into(), wire))
}

fn merger(graph: &mut Graph, group: &Step, collection: &str) -> Result<WindowHelper> {
    let window = graph.wire_window_coder(collection)?;
    let windows = graph.coders.add(coder::ITERABLE, &[&window]);
    let merge = graph.coders.add(coder::KV, &[&window, &windows]);
    let merges = graph.coders.add(coder::ITERABLE, &[&merge]);
    let strategy = graph.strategy(collection)?.clone();
    Ok(WindowHelper {
        name: format!("{}/MergeWindows", group.name()),
        urn: urn::transform::MERGE_WINDOWS,
        function: python::window_fn_for_merging(strategy.window_fn.unwrap_or_default()),
        environment_id: strategy.environment_id,
        answer: graph.coders.add(coder::KV, &[&windows, &merges]),
        question: windows,
    })
}
