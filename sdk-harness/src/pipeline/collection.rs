use std::marker::PhantomData;

use super::Pipeline;
use crate::Data;

/// A set of elements, each with a timestamp and a window. Its methods add transforms to its pipeline.
pub struct PCollection<T> {
    pub(crate) pipeline: Pipeline,
    pub(crate) id: String,
    producer: String,
    element: PhantomData<T>,
}

impl<T> Clone for PCollection<T> {
    fn clone(&self) -> Self {
        Self::new(&self.pipeline, self.id.clone(), self.producer.clone())
    }
}

impl<T> PCollection<T> {
    pub(crate) fn new(pipeline: &Pipeline, id: String, producer: String) -> Self {
        Self { pipeline: pipeline.clone(), id, producer, element: PhantomData }
    }

    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// Names the transform that made this collection, for errors and metrics.
    pub fn named(self, name: &str) -> Self {
        self.pipeline.graph().rename(&self.producer, name);
        self
    }

    /// Applies a function that adds several transforms, and groups them under a name.
    pub fn apply<O: Data>(&self, name: &str, build: impl FnOnce(&Self) -> PCollection<O>) -> PCollection<O> {
        self.pipeline.composite(name, None, || build(self))
    }
}
