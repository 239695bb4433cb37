//! Finds a type's coder by having it deserialize a sample, and noting what it asks for.
//!
//! Tracing stops at the first part that has no Beam type, or that refuses the sample. Whatever it has
//! not reached stays MessagePack.

use std::cell::{Cell, RefCell};

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned, DeserializeSeed, Visitor};

use super::{Coder, CodingError, Field};

type Result<T> = std::result::Result<T, CodingError>;
type Variants = &'static [&'static str];

/// Ends the tracing of a type that contains itself.
const DEEPEST: usize = 16;

/// One sample shows one variant of each enum, so a type is traced once for each.
#[derive(Default)]
struct Enums {
    choice: Cell<usize>,
    most_variants: Cell<usize>,
    with_data: RefCell<Vec<Variants>>,
}

pub fn trace<T: DeserializeOwned>() -> Coder {
    let enums = Enums::default();
    loop {
        let (mut coder, known) = (Coder::MessagePack, enums.with_data.borrow().len());
        let _ = T::deserialize(Tracer { coder: &mut coder, enums: &enums, depth: 0 });
        if enums.with_data.borrow().len() > known {
            enums.choice.set(0);
        } else if enums.choice.replace(enums.choice.get() + 1) + 1 >= enums.most_variants.get() {
            return coder;
        }
    }
}

fn stop<T>() -> Result<T> {
    Err(CodingError::Other(String::new()))
}

struct Tracer<'a> {
    coder: &'a mut Coder,
    enums: &'a Enums,
    depth: usize,
}

impl Tracer<'_> {
    /// Traces a type with `count` parts, and keeps what it learned even if that stopped early.
    fn composite<T>(
        self,
        count: usize,
        visit: impl FnOnce(Parts) -> Result<T>,
        assemble: impl FnOnce(&mut dyn FnMut() -> Box<Coder>) -> Coder,
    ) -> Result<T> {
        if self.depth > DEEPEST {
            return stop();
        }
        let mut parts = vec![Coder::MessagePack; count];
        let sample =
            visit(Parts { coders: parts.iter_mut(), names: &[], enums: self.enums, depth: self.depth + 1 });
        let mut parts = parts.into_iter();
        *self.coder = assemble(&mut || Box::new(parts.next().unwrap_or(Coder::MessagePack)));
        sample
    }
}

macro_rules! leaves {
    ($($method:ident: $coder:ident, $visit:ident($sample:expr);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            *self.coder = Coder::$coder;
            visitor.$visit($sample)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Tracer<'_> {
    type Error = CodingError;

    leaves! {
        deserialize_bool: Bool, visit_bool(true);
        deserialize_i8: Int8, visit_i8(1);
        deserialize_i16: Int16, visit_i16(1);
        deserialize_i32: Int32, visit_i32(1);
        deserialize_i64: Int64, visit_i64(1);
        deserialize_u8: Int16, visit_u8(1);
        deserialize_u16: Int32, visit_u16(1);
        deserialize_u32: Int64, visit_u32(1);
        deserialize_u64: Int64, visit_u64(1);
        deserialize_f32: Float, visit_f32(1.0);
        deserialize_f64: Double, visit_f64(1.0);
        deserialize_char: String, visit_char('1');
        deserialize_str: String, visit_str("1");
        deserialize_string: String, visit_str("1");
        deserialize_bytes: Bytes, visit_bytes(b"1");
        deserialize_byte_buf: Bytes, visit_bytes(b"1");
    }

    serde::forward_to_deserialize_any!(i128 u128 identifier ignored_any tuple_struct);

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        stop()
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        *self.coder = Coder::Row(Vec::new());
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let visit = |mut parts: Parts| parts.next().map_or_else(stop, |value| visitor.visit_some(value));
        self.composite(1, visit, |part| Coder::Nullable(part()))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.composite(1, |parts| visitor.visit_seq(parts), |part| Coder::Iterable(part()))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value> {
        self.composite(
            length,
            |parts| visitor.visit_seq(parts),
            |part| if length == 2 { Coder::Pair(part(), part()) } else { Coder::MessagePack },
        )
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.composite(2, |parts| visitor.visit_map(parts), |part| Coder::Map(part(), part()))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, names: Variants, visitor: V) -> Result<V::Value> {
        self.composite(
            names.len(),
            |parts| visitor.visit_map(Parts { names, ..parts }),
            |part| {
                Coder::Row(names.iter().map(|name| Field { name: (*name).into(), coder: *part() }).collect())
            },
        )
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, variants: Variants, visitor: V) -> Result<V::Value> {
        let Enums { choice, most_variants, with_data } = self.enums;
        if variants.is_empty() || with_data.borrow().contains(&variants) {
            return stop();
        }
        most_variants.set(most_variants.get().max(variants.len()));
        *self.coder = Coder::String;
        // A bare name is accepted only for a variant without data.
        let sample = visitor.visit_enum(StrDeserializer::new(variants[choice.get() % variants.len()]));
        sample.inspect_err(|_| with_data.borrow_mut().push(variants))
    }
}

struct Parts<'a> {
    coders: std::slice::IterMut<'a, Coder>,
    /// Of the fields that are left, if this is a struct.
    names: Variants,
    enums: &'a Enums,
    depth: usize,
}

impl<'a> Parts<'a> {
    fn next(&mut self) -> Option<Tracer<'a>> {
        Some(Tracer { coder: self.coders.next()?, enums: self.enums, depth: self.depth })
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = CodingError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next().map(|part| seed.deserialize(part)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = CodingError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        match self.names.split_off_first() {
            Some(name) => seed.deserialize(StrDeserializer::new(name)).map(Some),
            None => de::SeqAccess::next_element_seed(self, seed),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.next().map_or_else(stop, |part| seed.deserialize(part))
    }
}
