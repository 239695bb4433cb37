//! Reads the parts of pairs, iterables, maps and rows.

use gantry_coder::Error;
use gantry_coder::wire::{self, Run};
use serde::de::value::{StrDeserializer, UnitDeserializer};
use serde::de::{DeserializeSeed, MapAccess, SeqAccess};

use super::{Coder, CodingError, Field, Pages, values};

type Result<T> = std::result::Result<T, CodingError>;

pub struct Pair<'a, 'data> {
    coders: std::array::IntoIter<&'a Coder, 2>,
    input: &'a mut &'data [u8],
}

impl<'a, 'data> Pair<'a, 'data> {
    #[inline]
    pub fn start(key: &'a Coder, value: &'a Coder, input: &'a mut &'data [u8]) -> Self {
        Self { coders: [key, value].into_iter(), input }
    }
}

impl<'de> SeqAccess<'de> for Pair<'_, '_> {
    type Error = CodingError;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.coders.next().map(|coder| coder.decode_seed(self.input, seed)).transpose()
    }
}

/// The items of an iterable, or the entries of a map.
pub struct Items<'a, 'data> {
    key: &'a Coder,
    value: &'a Coder,
    input: &'a mut &'data [u8],
    run: Run<'data>,
    leaves_tail: bool,
    /// What was fetched from the state API, and how much of it has been read.
    tail: (Vec<u8>, usize),
}

impl<'a, 'data> Items<'a, 'data> {
    pub fn start(key: &'a Coder, value: &'a Coder, input: &'a mut &'data [u8]) -> Result<Self> {
        Ok(Self { key, value, run: Run::first(input)?, input, leaves_tail: false, tail: Default::default() })
    }

    /// Items that are in the state API go to [`values::leave_tail`], and are not fetched.
    pub fn leaving_tail(self) -> Self {
        Self { leaves_tail: true, ..self }
    }
}

impl<'de> SeqAccess<'de> for Items<'_, '_> {
    type Error = CodingError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        loop {
            match &mut self.run {
                Run::Last(0) => {
                    let (tail, read) = &mut self.tail;
                    let mut rest = &tail[*read..];
                    let item = (!rest.is_empty()).then(|| self.key.decode_seed(&mut rest, seed));
                    *read = tail.len() - rest.len();
                    return item.transpose();
                }
                Run::More(0) => self.run = Run::next(self.input)?,
                Run::Last(left) | Run::More(left) => {
                    *left -= 1;
                    return self.key.decode_seed(self.input, seed).map(Some);
                }
                Run::InState(token) => {
                    let pages = Pages::of_group(token, self.key);
                    if self.leaves_tail {
                        values::leave_tail(pages);
                    } else {
                        self.tail.0 = pages.fetch_all().map_err(CodingError::other)?;
                    }
                    self.run = Run::Last(0);
                }
            }
        }
    }

    fn size_hint(&self) -> Option<usize> {
        if let Run::Last(left) = self.run { Some(left) } else { None }
    }
}

impl<'de> MapAccess<'de> for Items<'_, '_> {
    type Error = CodingError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        self.value.decode_seed(self.input, seed)
    }
}

pub struct Row<'a, 'data> {
    fields: &'a [Field],
    input: &'a mut &'data [u8],
    nulls: &'data [u8],
    index: usize,
}

impl<'a, 'data> Row<'a, 'data> {
    pub fn start(fields: &'a [Field], input: &'a mut &'data [u8]) -> Result<Self> {
        // A row written under an older schema lacks the last fields.
        let fields = usize::try_from(wire::varint(input)?).ok().and_then(|count| fields.get(..count));
        let fields = fields.ok_or(Error::Malformed("a row has more fields than its schema"))?;
        Ok(Self { fields, nulls: wire::prefixed(input)?, input, index: 0 })
    }
}

impl<'de> MapAccess<'de> for Row<'_, '_> {
    type Error = CodingError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.fields
            .get(self.index)
            .map(|field| seed.deserialize(StrDeserializer::new(&field.name)))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let Field { name, coder } = &self.fields[self.index];
        let is_null = self.nulls.get(self.index / 8).is_some_and(|bits| bits >> (self.index % 8) & 1 == 1);
        self.index += 1;
        match coder {
            _ if is_null => seed.deserialize(UnitDeserializer::new()),
            Coder::Nullable(value) => value.decode_seed(self.input, seed),
            coder => coder.decode_seed(self.input, seed),
        }
        .map_err(|error| error.in_field(name))
    }
}
