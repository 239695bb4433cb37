//! Shows an encoded key or element to a person. Standard coders and Python's plain values are
//! decoded. Nothing is ever unpickled or run.

use std::collections::BTreeMap;

use gantry_proto::{pipeline as pb, urn::coder as urn};

use crate::coder::{Shape, wire};

const DEEPEST: usize = 12;
const MOST_ITEMS: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Text,
    Integer,
    Bool,
    Double,
    Pair(Box<Format>, Box<Format>),
    List(Box<Format>),
    Nullable(Box<Format>),
    /// Behind a length prefix.
    Prefixed(Box<Format>),
    Unknown,
}

impl Format {
    pub fn of_coder(id: &str, coders: &BTreeMap<String, pb::Coder>) -> Self {
        Self::within(id, coders, DEEPEST)
    }

    fn within(id: &str, coders: &BTreeMap<String, pb::Coder>, depth: usize) -> Self {
        let Some(coder) = coders.get(id).filter(|_| depth > 0) else { return Self::Unknown };
        let part = |id: &str| Box::new(Self::within(id, coders, depth - 1));
        match (coder.urn(), &coder.component_coder_ids[..]) {
            (urn::STRING_UTF8 | urn::BYTES, _) => Self::Text,
            (urn::VARINT, _) => Self::Integer,
            (urn::BOOL, _) => Self::Bool,
            (urn::DOUBLE, _) => Self::Double,
            (urn::KV, [key, value]) => Self::Pair(part(key), part(value)),
            (urn::ITERABLE | urn::STATE_BACKED_ITERABLE, [item]) => Self::List(part(item)),
            (urn::NULLABLE, [value]) => Self::Nullable(part(value)),
            (urn::LENGTH_PREFIX, [value]) => Self::Prefixed(part(value)),
            _ => Self::Unknown,
        }
    }

    pub fn of_shape(shape: &Shape) -> Self {
        let part = |shape| Box::new(Self::of_shape(shape));
        match shape {
            Shape::Varint => Self::Integer,
            Shape::Fixed(1) => Self::Bool,
            Shape::Fixed(8) => Self::Double,
            Shape::Fixed(_) => Self::Unknown,
            Shape::Prefixed => Self::Prefixed(Box::new(Self::Unknown)),
            Shape::Pair(first, second) => Self::Pair(part(first), part(second)),
            Shape::Nullable(value) => Self::Nullable(part(value)),
            Shape::Iterable(item) => Self::List(part(item)),
        }
    }

    /// `None` unless the bytes are exactly one value, in the nested context.
    ///
    /// ```
    /// use gantry_core::preview::Format;
    /// let pair = Format::Pair(Format::Text.into(), Format::Integer.into());
    /// assert_eq!(pair.show(b"\x02hi\x07").unwrap(), r#"("hi", 7)"#);
    /// assert_eq!(pair.show(b"\x02hi"), None);
    /// ```
    pub fn show(&self, bytes: &[u8]) -> Option<String> {
        whole(bytes, |input| self.read(input))
    }

    fn read(&self, input: &mut &[u8]) -> Option<String> {
        Some(match self {
            Self::Text => raw(wire::prefixed(input).ok()?),
            Self::Integer => wire::varint(input).ok()?.to_string(),
            Self::Bool => (wire::array(input).ok()? != [0]).to_string(),
            Self::Double => format!("{:?}", f64::from_be_bytes(wire::array(input).ok()?)),
            Self::Pair(first, second) => format!("({}, {})", first.read(input)?, second.read(input)?),
            Self::Nullable(value) => match wire::array(input).ok()? {
                [0] => "null".into(),
                _ => value.read(input)?,
            },
            Self::List(item) => {
                let mut shown = Vec::new();
                let read = wire::iterable(input, |input, count| {
                    shown.extend(
                        items(count as i64, || item.read(input)).ok_or(gantry_coder::Error::Truncated)?,
                    );
                    Ok(())
                });
                read.ok().map(|()| format!("[{}]", shown.join(", ")))?
            }
            Self::Prefixed(value) => {
                let bytes = wire::prefixed(input).ok()?;
                let decoded = match **value {
                    Self::Unknown => whole(bytes, |input| python(input, false, DEEPEST)),
                    Self::Text => Some(raw(bytes)),
                    _ => value.show(bytes),
                };
                decoded.or_else(|| {
                    str::from_utf8(bytes)
                        .ok()
                        .filter(|text| !text.contains(char::is_control))
                        .map(|_| raw(bytes))
                })?
            }
            Self::Unknown => python(input, true, DEEPEST)?,
        })
    }
}

/// Text in quotes, or else escaped bytes.
pub fn raw(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| format!("b\"{}\"", bytes.escape_ascii()), |text| format!("{text:?}"))
}

fn whole(mut bytes: &[u8], read: impl FnOnce(&mut &[u8]) -> Option<String>) -> Option<String> {
    read(&mut bytes).filter(|_| bytes.is_empty())
}

fn items(count: i64, mut read: impl FnMut() -> Option<String>) -> Option<Vec<String>> {
    (0..usize::try_from(count).ok().filter(|count| *count <= MOST_ITEMS)?).map(|_| read()).collect()
}

/// A value of Python's default coder, which starts with a byte for its type.
fn python(input: &mut &[u8], is_nested: bool, depth: usize) -> Option<String> {
    let depth = depth.checked_sub(1)?;
    let [tag] = wire::array(input).ok()?;
    let mut collection = |open, close, is_dict| {
        let shown = items(wire::varint(input).ok()?, || {
            let item = python(input, true, depth)?;
            Some(if is_dict { format!("{item}: {}", python(input, true, depth)?) } else { item })
        });
        Some(format!("{open}{}{close}", shown?.join(", ")))
    };
    match tag {
        0 => Some("None".into()),
        1 => Format::Integer.read(input),
        2 => Format::Double.read(input),
        3 | 4 if is_nested => Format::Text.read(input),
        3 | 4 => Some(raw(std::mem::take(input))),
        5 => collection('[', ']', false),
        6 => collection('(', ')', false),
        7 => collection('{', '}', true),
        8 => collection('{', '}', false),
        9 => Some(if wire::array(input).ok()? == [0] { "False" } else { "True" }.into()),
        _ => None,
    }
}
