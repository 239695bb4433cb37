//! Checks a pipeline's structure, and lists its primitive transforms in the order that data flows.

use std::collections::{BTreeMap, HashMap, HashSet};

use gantry_proto::pipeline::{self as pb, is_bounded};
use gantry_proto::urn::{requirement, transform as urn};

use prost::Message;

use super::coders::Coders;
use super::sdk::Sdk;
use super::{decode, go, order, python, refuse, within};
use crate::Result;
use crate::coder::ElementCoder;
use crate::windowing::{OutputTime, Windowing};

const MOST_TRANSFORMS: usize = 100_000;
const DEEPEST_COMPOSITE: usize = 1000;
const REQUIREMENTS: [&str; 6] = [
    requirement::FINALIZATION,
    requirement::ON_WINDOW_EXPIRATION,
    requirement::SPLITTABLE_DOFN,
    requirement::STABLE_INPUT,
    requirement::STATEFUL,
    requirement::TIME_SORTED_INPUT,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Impulse,
    TestStream,
    Group,
    /// Flatten, or a reshuffle, which is a Flatten of one input.
    Union,
    LiftedCombine,
    Sdk,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub id: String,
    pub role: Role,
    pub transform: pb::PTransform,
    /// Empty unless this is a ParDo, or part of a splittable one.
    pub pardo: pb::ParDoPayload,
}

impl Step {
    pub fn name(&self) -> &str {
        &self.transform.unique_name
    }

    /// The local name and id of the one input that is not a side input.
    pub fn main_input(&self) -> Result<(&String, &String)> {
        let mut main =
            self.transform.inputs.iter().filter(|(name, _)| !self.pardo.side_inputs.contains_key(*name));
        match (main.next(), main.next()) {
            (Some(input), None) => Ok(input),
            _ => refuse(format!("'{}' must have exactly one main input", self.transform.urn())),
        }
    }

    pub fn only_output(&self) -> Result<&String> {
        match self.transform.outputs.values().collect::<Vec<_>>()[..] {
            [output] => Ok(output),
            _ => refuse(format!("'{}' must have exactly one output", self.transform.urn())),
        }
    }

    pub fn side_collections(&self) -> impl Iterator<Item = &String> {
        self.pardo.side_inputs.keys().map(|name| &self.transform.inputs[name])
    }

    /// Its id and its transform, with the changes that were made to `pardo`.
    pub fn into_transform(mut self) -> (String, pb::PTransform) {
        if let Some(spec) = self.transform.spec.as_mut().filter(|_| self.pardo != pb::ParDoPayload::default())
        {
            spec.payload = self.pardo.encode_to_vec().into();
        }
        (self.id, self.transform)
    }

    pub fn processes_restrictions(&self) -> bool {
        self.transform.urn() == urn::SDF_PROCESS_SIZED_ELEMENT_AND_RESTRICTIONS
    }

    pub fn is_stateful(&self) -> bool {
        !self.pardo.state_specs.is_empty()
            || !self.pardo.timer_family_specs.is_empty()
            || self.pardo.requires_time_sorted_input
    }
}

/// A pipeline on its way to being a plan. Every id that a step mentions is defined.
pub struct Graph {
    pub steps: Vec<Step>,
    pub collections: BTreeMap<String, pb::PCollection>,
    pub strategies: BTreeMap<String, pb::WindowingStrategy>,
    pub environments: BTreeMap<String, pb::Environment>,
    pub coders: Coders,
    pub submitted_as_streaming: bool,
}

