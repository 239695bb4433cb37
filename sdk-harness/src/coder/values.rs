//! Sequences that may be too large to hold, and are fetched from the runner a page at a time.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use gantry_proto::fn_api::state_key::{Runner, Type as StateKey};
use serde::de::{SeqAccess, Visitor};
use serde::ser::{Error, SerializeSeq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Coder, Data, Pending};
use crate::worker::current;

/// The name by which [`Values`] asks the decoder not to fetch its tail.
pub const LAZY: &str = "$gantry::Values";

thread_local! {
    /// Serde has no way to pass this from a deserializer to a visitor.
    static TAIL: Cell<Option<Pages>> = const { Cell::new(None) };
}

pub fn leave_tail(pages: Pages) {
    TAIL.set(Some(pages));
}

/// A cursor over values that the state API serves.
#[derive(Clone)]
pub(crate) struct Pages {
    key: StateKey,
    coder: Arc<Coder>,
    pending: Pending,
    /// `None` after the last page.
    continuation: Option<Bytes>,
}

impl Pages {
    pub fn new(key: StateKey, coder: Arc<Coder>) -> Self {
        Self { key, coder, pending: Pending::default(), continuation: Some(Bytes::new()) }
    }

    pub fn of_group(token: &[u8], coder: &Coder) -> Self {
        Self::new(StateKey::Runner(Runner { key: Bytes::copy_from_slice(token) }), Arc::new(coder.clone()))
    }

    pub fn fetch_all(self) -> Result<Vec<u8>> {
        current::bundle()?.state()?.get_all(&self.key)
    }

    fn next<T: Data>(&mut self) -> Result<Option<T>> {
        loop {
            if let Some(value) = self.pending.next(|input| self.coder.decode(input))? {
                return Ok(Some(value));
            }
            let Some(continuation) = self.continuation.take() else {
                return self.pending.finish().map(|()| None);
            };
            let page = current::bundle()?.state()?.get(&self.key, continuation)?;
            self.continuation = Some(page.continuation_token).filter(|token| !token.is_empty());
            self.pending.extend(page.data);
        }
    }
}

/// The values of a group or side input, which need not fit in memory.
///
/// Read them on the thread, and in the bundle, that received them.
#[derive(Clone)]
pub struct Values<T> {
    head: Vec<T>,
    tail: Option<Box<Pages>>,
}

impl<T: Data> Values<T> {
    pub(crate) fn paged(pages: Pages) -> Self {
        Self { head: Vec::new(), tail: Some(Box::new(pages)) }
    }

    /// Iterates from the start, and can be called again.
    pub fn iter(&self) -> ValuesIter<T> {
        self.clone().into_iter()
    }
}

impl<T: Data> IntoIterator for Values<T> {
    type Item = T;
    type IntoIter = ValuesIter<T>;

    fn into_iter(self) -> ValuesIter<T> {
        ValuesIter { head: self.head.into_iter(), tail: self.tail }
    }
}

/// Iterates over [`Values`]. A page that cannot be fetched fails the bundle, as a panic does.
pub struct ValuesIter<T> {
    head: std::vec::IntoIter<T>,
    tail: Option<Box<Pages>>,
}

impl<T: Data> ValuesIter<T> {
    pub(crate) fn try_next(&mut self) -> Result<Option<T>> {
        match (self.head.next(), &mut self.tail) {
            (None, Some(tail)) => tail.next(),
            (item, _) => Ok(item),
        }
    }
}

impl<T: Data> Iterator for ValuesIter<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.try_next().unwrap_or_else(|error| panic!("cannot read the next of some values: {error:#}"))
    }
}

impl<T: Data> Serialize for Values<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut items = serializer.serialize_seq(self.tail.is_none().then_some(self.head.len()))?;
        self.head.iter().try_for_each(|item| items.serialize_element(item))?;
        if let Some(mut tail) = self.tail.clone() {
            while let Some(item) = tail.next::<T>().map_err(S::Error::custom)? {
                items.serialize_element(&item)?;
            }
        }
        items.end()
    }
}

impl<'de, T: Data> Deserialize<'de> for Values<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(LAZY, ValuesVisitor(PhantomData))
    }
}

struct ValuesVisitor<T>(PhantomData<T>);

impl<'de, T: Data> Visitor<'de> for ValuesVisitor<T> {
    type Value = Values<T>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a sequence")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, deserializer: D) -> Result<Values<T>, D::Error> {
        deserializer.deserialize_seq(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Values<T>, A::Error> {
        let head = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?;
        Ok(Values { head, tail: TAIL.take().map(Box::new) })
    }
}
