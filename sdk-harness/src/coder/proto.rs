//! Coders as protos.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use gantry_coder::WindowCoder;
use gantry_proto::pipeline as pb;
use gantry_proto::urn::coder as urn;
use prost::Message;

use super::Coder;

const MESSAGE_PACK: &str = "gantry:coder:message_pack:v1";
/// Also stops a coder that contains itself.
const DEEPEST: usize = 100;

type Coders = BTreeMap<String, pb::Coder>;

impl Coder {
    /// `add` stores a proto, and returns its id.
    pub fn to_proto(&self, add: &mut dyn FnMut(pb::Coder) -> String) -> Result<String> {
        let mut payload = Vec::new();
        let (urn, parts): (_, &[&Self]) = match self {
            Self::Bool => (urn::BOOL, &[]),
            Self::Int64 => (urn::VARINT, &[]),
            Self::Double => (urn::DOUBLE, &[]),
            Self::String => (urn::STRING_UTF8, &[]),
            Self::Bytes => (urn::BYTES, &[]),
            Self::MessagePack => (MESSAGE_PACK, &[]),
            Self::Window(WindowCoder::Global) => (urn::GLOBAL_WINDOW, &[]),
            Self::Window(WindowCoder::Interval) => (urn::INTERVAL_WINDOW, &[]),
            Self::Pair(key, value) => (urn::KV, &[key, value]),
            Self::Iterable(item) => (urn::ITERABLE, &[item]),
            Self::Nullable(value) => (urn::NULLABLE, &[value]),
            Self::Prefixed(content) => (urn::LENGTH_PREFIX, &[content]),
            Self::Row(_) => {
                payload = self.to_schema()?.encode_to_vec();
                (urn::ROW, &[])
            }
            other => bail!("{other:?} is not one of Beam's standard coders"),
        };
        let component_coder_ids = parts.iter().map(|part| part.to_proto(add)).collect::<Result<_>>()?;
        Ok(add(pb::Coder { spec: Some(pb::FunctionSpec::new(urn, payload)), component_coder_ids }))
    }

    /// The coders within that of a windowed value, or of a timer.
    pub fn from_port(id: &str, coders: &Coders) -> Result<(Self, WindowCoder)> {
        let proto = coders.get(id).with_context(|| format!("coder '{id}' is not defined"))?;
        let (urn::WINDOWED_VALUE | urn::TIMER, [value, window]) =
            (proto.urn(), &proto.component_coder_ids[..])
        else {
            bail!("Rust cannot use a port whose coder is '{}'", proto.urn())
        };
        Ok((Self::from_proto(value, coders)?, Self::from_proto(window, coders)?.as_window()?))
    }

    pub fn from_proto(id: &str, coders: &Coders) -> Result<Self> {
        Self::from_proto_within(id, coders, DEEPEST)
    }

    fn from_proto_within(id: &str, coders: &Coders, depth: usize) -> Result<Self> {
        ensure!(depth > 0, "coder '{id}' contains itself, or is nested more than {DEEPEST} deep");
        let proto = coders.get(id).with_context(|| format!("coder '{id}' is not defined"))?;
        let part = |id: &String| Self::from_proto_within(id, coders, depth - 1);
        let payload = proto.spec.as_ref().map_or(&[][..], |spec| &spec.payload);
        Ok(match (proto.urn(), &proto.component_coder_ids[..]) {
            (urn::BOOL, _) => Self::Bool,
            (urn::VARINT, _) => Self::Int64,
            (urn::DOUBLE, _) => Self::Double,
            (urn::STRING_UTF8, _) => Self::String,
            (urn::BYTES, _) => Self::Bytes,
            (MESSAGE_PACK, _) => Self::MessagePack,
            (urn::GLOBAL_WINDOW, _) => Self::Window(WindowCoder::Global),
            (urn::INTERVAL_WINDOW, _) => Self::Window(WindowCoder::Interval),
            (urn::CUSTOM_WINDOW, [window]) if matches!(part(window)?, Self::Prefixed(_)) => {
                Self::Window(WindowCoder::Custom)
            }
            (urn::KV, [first, second]) => Self::pair(part(first)?, part(second)?),
            (urn::ITERABLE | urn::STATE_BACKED_ITERABLE, [item]) => Self::iterable(part(item)?),
            (urn::NULLABLE, [value]) => Self::Nullable(Box::new(part(value)?)),
            (urn::LENGTH_PREFIX, [content]) => Self::Prefixed(Box::new(part(content)?.into_outermost())),
            (urn::ROW, _) => Self::from_schema(&pb::Schema::decode(payload)?),
            (urn::SCHEMA, _) => {
                Self::from_schema(&pb::SchemaCoderPayload::decode(payload)?.schema.unwrap_or_default())
            }
            (other, _) => Self::Foreign(other.into()),
        })
    }

    /// How this coder writes a value that nothing follows.
    fn into_outermost(self) -> Self {
        match self {
            Self::String => Self::BareString,
            Self::Bytes => Self::BareBytes,
            Self::Pair(key, value) => Self::pair(*key, value.into_outermost()),
            Self::Nullable(value) => Self::Nullable(Box::new(value.into_outermost())),
            other => other,
        }
    }

    pub fn as_window(&self) -> Result<WindowCoder> {
        match self {
            Self::Window(window) => Ok(*window),
            other => bail!("Rust cannot read windows that are encoded as {other:?}"),
        }
    }
}
