//! The typed builder of pipelines.

mod catalog;
mod collection;
pub(crate) mod graph;

use std::cell::{RefCell, RefMut};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use bytes::Bytes;
use gantry_proto::pipeline::FunctionSpec;
use gantry_proto::urn::transform as urn;

pub(crate) use catalog::{Catalog, Code, Origin, Recipe};
pub use collection::PCollection;

use crate::coder::Coder;
use crate::{Data, JobResult, RunOptions};
use graph::Graph;

/// A graph of transforms. Clones refer to the same graph.
///
/// A mistake in building it, such as a window of no length, is reported when it is run.
#[derive(Clone)]
pub struct Pipeline(Rc<RefCell<Graph>>);

impl Default for Pipeline {
    fn default() -> Self {
        Self::new()
    }
}

impl Pipeline {
    /// A pipeline whose workers are threads of this process. For other workers, see [`Program`](crate::Program).
    pub fn new() -> Self {
        Self::of(Graph::new(Recipe::here(Origin::ThisProcess), "rust"))
    }

    pub(crate) fn of(graph: Graph) -> Self {
        Self(Rc::new(RefCell::new(graph)))
    }

    pub(crate) fn graph(&self) -> RefMut<'_, Graph> {
        self.0.borrow_mut()
    }

    /// Makes a path absolute as the submitting process would, even while a worker builds the pipeline.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.graph().recipe.folder.join(path)
    }

    /// One empty element.
    pub fn impulse(&self) -> PCollection<Bytes> {
        let mut graph = self.graph();
        let output = graph.add_root_collection(&Coder::Bytes);
        let spec = FunctionSpec::new(urn::IMPULSE, Vec::new());
        let producer = graph.add_transform("Impulse", spec, [], [(graph::MAIN.into(), output.clone())]);
        PCollection::new(self, output, producer)
    }

    /// A collection of the given values.
    pub fn create<T: Data>(&self, values: impl IntoIterator<Item = T>) -> PCollection<T> {
        let values: Vec<T> = values.into_iter().collect();
        self.composite("Create", None, || self.impulse().flat_map(move |_| values.clone()).reshuffle())
    }

    /// Groups the transforms that `build` adds, and puts `name` before each of their names.
    pub fn scope<R>(&self, name: &str, build: impl FnOnce() -> R) -> R {
        self.graph().open_composite(name, None);
        let built = build();
        self.graph().close_composite();
        built
    }

    /// A scope with one output. A runner that knows `spec` may replace what is in it.
    pub(crate) fn composite<T: Data>(
        &self,
        name: &str,
        spec: Option<FunctionSpec>,
        build: impl FnOnce() -> PCollection<T>,
    ) -> PCollection<T> {
        let producer = self.graph().open_composite(name, spec);
        let output = build();
        self.graph().close_composite();
        PCollection::new(self, output.id, producer)
    }

    /// Runs the pipeline to its end on a private Gantry server.
    pub fn run(&self) -> Result<JobResult> {
        self.run_with(&RunOptions::default())
    }

    /// Runs the pipeline to its end. If the job fails, the error has the runner's reason.
    pub fn run_with(&self, options: &RunOptions) -> Result<JobResult> {
        crate::submit::run(&self.graph(), options, false)
    }
}
