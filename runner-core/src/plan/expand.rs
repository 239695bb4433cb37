//! Rewrites steps until each is one that either an SDK or the runner executes as it stands.

use std::collections::{BTreeMap, HashMap};

use gantry_proto::pipeline as pb;
use gantry_proto::urn::{coder, transform as urn};
use prost::Message;

use super::leaves::{Graph, Role, Step};
use super::sdk::Sdk;
use super::{decode, go, refuse, script, within};
use crate::Result;

/// Go orders ports by names of this form.
pub const ONLY_PORT: &str = "i0";

pub fn expand(graph: &mut Graph) -> Result<()> {
    let steps = std::mem::take(&mut graph.steps);
    let first_environment =
        steps.iter().map(|step| step.transform.environment_id.clone()).find(|id| !id.is_empty());
    let mut expander = Expander { graph, first_environment, made_in: HashMap::new() };
    for step in steps {
        let name = step.name().to_owned();
        within(&name, expander.expand(step))?;
    }
    Ok(())
}

struct Expander<'a> {
    graph: &'a mut Graph,
    first_environment: Option<String>,
    /// The environment that last encoded each collection's values.
    made_in: HashMap<String, String>,
}

/// A part of `whole`, with the same payload and side inputs.
pub fn part_of(whole: &Step, suffix: &str, urn: &str, input: &str, output: &str) -> Result<Step> {
    let mut part = whole.clone();
    part.id = format!("{}:{suffix}", whole.id);
    part.role = if urn == urn::GROUP_BY_KEY { Role::Group } else { Role::Sdk };
    part.transform.unique_name = format!("{}/{suffix}", whole.name());
    part.transform.spec = Some(pb::FunctionSpec::new(urn, whole.transform.payload()));
    part.transform.inputs.insert(whole.main_input()?.0.clone(), input.into());
    part.transform.outputs = BTreeMap::from([(ONLY_PORT.into(), output.into())]);
    Ok(part)
}