impl Graph {
    pub fn of(pipeline: &pb::Pipeline, submitted_as_streaming: bool) -> Result<Self> {
        if let Some(unknown) = pipeline.requirements.iter().find(|urn| !REQUIREMENTS.contains(&urn.as_str()))
        {
            return refuse(format!("the pipeline requires '{unknown}', which Gantry does not support"));
        }
        let components = pipeline.components.clone().unwrap_or_default();
        if components.transforms.len() > MOST_TRANSFORMS {
            return refuse(format!(
                "the pipeline has {} transforms, and the limit is {MOST_TRANSFORMS}",
                components.transforms.len()
            ));
        }
        let mut graph = Self {
            steps: Vec::new(),
            collections: components.pcollections,
            strategies: components.windowing_strategies,
            environments: components.environments,
            coders: Coders::new(components.coders),
            submitted_as_streaming,
        };
        let (mut visited, mut names) = (HashSet::new(), HashSet::new());
        let mut unvisited: Vec<(&str, &String, usize)> =
            pipeline.root_transform_ids.iter().rev().map(|id| ("the pipeline", id, 1)).collect();
        while let Some((parent, id, depth)) = unvisited.pop() {
            let Some(transform) = components.transforms.get(id) else {
                return refuse(format!("{parent} contains transform '{id}', which is not defined"));
            };
            let name = if transform.unique_name.is_empty() { id } else { &transform.unique_name };
            if depth > DEEPEST_COMPOSITE {
                return refuse(format!(
                    "transform '{name}' is inside more than the limit of {DEEPEST_COMPOSITE} composites"
                ));
            }
            if !visited.insert(id) {
                return refuse(format!("transform '{name}' contains itself, or is part of two composites"));
            }
            match within(name, graph.step(id, transform, &components.transforms))? {
                Some(mut step) => {
                    // Stored data is found by name, so a name that an SDK repeats gets the id too.
                    if !names.insert(name) {
                        step.transform.unique_name = format!("{name} ({id})");
                    }
                    graph.steps.push(step);
                }
                None => unvisited.extend(
                    transform.subtransforms.iter().rev().map(|child| (name.as_str(), child, depth + 1)),
                ),
            }
        }
        graph.sort()?;
        graph.spread_unboundedness();
        Ok(graph)
    }

    /// `None` for a composite whose children should run instead.
    fn step(
        &mut self,
        id: &str,
        transform: &pb::PTransform,
        all: &BTreeMap<String, pb::PTransform>,
    ) -> Result<Option<Step>> {
        let role = match transform.urn() {
            urn::IMPULSE => Role::Impulse,
            urn::TESTSTREAM => Role::TestStream,
            urn::GROUP_BY_KEY => Role::Group,
            urn::FLATTEN | urn::RESHUFFLE | urn::REDISTRIBUTE_BY_KEY | urn::REDISTRIBUTE_ARBITRARILY => {
                Role::Union
            }
            urn::COMBINE_PER_KEY if self.should_lift(transform, all)? => Role::LiftedCombine,
            _ if !transform.subtransforms.is_empty() => return Ok(None),
            urn::PARDO => Role::Sdk,
            // A composite with no children passes on some of its inputs.
            _ if transform
                .outputs
                .values()
                .all(|output| transform.inputs.values().any(|input| input == output))
                && (transform.urn().is_empty()
                    || transform.environment_id.is_empty()
                    || !transform.outputs.is_empty()) =>
            {
                return Ok(None);
            }
            "" => return refuse("it has outputs, but neither a URN nor children"),
            _ => Role::Sdk,
        };
        for collection in transform.inputs.values().chain(transform.outputs.values()) {
            self.element_coder(collection)?;
        }
        if !transform.environment_id.is_empty() && !self.environments.contains_key(&transform.environment_id)
        {
            return refuse(format!("environment '{}' is not defined", transform.environment_id));
        }
        let is_pardo = transform.urn() == urn::PARDO || transform.urn().starts_with("beam:transform:sdf_");
        let pardo: pb::ParDoPayload = if is_pardo { decode(transform)? } else { pb::ParDoPayload::default() };
        if let Some(name) = pardo.side_inputs.keys().find(|name| !transform.inputs.contains_key(*name)) {
            return refuse(format!("its side input '{name}' is not among its inputs"));
        }
        let unique_name =
            if transform.unique_name.is_empty() { id.into() } else { transform.unique_name.clone() };
        let transform = pb::PTransform {
            unique_name,
            subtransforms: Vec::new(),
            display_data: Vec::new(),
            ..transform.clone()
        };
        Ok(Some(Step { id: id.into(), role, transform, pardo }))
    }

    fn should_lift(
        &mut self,
        combine: &pb::PTransform,
        all: &BTreeMap<String, pb::PTransform>,
    ) -> Result<bool> {
        let [input] = combine.inputs.values().collect::<Vec<_>>()[..] else { return Ok(false) };
        let mut children = combine.subtransforms.iter().filter_map(|child| all.get(child));
        if children.any(|child| child.urn() == urn::COMBINE_PER_KEY_PRECOMBINE) {
            return Ok(false);
        }
        let windowing = self.windowing(input)?;
        // Combining early hides how many elements there were, and which of them were late.
        let hides_nothing = self.is_batch(input)
            || (!windowing.trigger.counts_elements() && windowing.output_time == OutputTime::EndOfWindow);
        let can_lift = !combine.environment_id.is_empty()
            && self.coders.pair(&self.collections[input].coder_id)?.is_some();
        Ok(combine.subtransforms.is_empty() || (hides_nothing && can_lift))
    }

