//! The kinds of user state. Each is a constant that names a cell, and is used through a [`KeyedContext`].

use std::marker::PhantomData;

use anyhow::Result;
use gantry_proto::pipeline::{self as pb, FunctionSpec, state_spec::Spec};
use gantry_proto::urn::user_state;

use super::state_cells::Address;
use crate::coder::Coder;
use crate::pipeline::graph::Graph;
use crate::{Data, Key, KeyedContext};

#[derive(Clone)]
enum Kind {
    Value,
    Bag,
    Map { key: Coder },
}

#[derive(Clone)]
pub struct StateSpec {
    pub(super) name: &'static str,
    pub(super) value: Coder,
    kind: Kind,
}

impl StateSpec {
    pub(super) fn map_key(&self) -> Option<&Coder> {
        if let Kind::Map { key } = &self.kind { Some(key) } else { None }
    }

    pub(super) fn to_proto(&self, graph: &mut Graph) -> pb::StateSpec {
        let coder_id = graph.add_coder(&self.value);
        let (spec, protocol) = match &self.kind {
            Kind::Value => {
                (Spec::ReadModifyWriteSpec(pb::ReadModifyWriteStateSpec { coder_id }), user_state::BAG)
            }
            Kind::Bag => (Spec::BagSpec(pb::BagStateSpec { element_coder_id: coder_id }), user_state::BAG),
            Kind::Map { key } => (
                Spec::MapSpec(pb::MapStateSpec {
                    key_coder_id: graph.add_coder(key),
                    value_coder_id: coder_id,
                }),
                user_state::MULTIMAP,
            ),
        };
        pb::StateSpec { spec: Some(spec), protocol: Some(FunctionSpec::new(protocol, Vec::new())) }
    }
}

/// [`ValueState`], [`BagState`] or [`MapState`].
pub trait State {
    #[doc(hidden)]
    fn spec(&self) -> StateSpec;
}

impl<O: Data> KeyedContext<'_, O> {
    fn address(&self, state: &'static str) -> Address {
        Address { state, window: self.window().clone(), key: self.key.clone(), map_key: None }
    }

    fn entry(&self, state: &'static str, key: &impl Key) -> Result<Address> {
        Ok(Address {
            map_key: Some(self.cells.map_key_coder(state)?.to_bytes(key)?.into()),
            ..self.address(state)
        })
    }
}

/// One value, or none.
pub struct ValueState<T>(&'static str, PhantomData<T>);

impl<T: Data> State for ValueState<T> {
    fn spec(&self) -> StateSpec {
        StateSpec { name: self.0, value: Coder::of::<T>(), kind: Kind::Value }
    }
}

impl<T: Data> ValueState<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub fn get(&self, context: &mut KeyedContext<impl Data>) -> Result<Option<T>> {
        Ok(context.cells.read(context.address(self.0))?.pop())
    }

    pub fn set(&self, context: &mut KeyedContext<impl Data>, value: &T) -> Result<()> {
        context.cells.replace(context.address(self.0), Some(value))
    }

    pub fn clear(&self, context: &mut KeyedContext<impl Data>) -> Result<()> {
        context.cells.replace::<T>(context.address(self.0), None)
    }
}

/// Values that can be added to without being read.
pub struct BagState<T>(&'static str, PhantomData<T>);

impl<T: Data> State for BagState<T> {
    fn spec(&self) -> StateSpec {
        StateSpec { name: self.0, value: Coder::of::<T>(), kind: Kind::Bag }
    }
}

impl<T: Data> BagState<T> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub fn read(&self, context: &mut KeyedContext<impl Data>) -> Result<Vec<T>> {
        context.cells.read(context.address(self.0))
    }

    pub fn add(&self, context: &mut KeyedContext<impl Data>, value: &T) -> Result<()> {
        context.cells.append(context.address(self.0), value)
    }

    pub fn clear(&self, context: &mut KeyedContext<impl Data>) -> Result<()> {
        context.cells.replace::<T>(context.address(self.0), None)
    }
}

/// A map whose entries are read and written one at a time.
pub struct MapState<K, V>(&'static str, PhantomData<(K, V)>);

impl<K: Key, V: Data> State for MapState<K, V> {
    fn spec(&self) -> StateSpec {
        StateSpec { name: self.0, value: Coder::of::<V>(), kind: Kind::Map { key: Coder::of::<K>() } }
    }
}

impl<K: Key, V: Data> MapState<K, V> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }

    pub fn get(&self, context: &mut KeyedContext<impl Data>, key: &K) -> Result<Option<V>> {
        Ok(context.cells.read(context.entry(self.0, key)?)?.pop())
    }

    pub fn insert(&self, context: &mut KeyedContext<impl Data>, key: &K, value: &V) -> Result<()> {
        context.cells.replace(context.entry(self.0, key)?, Some(value))
    }

    pub fn remove(&self, context: &mut KeyedContext<impl Data>, key: &K) -> Result<()> {
        context.cells.replace::<V>(context.entry(self.0, key)?, None)
    }

    /// Always asks the runner.
    pub fn keys(&self, context: &mut KeyedContext<impl Data>) -> Result<Vec<K>> {
        context.cells.map_keys(context.address(self.0))
    }

    pub fn clear(&self, context: &mut KeyedContext<impl Data>) -> Result<()> {
        context.cells.clear_map(context.address(self.0))
    }
}
