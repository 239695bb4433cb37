//! Writes the parts of pairs, iterables, maps and rows.

use gantry_coder::wire;
use serde::{Serialize, ser};

use super::{Coder, CodingError, Field};

type Result = std::result::Result<(), CodingError>;

pub struct Pair<'a> {
    pub next: &'a Coder,
    pub last: &'a Coder,
    pub output: &'a mut Vec<u8>,
}

impl ser::SerializeTuple for Pair<'_> {
    type Ok = ();
    type Error = CodingError;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        std::mem::replace(&mut self.next, self.last).encode(value, self.output)
    }

    #[inline]
    fn end(self) -> Result {
        Ok(())
    }
}

/// The items of an iterable, or the entries of a map. Their count is filled in at the end.
pub struct Items<'a> {
    key: &'a Coder,
    value: &'a Coder,
    output: &'a mut Vec<u8>,
    count: usize,
    count_at: usize,
}

impl<'a> Items<'a> {
    pub fn start(key: &'a Coder, value: &'a Coder, output: &'a mut Vec<u8>) -> Self {
        let count_at = output.len();
        wire::put_count(output, 0);
        Self { key, value, output, count: 0, count_at }
    }
}

impl ser::SerializeSeq for Items<'_> {
    type Ok = ();
    type Error = CodingError;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, item: &T) -> Result {
        self.count += 1;
        self.value.encode(item, self.output)
    }

    fn end(self) -> Result {
        let count = i32::try_from(self.count).map_err(|_| CodingError::other("it has 2^31 items or more"))?;
        self.output[self.count_at..][..4].copy_from_slice(&count.to_be_bytes());
        Ok(())
    }
}

impl ser::SerializeMap for Items<'_> {
    type Ok = ();
    type Error = CodingError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result {
        self.key.encode(key, self.output)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        ser::SerializeSeq::serialize_element(self, value)
    }

    fn end(self) -> Result {
        ser::SerializeSeq::end(self)
    }
}

pub struct Row<'a> {
    fields: &'a [Field],
    output: &'a mut Vec<u8>,
    written: usize,
    nulls: Vec<u8>,
    nulls_at: usize,
}

impl<'a> Row<'a> {
    pub fn start(fields: &'a [Field], output: &'a mut Vec<u8>) -> Self {
        wire::put_varint(output, fields.len() as i64);
        let nulls_at = output.len();
        wire::put_prefixed(output, &[]);
        Self { fields, output, written: 0, nulls: Vec::new(), nulls_at }
    }

    #[cold]
    fn mismatch(&self) -> CodingError {
        let names: Vec<_> = self.fields.iter().map(|field| &field.name).collect();
        CodingError::Mismatch(format!("a struct does not write the fields {names:?}, in that order"))
    }
}

impl ser::SerializeStruct for Row<'_> {
    type Ok = ();
    type Error = CodingError;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result {
        let (index, start) = (self.written, self.output.len());
        let field =
            self.fields.get(index).filter(|field| field.name == name).ok_or_else(|| self.mismatch())?;
        field.coder.encode(value, self.output).map_err(|error| error.in_field(name))?;
        // A row has a bitmap in place of each field's null flag.
        if matches!(field.coder, Coder::Nullable(_)) && self.output.remove(start) == 0 {
            self.nulls.resize(index / 8 + 1, 0);
            self.nulls[index / 8] |= 1 << (index % 8);
        }
        self.written += 1;
        Ok(())
    }

    fn skip_field(&mut self, name: &'static str) -> Result {
        self.serialize_field(name, &None::<()>)
    }

    fn end(self) -> Result {
        if self.written != self.fields.len() {
            return Err(self.mismatch());
        }
        if !self.nulls.is_empty() {
            let mut bitmap = Vec::new();
            wire::put_prefixed(&mut bitmap, &self.nulls);
            self.output.splice(self.nulls_at..=self.nulls_at, bitmap);
        }
        Ok(())
    }
}
