//! Turns a pipeline into a graph of nodes that the scheduler can run.
//!
//! `leaves` validates the pipeline and lists its primitives, `expand` rewrites them into what SDKs
//! execute, `fuse` gathers those into stages, and `nodes` describes the result. Flatten and
//! Reshuffle become no node at all: their consumers just read from several producers.

mod coders;
mod descriptor;
mod expand;
mod explain;
mod fuse;
mod go;
mod helpers;
mod identity;
mod leaves;
mod nodes;
mod order;
mod python;
mod script;
mod sdk;
mod stage;

use std::collections::BTreeMap;
use std::ops::Index;

use gantry_proto::pipeline as pb;
use gantry_proto::stored::Identity;

pub use descriptor::{Descriptor, SOURCE_PORT, sink_index, sink_port};
pub(crate) use identity::SEPARATOR;
pub use script::{Script, ScriptEvent};
pub use sdk::Sdk;

use crate::coder::{ElementCoder, Shape};
use crate::shuffle::Routing;
use crate::windowing::Windowing;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EnvironmentId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DescriptorId(pub usize);

/// Transforms that must start a stage, by name. Only those with the same number may share one.
pub type Pins = BTreeMap<String, usize>;

#[derive(Debug)]
pub struct Plan {
    /// Producers come before their consumers.
    pub nodes: Vec<Node>,
    /// The distinct environments that some node needs.
    pub environments: Vec<Environment>,
    pub descriptors: Vec<Descriptor>,
    pub scripts: Vec<Script>,
    /// Whether the job was submitted as streaming, or has an unbounded collection.
    pub is_streaming: bool,
    /// Unique names by transform id.
    pub transform_names: BTreeMap<String, String>,
    coders: BTreeMap<String, pb::Coder>,
}

#[derive(Debug)]
pub struct Environment {
    /// The first id under which the pipeline defines it.
    pub id: String,
    pub proto: pb::Environment,
    /// The name of one transform that runs there, for messages.
    pub used_by: String,
}

#[derive(Debug)]
pub struct Node {
    /// The unique name of its first transform.
    pub name: String,
    pub identity: Identity,
    pub kind: NodeKind,
    pub input: ElementCoder,
    pub windowing: Windowing,
    pub routing: Routing,
    pub producers: Vec<NodeId>,
    pub outputs: Vec<Output>,
    /// Its output watermark stays at the start until it is done. DoFns may move timestamps back, and
    /// in a batch job that must never make an element late.
    pub is_batch: bool,
    /// It does nothing until all its input has arrived.
    pub waits_for_end: bool,
    /// User code may rely on getting the same input again after a failure.
    pub needs_stable_input: bool,
}

#[derive(Debug)]
pub struct Output {
    pub coder: ElementCoder,
    /// A consumer that is listed twice gets every element twice.
    pub consumers: Vec<NodeId>,
}

#[derive(Debug)]
pub enum NodeKind {
    Impulse,
    /// One output of a test stream.
    Scripted,
    Stage(Stage),
    Group(Group),
    /// Holds one side input of one stage.
    View,
}

#[derive(Debug)]
pub struct Group {
    /// Every consumer can page through a large group.
    pub state_backed: bool,
    /// Runs the SDK's window function, for custom merging windows.
    pub merger: Option<DescriptorId>,
}

/// Transforms that one SDK worker runs together. Only the first can be stateful or splittable.
#[derive(Debug)]
pub struct Stage {
    pub descriptor: DescriptorId,
    /// Unique names, in order.
    pub transforms: Vec<String>,
    pub side_inputs: Vec<SideInput>,
    pub stateful: Option<Stateful>,
    pub splittable: Option<Splittable>,
}

#[derive(Debug)]
pub struct SideInput {
    pub transform_id: String,
    pub name: String,
    pub view: NodeId,
    /// Maps main windows to side windows. Without it the side input becomes ready as a whole.
    pub mapper: Option<DescriptorId>,
}

