//! A serde deserializer that follows a [`Coder`]. Rows are read by their fields' names.

use std::marker::PhantomData;

use gantry_coder::{Error, wire};
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use super::decode_parts::{Items, Pair, Row};
use super::{Coder, CodingError, values};

type Result<T> = std::result::Result<T, CodingError>;

impl Coder {
    #[inline]
    pub fn decode<T: DeserializeOwned>(&self, input: &mut &[u8]) -> Result<T> {
        self.decode_seed(input, PhantomData)
    }

    pub(super) fn decode_seed<'de, S: DeserializeSeed<'de>>(
        &self,
        input: &mut &[u8],
        seed: S,
    ) -> Result<S::Value> {
        match self {
            Self::Prefixed(content) => {
                content.decode_seed(&mut wire::prefixed(input)?, seed).map_err(|error| match error {
                    CodingError::Wire(Error::Truncated) => {
                        Error::Malformed("a length prefix is too small").into()
                    }
                    error => error,
                })
            }
            Self::MessagePack => {
                seed.deserialize(&mut rmp_serde::Deserializer::new(input)).map_err(CodingError::other)
            }
            coder => seed.deserialize(Decoder { coder, input }),
        }
    }
}

struct Decoder<'a, 'data> {
    coder: &'a Coder,
    input: &'a mut &'data [u8],
}

impl<'data> Decoder<'_, 'data> {
    #[inline]
    fn bytes(&mut self) -> Result<&'data [u8]> {
        Ok(match self.coder {
            Coder::BareString | Coder::BareBytes => std::mem::take(self.input),
            Coder::Window(window) => window.read(self.input)?.encoded,
            _ => wire::prefixed(self.input)?,
        })
    }

    #[inline]
    fn text(&mut self) -> Result<&'data str> {
        Ok(str::from_utf8(self.bytes()?).map_err(|_| Error::Malformed("a string is not UTF-8"))?)
    }

    fn flag(&mut self) -> Result<bool> {
        match wire::array(self.input)? {
            [flag @ (0 | 1)] => Ok(flag == 1),
            _ => Err(Error::Malformed("a flag is neither 0 nor 1").into()),
        }
    }
}

impl<'de> Deserializer<'de> for Decoder<'_, '_> {
    type Error = CodingError;

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u128 f32 f64 char str string bytes byte_buf
        unit seq tuple tuple_struct map struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let coder = self.coder;
        match coder {
            Coder::Bool => visitor.visit_bool(self.flag()?),
            Coder::Int8 => visitor.visit_i8(i8::from_be_bytes(wire::array(self.input)?)),
            Coder::Int16 => visitor.visit_i16(i16::from_be_bytes(wire::array(self.input)?)),
            Coder::Int32 => visitor.visit_i32(wire::varint(self.input)? as i32),
            Coder::Int64 => visitor.visit_i64(wire::varint(self.input)?),
            Coder::Instant => visitor.visit_i64(wire::timestamp(self.input)?),
            Coder::Float => visitor.visit_f32(f32::from_be_bytes(wire::array(self.input)?)),
            Coder::Double => visitor.visit_f64(f64::from_be_bytes(wire::array(self.input)?)),
            Coder::String | Coder::BareString => visitor.visit_str(self.text()?),
            Coder::Bytes | Coder::BareBytes | Coder::Window(_) => visitor.visit_bytes(self.bytes()?),
            Coder::Pair(key, value) => visitor.visit_seq(Pair::start(key, value, self.input)),
            Coder::Iterable(item) => visitor.visit_seq(Items::start(item, item, self.input)?),
            Coder::Map(key, value) => visitor.visit_map(Items::start(key, value, self.input)?),
            Coder::Row(fields) => visitor.visit_map(Row::start(fields, self.input)?),
            Coder::Nullable(value) if self.flag()? => value.decode_seed(self.input, Any(visitor)),
            Coder::Nullable(_) => visitor.visit_unit(),
            Coder::Prefixed(_) | Coder::MessagePack => self.coder.decode_seed(self.input, Any(visitor)),
            Coder::Foreign(urn) => Err(CodingError::foreign(urn)),
        }
    }

    /// Beam has no unsigned integers, so the upper half of these travel as negative ones.
    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.coder {
            Coder::Int64 => visitor.visit_u64(wire::varint(self.input)? as u64),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let coder = self.coder;
        match coder {
            Coder::Nullable(value) if self.flag()? => value.decode_seed(self.input, Present(visitor)),
            Coder::Nullable(_) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_any(de::IgnoredAny)?;
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value> {
        match self.coder {
            Coder::Iterable(item) if name == values::LAZY => {
                visitor.visit_seq(Items::start(item, item, self.input)?.leaving_tail())
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(mut self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.coder {
            Coder::String | Coder::BareString => visitor.visit_enum(StrDeserializer::new(self.text()?)),
            _ => self.deserialize_any(visitor),
        }
    }
}

/// Hands a visitor whatever comes next.
struct Any<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Any<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> std::result::Result<V::Value, D::Error> {
        deserializer.deserialize_any(self.0)
    }
}

/// Hands a visitor the content of an option.
struct Present<V>(V);

impl<'de, V: Visitor<'de>> DeserializeSeed<'de> for Present<V> {
    type Value = V::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> std::result::Result<V::Value, D::Error> {
        self.0.visit_some(deserializer)
    }
}
