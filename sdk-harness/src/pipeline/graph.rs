//! A pipeline's proto while it is being built, without types.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use gantry_proto::pipeline::{self as pb, FunctionSpec, is_bounded};
use gantry_proto::urn::transform as urn;
use tempfile::TempDir;

use super::{Code, Recipe};
use crate::Windows;
use crate::artifacts::Offered;
use crate::coder::Coder;
use crate::worker::wiring::Factory;

/// The local name of a main input or output.
pub const MAIN: &str = "main";

pub struct Graph {
    pub recipe: Recipe,
    /// A worker wants only the code, so it calls no expansion service.
    pub is_on_worker: bool,
    pub code: Vec<Code>,
    pub components: pb::Components,
    pub roots: Vec<String>,
    pub requirements: BTreeSet<String>,
    /// Other SDKs' artifacts, and the folders that hold them.
    pub offered: Offered,
    pub downloads: Vec<TempDir>,
    namespace: String,
    ids_made: usize,
    side_inputs_made: usize,
    /// The composites that new transforms go into, outermost first.
    open: Vec<String>,
    first_mistake: Option<String>,
}

impl Graph {
    pub fn new(recipe: Recipe, namespace: &str) -> Self {
        Self {
            recipe,
            is_on_worker: false,
            code: Vec::new(),
            components: Default::default(),
            roots: Vec::new(),
            requirements: BTreeSet::new(),
            offered: Offered::default(),
            downloads: Vec::new(),
            namespace: namespace.into(),
            ids_made: 0,
            side_inputs_made: 0,
            open: Vec::new(),
            first_mistake: None,
        }
    }

    pub fn for_worker(recipe: Recipe) -> Self {
        Self { is_on_worker: true, ..Self::new(recipe, "rust") }
    }

    pub fn new_id(&mut self, kind: &str) -> String {
        self.ids_made += 1;
        format!("{}_{kind}_{}", self.namespace, self.ids_made)
    }

    /// Unlike an id, this comes out the same on a worker.
    pub fn new_side_input_name(&mut self) -> String {
        self.side_inputs_made += 1;
        format!("side{}", self.side_inputs_made)
    }

    pub fn environment_id(&self) -> String {
        format!("{}_environment", self.namespace)
    }

    /// Keeps a mistake for [`Self::check`], so that building needs no `?` at each step.
    pub fn note<T: Default>(&mut self, label: &str, outcome: Result<T>) -> T {
        outcome.unwrap_or_else(|error| {
            let mistake = format!("in '{}': {error:#}", self.unique_name(label));
            self.first_mistake.get_or_insert(mistake);
            T::default()
        })
    }

    pub fn check(&self) -> Result<()> {
        self.first_mistake.clone().map_or(Ok(()), |mistake| Err(anyhow!(mistake)))
    }

    /// `C` is the type of the user's code.
    pub fn add_code<C>(&mut self, factory: Factory) -> FunctionSpec {
        let code = Code { type_name: std::any::type_name::<C>(), factory };
        let spec = self.recipe.refer_to(self.code.len(), &code);
        self.code.push(code);
        self.note(&short_name::<C>(), spec)
    }

    pub fn add_coder(&mut self, coder: &Coder) -> String {
        let id = coder.to_proto(&mut |proto| self.add_coder_proto(proto));
        self.note("a coder", id)
    }

    pub fn add_coder_proto(&mut self, proto: pb::Coder) -> String {
        let known = self
            .components
            .coders
            .iter()
            .find(|(id, known)| **known == proto && id.starts_with(&self.namespace));
        known.map(|(id, _)| id.clone()).unwrap_or_else(|| {
            let id = self.new_id("coder");
            self.components.coders.insert(id.clone(), proto);
            id
        })
    }

    pub fn add_strategy(&mut self, windows: &Windows) -> String {
        let (id, window_coder_id) = (self.new_id("windows"), self.add_coder(&Coder::Window(windows.coder())));
        let strategy = self.note("WindowInto", windows.to_proto());
        let strategy =
            pb::WindowingStrategy { window_coder_id, environment_id: self.environment_id(), ..strategy };
        self.components.windowing_strategies.insert(id.clone(), strategy);
        id
    }

    pub fn collection(&mut self, id: &str) -> &mut pb::PCollection {
        if !self.components.pcollections.contains_key(id) {
            self.note::<()>(id, Err(anyhow!("the collection belongs to another pipeline")));
        }
        self.components.pcollections.entry(id.into()).or_default()
    }

    pub fn strategy(&mut self, collection: &str) -> pb::WindowingStrategy {
        let id = self.collection(collection).windowing_strategy_id.clone();
        self.components.windowing_strategies.get(&id).cloned().unwrap_or_default()
    }

    pub fn is_bounded(&mut self, collection: &str) -> bool {
        self.collection(collection).is_bounded() != is_bounded::Enum::Unbounded
    }

