//! Rows as schema protos.

use anyhow::{Context, Result, bail};
use gantry_proto::pipeline::field_type::TypeInfo;
use gantry_proto::pipeline::{self as pb, AtomicType};
use gantry_proto::urn::logical_type;
use prost::Message;
use serde::de::DeserializeOwned;

use super::{Coder, Field};

const STATIC_ENCODING: &str = "beam:option:row:static_encoding";

const ATOMS: [(AtomicType, Coder); 9] = [
    (AtomicType::Byte, Coder::Int8),
    (AtomicType::Int16, Coder::Int16),
    (AtomicType::Int32, Coder::Int32),
    (AtomicType::Int64, Coder::Int64),
    (AtomicType::Float, Coder::Float),
    (AtomicType::Double, Coder::Double),
    (AtomicType::String, Coder::String),
    (AtomicType::Boolean, Coder::Bool),
    (AtomicType::Bytes, Coder::Bytes),
];

impl Coder {
    /// The schema of a struct. The error names the field that stands in the way.
    pub fn schema_of<T: DeserializeOwned>() -> Result<pb::Schema> {
        let name = std::any::type_name::<T>();
        super::trace::trace::<T>().to_schema().with_context(|| format!("{name} cannot be a row"))
    }

    pub fn to_schema(&self) -> Result<pb::Schema> {
        let Self::Row(fields) = self else { bail!("it is not a struct with named fields") };
        let field = |(Field { name, coder }, position): (&Field, i32)| {
            Ok(pb::Field {
                name: name.clone(),
                r#type: Some(coder.to_field_type().with_context(|| format!("field `{name}`"))?),
                id: position,
                encoding_position: position,
                ..Default::default()
            })
        };
        let fields = fields.iter().zip(0..).map(field).collect::<Result<_>>()?;
        let schema = pb::Schema { fields, ..Default::default() };
        // SDKs cache schemas by id, and Java requires a UUID.
        let id = uuid::Uuid::from_u128(xxhash_rust::xxh3::xxh3_128(&schema.encode_to_vec()));
        Ok(pb::Schema { id: id.to_string(), ..schema })
    }

    fn to_field_type(&self) -> Result<pb::FieldType> {
        let part = |coder: &Self| coder.to_field_type().map(|part| Some(Box::new(part)));
        let info = match self {
            Self::Nullable(value) if !matches!(**value, Self::Nullable(_)) => {
                return Ok(pb::FieldType { nullable: true, ..value.to_field_type()? });
            }
            Self::Iterable(item) => TypeInfo::ArrayType(pb::ArrayType { element_type: part(item)? }.into()),
            Self::Map(key, value) => {
                TypeInfo::MapType(pb::MapType { key_type: part(key)?, value_type: part(value)? }.into())
            }
            Self::Row(_) => TypeInfo::RowType(pb::RowType { schema: Some(self.to_schema()?) }),
            other => {
                let atom = ATOMS.into_iter().find(|(_, coder)| coder == other);
                TypeInfo::AtomicType(atom.context("Beam's schemas have no such type")?.0.into())
            }
        };
        Ok(pb::FieldType { nullable: false, type_info: Some(info) })
    }

    pub fn from_schema(schema: &pb::Schema) -> Self {
        // Python's tuples. Such a row lacks the header, so it would be misread.
        if schema.options.iter().any(|option| option.name == STATIC_ENCODING) {
            return Self::Foreign(STATIC_ENCODING.into());
        }
        let mut fields: Vec<_> = schema.fields.iter().collect();
        if schema.encoding_positions_set {
            fields.sort_by_key(|field| field.encoding_position);
        }
        let field = |field: &pb::Field| Field {
            name: field.name.clone(),
            coder: Self::from_field_type(field.r#type.as_ref()),
        };
        Self::Row(fields.into_iter().map(field).collect())
    }

    fn from_field_type(field: Option<&pb::FieldType>) -> Self {
        let part = |part: &Option<Box<pb::FieldType>>| Box::new(Self::from_field_type(part.as_deref()));
        let unknown = || Self::Foreign("an unspecified type".into());
        let Some(pb::FieldType { nullable, type_info: Some(info) }) = field else { return unknown() };
        let coder = match info {
            TypeInfo::AtomicType(number) => ATOMS
                .into_iter()
                .find(|(atom, _)| *atom as i32 == *number)
                .map_or_else(unknown, |atom| atom.1),
            TypeInfo::ArrayType(array) => Self::Iterable(part(&array.element_type)),
            TypeInfo::IterableType(iterable) => Self::Iterable(part(&iterable.element_type)),
            TypeInfo::MapType(map) => Self::Map(part(&map.key_type), part(&map.value_type)),
            TypeInfo::RowType(row) => row.schema.as_ref().map_or_else(unknown, Self::from_schema),
            // Two logical types are not encoded as their representations.
            TypeInfo::LogicalType(logical) => match logical.urn.as_str() {
                logical_type::MILLIS_INSTANT => Self::Instant,
                logical_type::DECIMAL => Self::pair(Self::Int32, Self::Bytes),
                urn if logical.representation.is_none() || urn.contains("pythonsdk_any") => {
                    Self::Foreign(urn.into())
                }
                _ => *part(&logical.representation),
            },
        };
        if *nullable && !matches!(coder, Self::Nullable(_)) { Self::Nullable(Box::new(coder)) } else { coder }
    }
}
