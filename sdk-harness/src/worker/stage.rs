//! A bundle descriptor, read once for all the bundles that use it.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gantry_coder::WindowCoder;
use gantry_proto::fn_api::{ProcessBundleDescriptor, RemoteGrpcPort};
use gantry_proto::pipeline as pb;
use gantry_proto::urn::{self, transform};
use prost::Message;

use super::wiring::Factory;
use crate::coder::Coder;
use crate::pipeline::Catalog;
use crate::transforms::side_input;
use crate::transforms::state_cache::StateCache;

/// Where elements or timers enter or leave a stage.
pub struct Port {
    pub transform_id: String,
    /// The collection, or the timer family.
    pub name: String,
    pub address: String,
    /// Of the elements, or of the timers' keys.
    pub coder: Arc<Coder>,
    pub window: WindowCoder,
}

pub struct Step {
    pub id: String,
    pub transform: pb::PTransform,
    /// Empty unless this is a ParDo, or part of a splittable one.
    pub pardo: pb::ParDoPayload,
    /// Absent for a Flatten, which only joins its neighbours.
    pub factory: Option<Factory>,
    pub side_inputs: side_input::Cache,
    pub state: Arc<StateCache>,
}

impl Step {
    pub fn name(&self) -> &str {
        &self.transform.unique_name
    }

    pub fn main_input(&self) -> Result<(&String, &String)> {
        self.main_inputs().next().context("it has no main input")
    }

    /// Local names and collections.
    fn main_inputs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.transform.inputs.iter().filter(|(name, _)| !self.pardo.side_inputs.contains_key(*name))
    }
}

pub struct Stage {
    pub descriptor: ProcessBundleDescriptor,
    pub source: Port,
    pub sinks: Vec<Port>,
    pub timers: Vec<Port>,
    pub steps: Vec<Step>,
    coders: HashMap<String, Arc<Coder>>,
}

impl Stage {
    pub fn new(descriptor: ProcessBundleDescriptor, catalog: &Catalog) -> Result<Self> {
        let port = |transform_id: &String,
                    name: &String,
                    endpoint: Option<&pb::ApiServiceDescriptor>,
                    coder_id: &str| {
            let (coder, window) = Coder::from_port(coder_id, &descriptor.coders)?;
            anyhow::Ok(Port {
                transform_id: transform_id.clone(),
                name: name.clone(),
                address: endpoint.context("a port has no address")?.url.clone(),
                coder: Arc::new(coder),
                window,
            })
        };
        let (mut sources, mut sinks, mut timers, mut steps) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (id, proto) in &descriptor.transforms {
            let (ports, collections) = match proto.urn() {
                urn::port::SOURCE => (&mut sources, &proto.outputs),
                urn::port::SINK => (&mut sinks, &proto.inputs),
                _ => {
                    let step =
                        step(id, proto, catalog).with_context(|| format!("in '{}'", proto.unique_name))?;
                    for (family, spec) in &step.pardo.timer_family_specs {
                        let endpoint = descriptor.timer_api_service_descriptor.as_ref();
                        timers.push(port(id, family, endpoint, &spec.timer_family_coder_id)?);
                    }
                    steps.push(step);
                    continue;
                }
            };
            let remote = RemoteGrpcPort::decode(proto.payload())?;
            let collection = collections.values().next().context("a port has no collection")?;
            ports.push(port(id, collection, remote.api_service_descriptor.as_ref(), &remote.coder_id)?);
        }
        let Ok([source]) = <[Port; 1]>::try_from(sources) else {
            bail!("a stage must have exactly one source")
        };

        let mut coders = HashMap::new();
        for (id, collection) in &descriptor.pcollections {
            coders.insert(id.clone(), Arc::new(Coder::from_proto(&collection.coder_id, &descriptor.coders)?));
        }
        // Keys and residuals go back to the runner, which knows them in the port's encoding.
        coders.insert(source.name.clone(), source.coder.clone());
        Ok(Self { descriptor, source, sinks, timers, steps, coders })
    }

    pub fn coder(&self, collection: &str) -> Result<&Arc<Coder>> {
        self.coders.get(collection).with_context(|| format!("collection '{collection}' is not defined"))
    }

    pub fn strategy(&self, collection: &str) -> Option<&pb::WindowingStrategy> {
        let collection = self.descriptor.pcollections.get(collection)?;
        self.descriptor.windowing_strategies.get(&collection.windowing_strategy_id)
    }

    /// The indices of the steps whose main input this is, once for each time that they list it.
    pub fn readers(&self, collection: &str) -> Vec<usize> {
        let inputs = self
            .steps
            .iter()
            .enumerate()
            .flat_map(|(index, step)| step.main_inputs().map(move |input| (index, input.1)));
        inputs.filter(|(_, input)| *input == collection).map(|(index, _)| index).collect()
    }
}

fn step(id: &str, proto: &pb::PTransform, catalog: &Catalog) -> Result<Step> {
    let mut pardo = pb::ParDoPayload::default();
    let factory = match proto.urn() {
        transform::FLATTEN => None,
        transform::MAP_WINDOWS => {
            Some(side_input::window_mapper(&pb::FunctionSpec::decode(proto.payload())?)?)
        }
        transform::PARDO
        | transform::SDF_PAIR_WITH_RESTRICTION
        | transform::SDF_SPLIT_AND_SIZE_RESTRICTIONS
        | transform::SDF_TRUNCATE_SIZED_RESTRICTIONS
        | transform::SDF_PROCESS_SIZED_ELEMENT_AND_RESTRICTIONS => {
            pardo = pb::ParDoPayload::decode(proto.payload())?;
            Some(catalog.find(pardo.do_fn.as_ref())?)
        }
        transform::COMBINE_PER_KEY_PRECOMBINE
        | transform::COMBINE_PER_KEY_CONVERT_TO_ACCUMULATORS
        | transform::COMBINE_PER_KEY_MERGE_ACCUMULATORS
        | transform::COMBINE_PER_KEY_EXTRACT_OUTPUTS => {
            Some(catalog.find(pb::CombinePayload::decode(proto.payload())?.combine_fn.as_ref())?)
        }
        other => bail!("the Rust SDK cannot run '{other}'"),
    };
    Ok(Step {
        id: id.into(),
        transform: proto.clone(),
        pardo,
        factory,
        side_inputs: Default::default(),
        state: Default::default(),
    })
}
