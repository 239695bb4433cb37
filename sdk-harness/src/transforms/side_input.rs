//! Collections that a transform reads as a whole, beside its main input.

use std::any::Any;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use gantry_coder::Window;
use gantry_proto::fn_api::process_bundle_request::cache_token;
use gantry_proto::fn_api::state_key::{IterableSideInput, MultimapSideInput, Type as StateKey};
use gantry_proto::pipeline::{self as pb, FunctionSpec};
use gantry_proto::urn::{side_input as access, window_fn};
use parking_lot::Mutex;

use super::stateless;
use super::window::WindowFn;
use crate::coder::{Coder, Pages};
use crate::pipeline::graph::Graph;
use crate::worker::stage::Step;
use crate::worker::wiring::{Factory, Wiring};
use crate::{Data, Key, PCollection, Values};

const VIEW_URN: &str = "gantry:rust:view:v1";

/// A collection seen as a `V`. An element sees the first of its windows that contains the end of its own.
pub struct SideInput<V> {
    pub(super) source: SideSource,
    load: fn(Location) -> Result<V>,
}

impl<V> Clone for SideInput<V> {
    fn clone(&self) -> Self {
        Self { source: self.source.clone(), load: self.load }
    }
}

#[derive(Clone)]
pub(crate) struct SideSource {
    pub name: String,
    pub collection: String,
    access: &'static str,
}

impl SideSource {
    pub fn to_proto(&self, graph: &mut Graph, main_input: &str) -> Result<pb::SideInput> {
        let [ours, main] =
            [&self.collection, main_input].map(|id| graph.strategy(id).window_fn.unwrap_or_default());
        ensure!(
            WindowFn::of_side_input(&ours)? == WindowFn::Global || main.urn != window_fn::GLOBAL_WINDOWS,
            "its side input is windowed, but its main input is not"
        );
        Ok(pb::SideInput {
            access_pattern: Some(FunctionSpec::new(self.access, Vec::new())),
            view_fn: Some(FunctionSpec::new(VIEW_URN, Vec::new())),
            window_mapping_fn: Some(ours),
        })
    }
}

/// One window of a side input.
struct Location {
    key: IterableSideInput,
    coder: Arc<Coder>,
}

impl Location {
    fn values<T: Data>(self) -> Values<T> {
        Values::paged(Pages::new(StateKey::IterableSideInput(self.key), self.coder))
    }

    fn collect<T: Data, C: FromIterator<T>>(self) -> Result<C> {
        let mut values = self.values().into_iter();
        std::iter::from_fn(|| values.try_next().transpose()).collect()
    }
}

/// A side input that is too large to hold, and is asked for one key at a time.
pub struct Lookup<K, V>(Location, PhantomData<(K, V)>);

impl<K: Key, V: Data> Lookup<K, V> {
    pub fn get(&self, key: &K) -> Result<Values<V>> {
        let (IterableSideInput { transform_id, side_input_id, window }, coders) =
            (self.0.key.clone(), self.0.coder.as_pair()?);
        let key =
            MultimapSideInput { transform_id, side_input_id, window, key: coders.0.to_bytes(key)?.into() };
        Ok(Values::paged(Pages::new(StateKey::MultimapSideInput(key), Arc::new(coders.1.clone()))))
    }
}

impl<T: Data> PCollection<T> {
    fn view<V>(&self, access: &'static str, load: fn(Location) -> Result<V>) -> SideInput<V> {
        SideInput {
            source: SideSource {
                name: self.pipeline.graph().new_side_input_name(),
                collection: self.id.clone(),
                access,
            },
            load,
        }
    }

    /// As a side input that is held in memory.
    pub fn as_list(&self) -> SideInput<Vec<T>> {
        self.view(access::ITERABLE, Location::collect)
    }

    /// As a side input that is fetched page by page, each time it is read.
    pub fn as_values(&self) -> SideInput<Values<T>> {
        self.view(access::ITERABLE, |location| Ok(location.values()))
    }

