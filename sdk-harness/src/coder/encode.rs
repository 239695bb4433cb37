//! A serde serializer that follows a [`Coder`].

use gantry_coder::wire;
use serde::Serialize;
use serde::ser::{self, Impossible};

use super::encode_parts::{Items, Pair, Row};
use super::{Coder, CodingError};

type Result<T = ()> = std::result::Result<T, CodingError>;

impl Coder {
    pub fn encode<T: Serialize + ?Sized>(&self, value: &T, output: &mut Vec<u8>) -> Result {
        match self {
            Self::Prefixed(content) => {
                // Most lengths take one byte, and then nothing has to move.
                let start = output.len();
                output.push(0);
                content.encode(value, output)?;
                match output.len() - start - 1 {
                    short @ ..0x80 => output[start] = short as u8,
                    long => {
                        let mut prefix = Vec::new();
                        wire::put_varint(&mut prefix, long as i64);
                        output.splice(start..=start, prefix);
                    }
                }
                Ok(())
            }
            Self::MessagePack => rmp_serde::encode::write_named(output, value).map_err(CodingError::other),
            Self::Foreign(urn) => Err(CodingError::foreign(urn)),
            coder => value.serialize(Encoder { coder, output }),
        }
    }

    pub fn to_bytes<T: Serialize + ?Sized>(&self, value: &T) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.encode(value, &mut output).map(|()| output)
    }
}

struct Encoder<'a> {
    coder: &'a Coder,
    output: &'a mut Vec<u8>,
}

impl Encoder<'_> {
    #[cold]
    fn refuse<T>(&self, what: &str) -> Result<T> {
        Err(CodingError::Mismatch(format!("cannot write {what} as {:?}", self.coder)))
    }
}

macro_rules! widen {
    ($($method:ident($narrow:ty) => $wide:ident;)*) => {$(
        #[inline]
        fn $method(self, value: $narrow) -> Result {
            self.$wide(value as _)
        }
    )*};
}

impl<'a> ser::Serializer for Encoder<'a> {
    type Ok = ();
    type Error = CodingError;
    type SerializeSeq = Items<'a>;
    type SerializeMap = Items<'a>;
    type SerializeTuple = Pair<'a>;
    type SerializeStruct = Row<'a>;
    type SerializeTupleStruct = Impossible<(), CodingError>;
    type SerializeTupleVariant = Impossible<(), CodingError>;
    type SerializeStructVariant = Impossible<(), CodingError>;

    widen! {
        serialize_i8(i8) => serialize_i64;
        serialize_i16(i16) => serialize_i64;
        serialize_i32(i32) => serialize_i64;
        serialize_u8(u8) => serialize_i64;
        serialize_u16(u16) => serialize_i64;
        serialize_u32(u32) => serialize_i64;
        serialize_u64(u64) => serialize_i64;
        serialize_f32(f32) => serialize_f64;
    }

    fn serialize_bool(self, value: bool) -> Result {
        let Coder::Bool = self.coder else { return self.refuse("a boolean") };
        self.output.push(value.into());
        Ok(())
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Result {
        match self.coder {
            Coder::Int64 => wire::put_varint(self.output, value),
            Coder::Int32 if i32::try_from(value).is_ok() => {
                wire::put_varint(self.output, (value as u32).into())
            }
            Coder::Int16 if i16::try_from(value).is_ok() => self.output.extend((value as i16).to_be_bytes()),
            Coder::Int8 if i8::try_from(value).is_ok() => self.output.push(value as u8),
            Coder::Instant => wire::put_timestamp(self.output, value),
            _ => return self.refuse(&value.to_string()),
        }
        Ok(())
    }

    fn serialize_f64(self, value: f64) -> Result {
        match self.coder {
            Coder::Double => self.output.extend(value.to_be_bytes()),
            Coder::Float => self.output.extend((value as f32).to_be_bytes()),
            _ => return self.refuse("a float"),
        }
        Ok(())
    }

    fn serialize_char(self, value: char) -> Result {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result {
        match self.coder {
            Coder::String => wire::put_prefixed(self.output, value.as_bytes()),
            Coder::BareString => self.output.extend_from_slice(value.as_bytes()),
            _ => return self.refuse("a string"),
        }
        Ok(())
    }

    fn serialize_bytes(self, value: &[u8]) -> Result {
        match self.coder {
            Coder::Bytes => wire::put_prefixed(self.output, value),
            Coder::BareBytes | Coder::Window(_) => self.output.extend_from_slice(value),
            _ => return self.refuse("bytes"),
        }
        Ok(())
    }

    fn serialize_none(self) -> Result {
        let Coder::Nullable(_) = self.coder else { return self.refuse("None") };
        self.output.push(0);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        let Coder::Nullable(coder) = self.coder else { return self.coder.encode(value, self.output) };
        self.output.push(1);
        coder.encode(value, self.output)
    }

    fn serialize_unit(self) -> Result {
        self.refuse("()")
    }

    fn serialize_unit_struct(self, name: &'static str) -> Result {
        ser::SerializeStruct::end(self.serialize_struct(name, 0)?)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Items<'a>> {
        let Coder::Iterable(item) = self.coder else { return self.refuse("a sequence") };
        Ok(Items::start(item, item, self.output))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Items<'a>> {
        let Coder::Map(key, value) = self.coder else { return self.refuse("a map") };
        Ok(Items::start(key, value, self.output))
    }

    #[inline]
    fn serialize_tuple(self, length: usize) -> Result<Pair<'a>> {
        let (Coder::Pair(next, last), 2) = (self.coder, length) else { return self.refuse("a tuple") };
        Ok(Pair { next, last, output: self.output })
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Row<'a>> {
        let Coder::Row(fields) = self.coder else { return self.refuse(name) };
        Ok(Row::start(fields, self.output))
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Self::SerializeTupleStruct> {
        self.refuse(name)
    }

    fn serialize_newtype_variant<T: ?Sized>(self, name: &str, _: u32, _: &str, _: &T) -> Result {
        self.refuse(name)
    }

    fn serialize_tuple_variant(
        self,
        name: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeTupleVariant> {
        self.refuse(name)
    }

    fn serialize_struct_variant(
        self,
        name: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Self::SerializeStructVariant> {
        self.refuse(name)
    }
}