    fn sort(&mut self) -> Result<()> {
        let mut producers = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            for output in step.transform.outputs.values() {
                if let Some(other) = producers.insert(output, index) {
                    let other = self.steps[other].name();
                    return refuse(format!(
                        "collection '{output}' is an output of both '{other}' and '{}'",
                        step.name()
                    ));
                }
            }
        }
        let producers_of = |step: &Step| {
            let producer = |input| {
                producers
                    .get(input)
                    .copied()
                    .map_or_else(|| refuse(format!("nothing produces its input '{input}'")), Ok)
            };
            within(step.name(), step.transform.inputs.values().map(producer).collect())
        };
        let dependencies = self.steps.iter().map(producers_of).collect::<Result<Vec<Vec<usize>>>>()?;
        let order = order::topological(&dependencies).or_else(|step| {
            refuse(format!("the pipeline has a cycle through transform '{}'", self.steps[step].name()))
        })?;
        self.steps = order.into_iter().map(|index| self.steps[index].clone()).collect();
        Ok(())
    }

    /// Composites can lose the mark, and a grouping that waited for such a collection would wait for ever.
    fn spread_unboundedness(&mut self) {
        for step in &self.steps {
            let mut main_inputs =
                step.transform.inputs.iter().filter(|(name, _)| !step.pardo.side_inputs.contains_key(*name));
            if main_inputs.any(|(_, input)| !self.is_bounded(input)) {
                for output in step.transform.outputs.values() {
                    self.collections
                        .entry(output.clone())
                        .and_modify(|output| output.set_is_bounded(is_bounded::Enum::Unbounded));
                }
            }
        }
    }

    pub fn strategy(&self, collection: &str) -> Result<&pb::WindowingStrategy> {
        let Some(pb::PCollection { windowing_strategy_id: id, .. }) = self.collections.get(collection) else {
            return refuse(format!("collection '{collection}' is not defined"));
        };
        self.strategies
            .get(id)
            .map_or_else(|| refuse(format!("windowing strategy '{id}' is not defined")), Ok)
    }

    pub fn element_coder(&mut self, collection: &str) -> Result<ElementCoder> {
        let window = self.strategy(collection)?.window_coder_id.clone();
        self.coders.element_coder(&self.collections[collection].coder_id, &window)
    }

    pub fn windowing(&mut self, collection: &str) -> Result<Windowing> {
        let window = self.element_coder(collection)?.window;
        let strategy = self.strategy(collection)?;
        match self.author(collection)? {
            Sdk::Python => Windowing::from_proto(strategy, window).map(python::windowing),
            Sdk::Go => {
                let author = &self.environments[&strategy.environment_id];
                Windowing::from_proto(&go::strategy(strategy, author), window)
            }
            // Its singleton side inputs reject any pane but the latest.
            Sdk::Java => Windowing::from_proto(strategy, window)
                .map(|declared| Windowing { shows_all_panes_of_whole_window: false, ..declared }),
            Sdk::Other => Windowing::from_proto(strategy, window),
        }
    }

    /// The SDK that windowed a collection.
    pub fn author(&self, collection: &str) -> Result<Sdk> {
        Ok(Sdk::of(self.environments.get(&self.strategy(collection)?.environment_id)))
    }

    pub fn wire_coder(&mut self, collection: &str) -> Result<String> {
        self.coders.wire(&self.collections[collection].coder_id)
    }

    pub fn wire_window_coder(&mut self, collection: &str) -> Result<String> {
        let window = self.strategy(collection)?.window_coder_id.clone();
        Ok(self.coders.wire_window(&window)?.0)
    }

    /// The key and value coders of a collection that must hold pairs.
    pub fn pair_coders(&self, collection: &str) -> Result<(String, String)> {
        let coder = &self.collections[collection].coder_id;
        let urn = self.coders.get(coder)?.urn();
        self.coders
            .pair(coder)?
            .map_or_else(|| refuse(format!("it needs key-value pairs, but its input has coder '{urn}'")), Ok)
    }

    /// Adds a collection that differs from `like` in its coder only.
    pub fn add_collection(&mut self, id: String, like: &str, coder_id: String) -> String {
        let collection =
            pb::PCollection { unique_name: id.clone(), coder_id, ..self.collections[like].clone() };
        self.collections.insert(id.clone(), collection);
        id
    }

    pub fn is_bounded(&self, collection: &str) -> bool {
        self.collections[collection].is_bounded() != is_bounded::Enum::Unbounded
    }

    /// A streaming job trusts watermarks everywhere, since sources often forget to say that they are unbounded.
    pub fn is_batch(&self, collection: &str) -> bool {
        !self.submitted_as_streaming && self.is_bounded(collection)
    }
}
