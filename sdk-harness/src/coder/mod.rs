//! Serde types in Beam's encodings.
//!
//! A type's [`Coder`] is found by tracing its `Deserialize`. Values are then read and written by
//! whichever coder the runner sends back, which may have gained length prefixes or come from another SDK.

mod decode;
mod decode_parts;
mod encode;
mod encode_parts;
mod error;
mod fit;
mod pending;
mod proto;
mod schema;
#[cfg(test)]
mod tests;
mod trace;
mod values;

use gantry_coder::WindowCoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use error::CodingError;
pub(crate) use pending::Pending;
pub(crate) use values::Pages;
pub use values::{Values, ValuesIter};

/// What a collection can hold: any owned type that serde can write and read.
///
/// | Rust | Beam |
/// |---|---|
/// | `bool`, integers, floats, `String`, [`Bytes`](crate::Bytes) | The standard coder of each |
/// | `(K, V)`, `Vec<T>`, `Option<T>` | Pair, iterable, nullable |
/// | An enum whose variants have no data | The variant's name |
/// | A struct whose fields are of these types or maps, but not pairs | A row with a schema |
/// | Anything else | MessagePack, which other SDKs can pass on but not read |
pub trait Data: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Data for T {}

/// [`Data`] that can be grouped by. Equal keys must serialize equally.
pub trait Key: Data + Eq + std::hash::Hash {}

impl<T: Data + Eq + std::hash::Hash> Key for T {}

/// One of Beam's coders, or the type of a row's field.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Coder {
    Bool,
    Int64,
    Double,
    String,
    Bytes,
    Pair(Box<Coder>, Box<Coder>),
    Iterable(Box<Coder>),
    Nullable(Box<Coder>),
    Row(Vec<Field>),
    Prefixed(Box<Coder>),
    MessagePack,
    /// Read and written as its encoded bytes.
    Window(WindowCoder),
    /// Another SDK's own coder, by its URN.
    Foreign(String),

    // These come last within a length prefix, and so have no length of their own.
    BareString,
    BareBytes,

    // These occur only in rows.
    Int8,
    Int16,
    Int32,
    Float,
    Instant,
    Map(Box<Coder>, Box<Coder>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Field {
    pub name: String,
    pub coder: Coder,
}

impl Coder {
    pub fn of<T: DeserializeOwned>() -> Self {
        trace::trace::<T>().into_standard()
    }

    pub fn pair(first: Self, second: Self) -> Self {
        Self::Pair(Box::new(first), Box::new(second))
    }

    pub fn iterable(item: Self) -> Self {
        Self::Iterable(Box::new(item))
    }

    pub fn as_pair(&self) -> anyhow::Result<(&Self, &Self)> {
        match self {
            Self::Pair(key, value) => Ok((key, value)),
            other => anyhow::bail!("expected the coder of a key and a value, but found {other:?}"),
        }
    }

    /// Replaces what only a row may contain, and what no row may.
    fn into_standard(self) -> Self {
        match self {
            Self::Int8 | Self::Int16 | Self::Int32 => Self::Int64,
            Self::Float => Self::Double,
            Self::Pair(key, value) => Self::pair(key.into_standard(), value.into_standard()),
            Self::Iterable(item) => Self::iterable(item.into_standard()),
            Self::Nullable(value) => Self::Nullable(Box::new(value.into_standard())),
            Self::Row(_) if self.to_schema().is_ok() => self,
            Self::Row(_) | Self::Map(..) | Self::MessagePack => Self::Prefixed(Box::new(Self::MessagePack)),
            standard => standard,
        }
    }
}