impl Expander<'_> {
    fn expand(&mut self, mut step: Step) -> Result<()> {
        match step.role {
            Role::Impulse => {
                let output = step.only_output()?;
                self.impose_coder(output, |graph| Ok(graph.coders.add(coder::BYTES, &[])))?;
            }
            Role::TestStream => return self.test_stream(step),
            Role::Union => return self.union(step),
            Role::LiftedCombine => return self.lifted_combine(&step),
            Role::Group => {
                let (key, value) = self.graph.pair_coders(step.main_input()?.1)?;
                self.impose_coder(step.only_output()?, |graph| {
                    let values = graph.coders.add(coder::ITERABLE, &[&value]);
                    Ok(graph.coders.add(coder::KV, &[&key, &values]))
                })?;
            }
            Role::Sdk
                if step.transform.urn() == urn::PARDO && !step.pardo.restriction_coder_id.is_empty() =>
            {
                return self.splittable(step);
            }
            Role::Sdk if step.transform.environment_id.is_empty() => {
                if step.transform.urn() != urn::WINDOW_INTO {
                    return refuse(format!(
                        "Gantry does not know '{}', and it names no environment",
                        step.transform.urn()
                    ));
                }
                step.transform.environment_id = self.environment_for(step.main_input()?.1)?;
            }
            Role::Sdk => drop(step.main_input()?),
        }
        self.push(step);
        Ok(())
    }

    fn push(&mut self, step: Step) {
        let inherited = || step.transform.inputs.values().find_map(|input| self.made_in.get(input)).cloned();
        let environment =
            if step.role == Role::Sdk { Some(step.transform.environment_id.clone()) } else { inherited() };
        if let Some(environment) = environment {
            self.made_in
                .extend(step.transform.outputs.values().map(|output| (output.clone(), environment.clone())));
        }
        self.graph.steps.push(step);
    }

    /// An environment that can decode a collection.
    fn environment_for(&self, collection: &str) -> Result<String> {
        let author = Some(&self.graph.strategy(collection)?.environment_id)
            .filter(|id| self.graph.environments.contains_key(*id));
        let found = self.made_in.get(collection).or(author).or(self.first_environment.as_ref());
        found.cloned().map_or_else(|| refuse("it needs an SDK, but the pipeline has no environment"), Ok)
    }

    /// The runner writes this collection in just one way, whatever coder the SDK inferred for it.
    fn impose_coder(
        &mut self,
        collection: &str,
        actual: impl FnOnce(&mut Graph) -> Result<String>,
    ) -> Result<()> {
        let actual = actual(self.graph)?;
        if self.graph.coders.wire(&actual)? != self.graph.wire_coder(collection)? {
            self.graph
                .collections
                .entry(collection.into())
                .and_modify(|collection| collection.coder_id = actual);
        }
        Ok(())
    }

    /// Has an SDK decode `input` and encode it as `output`.
    fn push_recode(&mut self, within: &Step, suffix: String, input: &str, output: &str) -> Result<()> {
        let transform = pb::PTransform {
            unique_name: format!("{}/{suffix}", within.name()),
            spec: Some(pb::FunctionSpec::new(urn::FLATTEN, Vec::new())),
            inputs: BTreeMap::from([(ONLY_PORT.into(), input.into())]),
            outputs: BTreeMap::from([(ONLY_PORT.into(), output.into())]),
            environment_id: self.environment_for(input)?,
            ..Default::default()
        };
        self.push(Step {
            id: format!("{}:{suffix}", within.id),
            role: Role::Sdk,
            transform,
            pardo: Default::default(),
        });
        Ok(())
    }

    fn union(&mut self, mut step: Step) -> Result<()> {
        let output = step.only_output()?.clone();
        let encoding = |graph: &mut Graph, collection| {
            Ok::<_, crate::Error>((graph.wire_coder(collection)?, graph.wire_window_coder(collection)?))
        };
        let inputs = step.transform.inputs.clone();
        for (name, input) in &inputs {
            if encoding(self.graph, input)? != encoding(self.graph, &output)? {
                let coder = self.graph.collections[&output].coder_id.clone();
                let recoded = self.graph.add_collection(format!("{output}:from:{name}"), &output, coder);
                self.push_recode(&step, format!("Recode[{name}]"), input, &recoded)?;
                step.transform.inputs.insert(name.clone(), recoded);
            }
        }
        self.push(step);
        Ok(())
    }

    /// A test stream's elements are encoded in the outer context, which the runner cannot reframe.
    /// It sends them whole behind a length prefix, for the SDK to encode again. Go's are already
    /// as they go on the wire, unless they are rows, and it names no real coder for them.
    fn test_stream(&mut self, mut step: Step) -> Result<()> {
        let mut payload: pb::TestStreamPayload = decode(&step.transform)?;
        let mut is_as_on_wire = false;
        if let Some(output) = step.transform.outputs.values().next()
            && self.graph.author(output)? == Sdk::Go
        {
            payload.coder_id = self.graph.collections[output].coder_id.clone();
            payload.events = go::one_element_an_event(payload.events);
            is_as_on_wire = self.graph.coders.shape(&payload.coder_id).is_some();
        }
        if !is_as_on_wire {
            script::prefix_elements(&mut payload);
        }
        step.transform.spec = Some(pb::FunctionSpec::new(urn::TESTSTREAM, payload.encode_to_vec()));
        let prefixed = self.graph.coders.add(coder::LENGTH_PREFIX, &[&payload.coder_id]);
        let mut recodes = Vec::new();
        for (tag, output) in step.transform.outputs.iter_mut().filter(|_| !is_as_on_wire) {
            let raw = self.graph.add_collection(format!("{output}:raw"), output, prefixed.clone());
            recodes.push((format!("Decode[{tag}]"), raw.clone(), std::mem::replace(output, raw)));
        }
        self.push(step.clone());
        recodes
            .into_iter()
            .try_for_each(|(suffix, raw, output)| self.push_recode(&step, suffix, &raw, &output))
    }

    fn lifted_combine(&mut self, step: &Step) -> Result<()> {
        let payload: pb::CombinePayload = decode(&step.transform)?;
        let (input, output) = (step.main_input()?.1, step.only_output()?);
        let (key, _) = self.graph.pair_coders(input)?;
        let accumulators = self.graph.coders.add(coder::ITERABLE, &[&payload.accumulator_coder_id]);
        let mut add = |suffix: &str, like: &str, value: &str| {
            let coder = self.graph.coders.add(coder::KV, &[&key, value]);
            self.graph.add_collection(format!("{output}:{suffix}"), like, coder)
        };
        let partial = add("partial", input, &payload.accumulator_coder_id);
        let grouped = add("grouped", output, &accumulators);
        let merged = add("merged", output, &payload.accumulator_coder_id);
        self.expand(part_of(step, "Precombine", urn::COMBINE_PER_KEY_PRECOMBINE, input, &partial)?)?;
        self.expand(part_of(step, "Group", urn::GROUP_BY_KEY, &partial, &grouped)?)?;
        self.expand(part_of(step, "Merge", urn::COMBINE_PER_KEY_MERGE_ACCUMULATORS, &grouped, &merged)?)?;
        self.expand(part_of(step, "Extract", urn::COMBINE_PER_KEY_EXTRACT_OUTPUTS, &merged, output)?)
    }

    fn splittable(&mut self, mut step: Step) -> Result<()> {
        if step.is_stateful() {
            return refuse("a splittable DoFn cannot have state or timers");
        }
        let (main_name, input) = step.main_input().map(|(name, input)| (name.clone(), input.clone()))?;
        let element = self.graph.collections[&input].coder_id.clone();
        let paired_coder = self.graph.coders.add(coder::KV, &[&element, &step.pardo.restriction_coder_id]);
        let size = self.graph.coders.add(coder::DOUBLE, &[]);
        let sized_coder = self.graph.coders.add(coder::KV, &[&paired_coder, &size]);
        let paired = self.graph.add_collection(format!("{}:paired", step.id), &input, paired_coder);
        let sized = self.graph.add_collection(format!("{}:sized", step.id), &input, sized_coder);
        self.expand(part_of(&step, "PairWithRestriction", urn::SDF_PAIR_WITH_RESTRICTION, &input, &paired)?)?;
        self.expand(part_of(&step, "SplitAndSize", urn::SDF_SPLIT_AND_SIZE_RESTRICTIONS, &paired, &sized)?)?;
        step.transform.inputs.insert(main_name, sized);
        step.transform.spec = Some(pb::FunctionSpec::new(
            urn::SDF_PROCESS_SIZED_ELEMENT_AND_RESTRICTIONS,
            step.transform.payload(),
        ));
        self.expand(step)
    }
}