    /// A bounded collection in the global window.
    pub fn add_root_collection(&mut self, coder: &Coder) -> String {
        let windowing_strategy_id = self.add_strategy(&Windows::global());
        let is_bounded = is_bounded::Enum::Bounded.into();
        self.insert_collection(
            coder,
            pb::PCollection { windowing_strategy_id, is_bounded, ..Default::default() },
        )
    }

    /// A collection with the windows and boundedness of `like`.
    pub fn add_collection(&mut self, coder: &Coder, like: &str) -> String {
        let like = self.collection(like).clone();
        self.insert_collection(coder, like)
    }

    fn insert_collection(&mut self, coder: &Coder, like: pb::PCollection) -> String {
        let (id, coder_id) = (self.new_id("collection"), self.add_coder(coder));
        let collection =
            pb::PCollection { unique_name: id.clone(), coder_id, display_data: Vec::new(), ..like };
        self.components.pcollections.insert(id.clone(), collection);
        id
    }

    pub fn unique_name(&self, label: &str) -> String {
        let parent = self.open.last().map(|id| format!("{}/", self.components.transforms[id].unique_name));
        self.unused_name(format!("{}{label}", parent.unwrap_or_default()))
    }

    fn unused_name(&self, name: String) -> String {
        let taken: BTreeSet<_> =
            self.components.transforms.values().map(|transform| &transform.unique_name).collect();
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        std::iter::once(name.clone()).chain(numbered).find(|name| !taken.contains(name)).unwrap_or_default()
    }

    /// Gives a transform, and so everything in it, another last part to its name.
    pub fn rename(&mut self, id: &str, label: &str) {
        let Some(old) = self.components.transforms.get(id).map(|transform| transform.unique_name.clone())
        else {
            return;
        };
        let parent = self
            .components
            .transforms
            .values()
            .find(|parent| parent.subtransforms.iter().any(|child| child == id));
        let wanted = parent.map_or(label.into(), |parent| format!("{}/{label}", parent.unique_name));
        let (new, mut unvisited) =
            (if wanted == old { wanted } else { self.unused_name(wanted) }, vec![id.to_owned()]);
        while let Some(transform) = unvisited.pop().and_then(|id| self.components.transforms.get_mut(&id)) {
            transform.unique_name = transform.unique_name.replacen(&old, &new, 1);
            unvisited.extend(transform.subtransforms.clone());
        }
    }

    pub fn add_transform(
        &mut self,
        label: &str,
        spec: FunctionSpec,
        inputs: impl IntoIterator<Item = (String, String)>,
        outputs: impl IntoIterator<Item = (String, String)>,
    ) -> String {
        let is_for_runner = [urn::IMPULSE, urn::GROUP_BY_KEY, urn::FLATTEN].contains(&spec.urn.as_str());
        self.insert_transform(pb::PTransform {
            unique_name: self.unique_name(label),
            environment_id: if is_for_runner { String::new() } else { self.environment_id() },
            spec: Some(spec),
            inputs: inputs.into_iter().collect(),
            outputs: outputs.into_iter().collect(),
            ..Default::default()
        })
    }

    pub fn insert_transform(&mut self, transform: pb::PTransform) -> String {
        let id = self.new_id("transform");
        self.components.transforms.insert(id.clone(), transform);
        let parent = self.open.last().and_then(|parent| self.components.transforms.get_mut(parent));
        parent.map_or(&mut self.roots, |parent| &mut parent.subtransforms).push(id.clone());
        id
    }

    pub fn open_composite(&mut self, label: &str, spec: Option<FunctionSpec>) -> String {
        let environment_id = spec.as_ref().map(|_| self.environment_id()).unwrap_or_default();
        let unique_name = self.unique_name(label);
        let id =
            self.insert_transform(pb::PTransform { unique_name, spec, environment_id, ..Default::default() });
        self.open.push(id.clone());
        id
    }

    /// Its inputs and outputs are the collections that have only one end within it.
    pub fn close_composite(&mut self) {
        let (Some(id), transforms) = (self.open.pop(), &mut self.components.transforms) else { return };
        let (mut read, mut written) = (BTreeSet::new(), BTreeSet::new());
        let mut unvisited: Vec<_> = transforms[&id].subtransforms.iter().collect();
        while let Some(child) = unvisited.pop().and_then(|child| transforms.get(child)) {
            read.extend(child.inputs.values().cloned());
            written.extend(child.outputs.values().cloned());
            unvisited.extend(&child.subtransforms);
        }
        transforms.entry(id).and_modify(|composite| {
            composite.inputs = numbered(read.difference(&written).cloned());
            composite.outputs = numbered(written.difference(&read).cloned());
        });
    }
}

pub fn numbered(collections: impl IntoIterator<Item = String>) -> BTreeMap<String, String> {
    collections.into_iter().enumerate().map(|(index, id)| (format!("i{index}"), id)).collect()
}

/// A type's name without its module or parameters.
pub fn short_name<T>() -> String {
    let path = std::any::type_name::<T>().split('<').next().unwrap_or_default();
    path.rsplit("::").next().unwrap_or_default().into()
}
