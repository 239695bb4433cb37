//! What ties stored data to a node: names that users gave, and fingerprints of coders. Nothing
//! here depends on proto ids or on fusion. Checkpoints depend on all of it.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use gantry_proto::pipeline::state_spec::Spec;
use gantry_proto::pipeline::{self as pb, field_type::TypeInfo};
use gantry_proto::stored::{Identity, identity::Kind};
use gantry_proto::urn::coder as urn;
use prost::Message;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::fuse::Draft;
use super::leaves::Graph;
use super::{Node, NodeKind};
use crate::Result;

const PICKLED_CODER: &str = "beam:coder:pickled_python:v1";
/// Between the reader and the producer in a side input's name.
pub const SEPARATOR: char = '\0';

/// Stands for the name of a state or a timer family in stored rows. Its first bit is clear.
pub fn short_name(name: &str) -> u32 {
    (xxh3_64(name.as_bytes()) >> 33) as u32
}

#[derive(Default)]
pub struct Identities {
    fingerprints: HashMap<String, u64>,
    /// How often each name has been given out.
    uses: HashMap<String, usize>,
}

impl Identities {
    pub fn of(&mut self, graph: &mut Graph, draft: &Draft, node: &Node) -> Result<Identity> {
        let (root, collection) = (&draft.steps[0], &draft.collection);
        let kind = match &node.kind {
            NodeKind::Impulse => Kind::Impulse,
            NodeKind::Scripted => Kind::TestStream,
            NodeKind::Group(_) if node.waits_for_end => Kind::FinalGrouping,
            NodeKind::Group(_) => Kind::Grouping,
            NodeKind::View if node.is_batch => Kind::FinalSideInput,
            NodeKind::View => Kind::SideInput,
            NodeKind::Stage(_) if root.is_stateful() => Kind::Stateful,
            NodeKind::Stage(_) if root.processes_restrictions() => Kind::Splittable,
            NodeKind::Stage(_) => Kind::Stateless,
        };
        let readers =
            draft.steps.iter().filter(|step| step.main_input().is_ok_and(|(_, input)| input == collection));
        let names = match node.kind {
            NodeKind::Stage(_) => readers.map(|step| step.name().to_owned()).collect(),
            NodeKind::View => {
                let producer = graph
                    .steps
                    .iter()
                    .find(|step| step.transform.outputs.values().any(|output| output == collection));
                vec![format!("{}{SEPARATOR}{}", root.name(), producer.map_or("", |step| step.name()))]
            }
            _ => vec![root.name().to_owned()],
        };
        let element = [
            graph.collections[collection].coder_id.clone(),
            graph.strategy(collection)?.window_coder_id.clone(),
        ];
        let mut state_coders = BTreeMap::new();
        for (name, state) in root.pardo.state_specs.iter().filter(|_| kind == Kind::Stateful) {
            state_coders.insert(name.clone(), self.fingerprint(graph, &coders_of(state))?);
        }
        let timers = node.as_stage().into_iter().flat_map(|stage| stage.timer_families());
        let has_trigger = matches!(kind, Kind::Grouping | Kind::SideInput);
        Ok(Identity {
            names: names.into_iter().map(|name| self.distinct(name)).collect(),
            kind: kind.into(),
            coder: self.fingerprint(graph, &element)?,
            trigger_slots: if has_trigger { node.windowing.trigger.slots() as u32 } else { 0 },
            state_coders,
            timers: timers.map(|family| (family.name.clone(), family.in_event_time)).collect(),
        })
    }

    /// A test stream has a node for each output, and a DoFn may read two outputs of one producer.
    fn distinct(&mut self, name: String) -> String {
        match *self.uses.entry(name.clone()).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => name,
            uses => format!("{name}/#{uses}"),
        }
    }

    fn fingerprint(&mut self, graph: &mut Graph, coders: &[String]) -> Result<u64> {
        let mut hasher = Xxh3::new();
        for id in coders {
            if !self.fingerprints.contains_key(id) {
                // This also refuses a coder that contains itself.
                graph.coders.wire(id)?;
                let coder = graph.coders.get(id)?.clone();
                let components = self.fingerprint(graph, &coder.component_coder_ids)?.to_be_bytes();
                let own = [coder.urn().as_bytes(), &components, &lasting_payload(&coder)].concat();
                self.fingerprints.insert(id.clone(), xxh3_64(&own));
            }
            hasher.update(&self.fingerprints[id].to_be_bytes());
        }
        Ok(hasher.digest())
    }
}

fn coders_of(state: &pb::StateSpec) -> Vec<String> {
    match state.spec.clone() {
        None => Vec::new(),
        Some(Spec::ReadModifyWriteSpec(spec)) => vec![spec.coder_id],
        Some(Spec::BagSpec(spec)) => vec![spec.element_coder_id],
        Some(Spec::SetSpec(spec)) => vec![spec.element_coder_id],
        Some(Spec::OrderedListSpec(spec)) => vec![spec.element_coder_id],
        Some(Spec::CombiningSpec(spec)) => vec![spec.accumulator_coder_id],
        Some(Spec::MapSpec(spec)) => vec![spec.key_coder_id, spec.value_coder_id],
        Some(Spec::MultimapSpec(spec)) => vec![spec.key_coder_id, spec.value_coder_id],
    }
}

/// A coder's payload, without what differs from one submission of the same code to the next.
fn lasting_payload(coder: &pb::Coder) -> Bytes {
    let payload = coder.spec.clone().unwrap_or_default().payload;
    let schema = match coder.urn() {
        // The class's name comes first. The pickle has the labels of transforms in it.
        PICKLED_CODER => {
            let wrapped = Bytes::decode(payload).unwrap_or_default();
            return wrapped.slice(..wrapped.iter().position(|byte| *byte == b'$').unwrap_or(wrapped.len()));
        }
        urn::ROW => pb::Schema::decode(payload.clone()).ok(),
        urn::SCHEMA => {
            pb::SchemaCoderPayload::decode(payload.clone()).ok().and_then(|payload| payload.schema)
        }
        _ => None,
    };
    schema.map_or(payload, |mut schema| {
        clear_ids(&mut schema);
        schema.encode_to_vec().into()
    })
}

/// Schemas get a new random id each time.
fn clear_ids(schema: &mut pb::Schema) {
    schema.id.clear();
    let mut types: Vec<_> = schema.fields.iter_mut().flat_map(|field| &mut field.r#type).collect();
    while let Some(field_type) = types.pop() {
        match &mut field_type.type_info {
            Some(TypeInfo::RowType(row)) => row.schema.iter_mut().for_each(clear_ids),
            Some(TypeInfo::ArrayType(array)) => types.extend(array.element_type.as_deref_mut()),
            Some(TypeInfo::IterableType(iterable)) => types.extend(iterable.element_type.as_deref_mut()),
            Some(TypeInfo::MapType(map)) => {
                types.extend(map.key_type.as_deref_mut().into_iter().chain(map.value_type.as_deref_mut()))
            }
            Some(TypeInfo::LogicalType(logical)) => types.extend(logical.representation.as_deref_mut()),
            Some(TypeInfo::AtomicType(_)) | None => {}
        }
    }
}