    /// As a side input that has exactly one element in each window.
    pub fn as_singleton(&self) -> SideInput<T> {
        self.view(access::ITERABLE, |location| match <[T; 1]>::try_from(location.collect::<T, Vec<T>>()?) {
            Ok([only]) => Ok(only),
            Err(all) => Err(anyhow!("a singleton side input has {} elements", all.len())),
        })
    }
}

impl<K: Key, V: Data> PCollection<(K, V)> {
    /// As a side input that is held in memory, and has each key once.
    pub fn as_map(&self) -> SideInput<HashMap<K, V>> {
        self.view(access::ITERABLE, |location| {
            let entries: Vec<(K, V)> = location.collect()?;
            let (count, map) = (entries.len(), HashMap::from_iter(entries));
            ensure!(map.len() == count, "a map side input has a key more than once; `as_lookup` allows that");
            Ok(map)
        })
    }

    /// As a side input that stays with the runner.
    pub fn as_lookup(&self) -> SideInput<Lookup<K, V>> {
        self.view(access::MULTIMAP, |location| Ok(Lookup(location, PhantomData)))
    }
}

fn side_window(function: WindowFn, main: &Window) -> Result<Window> {
    let found = function.assign(main.max_timestamp).last();
    found.context("an element's window ends in a gap between the windows of its side input")
}

/// Answers a runner that asks which side window a main window needs.
pub(crate) fn window_mapper(spec: &FunctionSpec) -> Result<Factory> {
    let function = WindowFn::of_side_input(spec)?;
    Ok(Arc::new(move |wiring, step| {
        let main = wiring.stage.coder(step.main_input()?.1)?.as_pair()?.1.as_window()?;
        stateless::node(wiring, step, move |(nonce, window): (Bytes, Bytes), metadata, output| {
            let side = side_window(function, &main.read(&mut &window[..])?.owned())?;
            output.emit((nonce, Bytes::copy_from_slice(side.encoded())), metadata)
        })
    }))
}

type Views = Arc<Mutex<HashMap<Window, Arc<dyn Any + Send + Sync>>>>;

/// What a step has loaded of each side input, and the runner's token for it.
pub(crate) type Cache = Mutex<HashMap<String, (Bytes, Views)>>;

pub(crate) struct SideReader {
    key: IterableSideInput,
    coder: Arc<Coder>,
    function: WindowFn,
    views: Views,
}

impl SideReader {
    pub fn new(wiring: &Wiring, step: &Step, name: &String) -> Result<Self> {
        let side = cache_token::SideInput { transform_id: step.id.clone(), side_input_id: name.clone() };
        let views = wiring.bundle.cache_token(cache_token::Type::SideInput(side)).map(|token| {
            let mut cache = step.side_inputs.lock();
            let cached = cache.entry(name.clone()).or_default();
            if cached.0 != token {
                *cached = (token.clone(), Views::default());
            }
            cached.1.clone()
        });
        Ok(Self {
            key: IterableSideInput {
                transform_id: step.id.clone(),
                side_input_id: name.clone(),
                window: Bytes::new(),
            },
            coder: wiring
                .stage
                .coder(step.transform.inputs.get(name).context("a side input is not among its inputs")?)?
                .clone(),
            function: WindowFn::of_side_input(
                &step.pardo.side_inputs[name].window_mapping_fn.clone().unwrap_or_default(),
            )?,
            views: views.unwrap_or_default(),
        })
    }

    pub fn is_for<V>(&self, side: &SideInput<V>) -> bool {
        self.key.side_input_id == side.source.name
    }

    pub fn read<V: Send + Sync + 'static>(&self, side: &SideInput<V>, main: &Window) -> Result<Arc<V>> {
        let window = side_window(self.function, main)?;
        // Other bundles wait here, and so do not load a copy of their own.
        let mut views = self.views.lock();
        if !views.contains_key(&window) {
            let key =
                IterableSideInput { window: Bytes::copy_from_slice(window.encoded()), ..self.key.clone() };
            views.insert(window.clone(), Arc::new((side.load)(Location { key, coder: self.coder.clone() })?));
        }
        views[&window].clone().downcast().ok().context("a side input belongs to another pipeline")
    }
}
