//! Process bundle descriptors: a stage's transforms between a source port and its sink ports.

use std::collections::BTreeMap;

use gantry_proto::fn_api::{ProcessBundleDescriptor, RemoteGrpcPort};
use gantry_proto::pipeline as pb;
use gantry_proto::urn::{self, coder};
use prost::Message;

use super::expand::ONLY_PORT;
use super::leaves::Graph;
use super::{DescriptorId, Environment, EnvironmentId, Plan, refuse};
use crate::Result;

pub const SOURCE_PORT: &str = "gantry:source";
const SINK_PREFIX: &str = "gantry:sink:";

pub fn sink_port(index: usize) -> String {
    format!("{SINK_PREFIX}{index}")
}

pub fn sink_index(port: &str) -> Option<usize> {
    port.strip_prefix(SINK_PREFIX)?.parse().ok()
}

/// A descriptor without its id and addresses, which only the server knows.
#[derive(Debug)]
pub struct Descriptor {
    pub environment: EnvironmentId,
    pub sinks: usize,
    /// The id of the collection that the source port writes.
    pub input: String,
    has_timers: bool,
    /// Each port's transform id and coder.
    pub(super) ports: BTreeMap<String, String>,
    unbound: ProcessBundleDescriptor,
}

impl Plan {
    /// The descriptor as served to a worker that reaches the Fn API at `url`.
    pub fn bind_descriptor(
        &self,
        descriptor: DescriptorId,
        id: String,
        url: &str,
    ) -> ProcessBundleDescriptor {
        let descriptor = &self[descriptor];
        let endpoint = Some(pb::ApiServiceDescriptor::at(url));
        let mut bound = ProcessBundleDescriptor {
            id,
            // Opaque payloads may refer to any coder.
            coders: self.coders.clone(),
            state_api_service_descriptor: endpoint.clone(),
            timer_api_service_descriptor: endpoint.clone().filter(|_| descriptor.has_timers),
            ..descriptor.unbound.clone()
        };
        for (port, coder_id) in &descriptor.ports {
            let payload =
                RemoteGrpcPort { api_service_descriptor: endpoint.clone(), coder_id: coder_id.clone() };
            if let Some(spec) = bound.transforms.get_mut(port).and_then(|port| port.spec.as_mut()) {
                spec.payload = payload.encode_to_vec().into();
            }
        }
        bound
    }
}

/// A collection, and the wire coder of its elements.
pub type Port = (String, String);

pub struct Contents {
    pub transforms: Vec<(String, pb::PTransform)>,
    pub source: Port,
    pub sinks: Vec<Port>,
    /// Collections that the SDK must encode just as the runner does, since their keys, windows or
    /// elements come back in state requests, timers and residuals.
    pub on_the_wire: Vec<String>,
    pub has_timers: bool,
}

#[derive(Default)]
pub struct Descriptors {
    pub all: Vec<Descriptor>,
    pub environments: Vec<Environment>,
}

impl Descriptors {
    pub fn add(&mut self, graph: &mut Graph, contents: Contents) -> Result<DescriptorId> {
        let pb::PTransform { environment_id, unique_name, .. } = contents.transforms[0].1.clone();
        let Some(proto) = graph.environments.get(&environment_id).cloned() else {
            return refuse("it needs an SDK, but names no environment");
        };
        let mut unbound = ProcessBundleDescriptor::default();
        // How a worker was started is none of its business, and may hold secrets.
        let described = pb::Environment {
            urn: proto.urn.clone(),
            capabilities: proto.capabilities.clone(),
            ..Default::default()
        };
        unbound.environments.insert(environment_id.clone(), described);
        for (id, transform) in contents.transforms {
            unbound
                .transforms
                .insert(id, pb::PTransform { environment_id: environment_id.clone(), ..transform });
        }

        let mut ports = BTreeMap::new();
        let sinks =
            contents.sinks.iter().enumerate().map(|(index, port)| (sink_port(index), urn::port::SINK, port));
        for (id, urn, (collection, element)) in
            sinks.chain([(SOURCE_PORT.into(), urn::port::SOURCE, &contents.source)])
        {
            let mut transform = pb::PTransform {
                unique_name: id.clone(),
                spec: Some(pb::FunctionSpec::new(urn, Vec::new())),
                ..Default::default()
            };
            let side = if urn == urn::port::SOURCE { &mut transform.outputs } else { &mut transform.inputs };
            side.insert(ONLY_PORT.into(), collection.clone());
            unbound.transforms.insert(id.clone(), transform);
            let window = graph.wire_window_coder(collection)?;
            ports.insert(id, graph.coders.add(coder::WINDOWED_VALUE, &[element, &window]));
        }

        for id in unbound
            .transforms
            .values()
            .flat_map(|transform| transform.inputs.values().chain(transform.outputs.values()))
        {
            let mut collection = graph.collections[id].clone();
            if contents.on_the_wire.contains(id) {
                collection.coder_id = graph.wire_coder(id)?;
            }
            let window_coder_id = graph.wire_window_coder(id)?;
            let strategy = pb::WindowingStrategy {
                window_coder_id,
                environment_id: environment_id.clone(),
                ..graph.strategy(id)?.clone()
            };
            unbound.windowing_strategies.insert(collection.windowing_strategy_id.clone(), strategy);
            unbound.pcollections.insert(id.clone(), collection);
        }

        let known = self.environments.iter().position(|known| known.proto == proto);
        let environment = EnvironmentId(known.unwrap_or(self.environments.len()));
        if known.is_none() {
            let first = graph.environments.iter().find(|(_, other)| **other == proto);
            let id = first.map_or(environment_id, |(id, _)| id.clone());
            self.environments.push(Environment { id, proto, used_by: unique_name });
        }
        let (sinks, input, has_timers) = (contents.sinks.len(), contents.source.0, contents.has_timers);
        self.all.push(Descriptor { environment, sinks, input, has_timers, ports, unbound });
        Ok(DescriptorId(self.all.len() - 1))
    }
}