#[derive(Debug)]
pub struct Stateful {
    pub transform_id: String,
    pub states: Vec<State>,
    pub timer_families: Vec<TimerFamily>,
    /// The family that the runner fires when a window expires.
    pub expiry_family: Option<usize>,
    pub is_time_sorted: bool,
}

#[derive(Debug)]
pub struct State {
    pub name: String,
    pub id: u32,
    /// Present for a multimap, whose entries can be listed only with the number of their values.
    pub map_values: Option<MapValues>,
}

#[derive(Debug)]
pub enum MapValues {
    Skippable(Shape),
    /// Only the SDK can tell where one ends. This descriptor makes an element of each.
    Opaque(DescriptorId),
}

#[derive(Debug)]
pub struct TimerFamily {
    pub name: String,
    pub id: u32,
    pub in_event_time: bool,
}

#[derive(Debug)]
pub struct Splittable {
    pub truncate: DescriptorId,
    pub is_unbounded: bool,
}

impl Plan {
    /// Fails with [`Error::Refused`], naming the cause, if the pipeline cannot run.
    pub fn new(pipeline: &pb::Pipeline, submitted_as_streaming: bool) -> Result<Self> {
        Self::pinned(pipeline, submitted_as_streaming, &Pins::new())
    }

    pub fn pinned(pipeline: &pb::Pipeline, submitted_as_streaming: bool, pins: &Pins) -> Result<Self> {
        let mut graph = leaves::Graph::of(pipeline, submitted_as_streaming)?;
        expand::expand(&mut graph)?;
        let drafts = fuse::fuse(&graph, pins)?;
        nodes::build(graph, drafts)
    }

    pub fn ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<> {
        (0..self.nodes.len()).map(NodeId)
    }
}

impl Index<NodeId> for Plan {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}

impl Index<DescriptorId> for Plan {
    type Output = Descriptor;

    fn index(&self, id: DescriptorId) -> &Descriptor {
        &self.descriptors[id.0]
    }
}

impl Node {
    pub fn stage(&self) -> Result<&Stage> {
        self.as_stage().ok_or(Error::Malformed("a bundle was made for a node that is not a stage"))
    }

    pub fn as_stage(&self) -> Option<&Stage> {
        match &self.kind {
            NodeKind::Stage(stage) => Some(stage),
            _ => None,
        }
    }

    pub fn splittable(&self) -> Option<&Splittable> {
        self.as_stage()?.splittable.as_ref()
    }

    pub fn stateful(&self) -> Option<&Stateful> {
        self.as_stage()?.stateful.as_ref()
    }

    pub(crate) fn keyed_stage(&self) -> Result<&Stateful> {
        self.stateful().ok_or(Error::Malformed("a stateless node got keyed work"))
    }

    pub fn side_inputs(&self) -> &[SideInput] {
        self.as_stage().map_or(&[], |stage| &stage.side_inputs)
    }

    pub fn is_unbounded_source(&self) -> bool {
        self.splittable().is_some_and(|splittable| splittable.is_unbounded)
    }
}

impl Stateful {
    /// The family with this id, and its index.
    pub(crate) fn timer_family(&self, id: u32) -> Option<(usize, &TimerFamily)> {
        self.timer_families.iter().enumerate().find(|(_, family)| family.id == id)
    }
}

impl Stage {
    pub fn timer_families(&self) -> &[TimerFamily] {
        self.stateful.as_ref().map_or(&[], |stateful| &stateful.timer_families)
    }
}

fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Refused(reason.into()))
}

/// Puts a transform's name in front of a refusal.
fn within<T>(name: &str, result: Result<T>) -> Result<T> {
    result.or_else(|error| refuse(format!("transform '{name}' cannot run: {error}")))
}

fn decode<M: prost::Message + Default>(transform: &pb::PTransform) -> Result<M> {
    M::decode(transform.payload()).or_else(|error| refuse(format!("its payload is malformed: {error}")))
}
