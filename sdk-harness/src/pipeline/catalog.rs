//! How a worker finds a transform's Rust code.
//!
//! A closure cannot be serialized, but the worker is the same program. A transform's payload says how
//! its pipeline was built and which piece of code it is. The worker builds the pipeline again, once,
//! and takes that piece, with all that it has captured.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::Bytes;
use gantry_proto::pipeline::FunctionSpec;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Pipeline;
use super::graph::Graph;
use crate::worker::wiring::Factory;

const CODE_URN: &str = "gantry:rust:code:v1";

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    /// Nothing can build it again.
    ThisProcess,
    Main {
        arguments: Bytes,
    },
    Transform {
        identifier: String,
        configuration: Bytes,
    },
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Recipe {
    pub origin: Origin,
    /// What relative paths start from.
    pub folder: PathBuf,
}

impl Recipe {
    pub fn here(origin: Origin) -> Self {
        Self { origin, folder: std::env::current_dir().unwrap_or_default() }
    }

    pub fn refer_to(&self, index: usize, code: &Code) -> Result<FunctionSpec> {
        let payload = rmp_serde::to_vec(&(self, index, code.type_name))
            .context("cannot describe the pipeline's code")?;
        Ok(FunctionSpec::new(CODE_URN, payload))
    }
}

#[derive(Clone)]
pub struct Code {
    pub type_name: &'static str,
    pub factory: Factory,
}

type Build = dyn Fn(&Pipeline, &Origin) -> Result<()> + Send + Sync;

pub struct Catalog {
    build: Option<Box<Build>>,
    built: Mutex<HashMap<Recipe, Vec<Code>>>,
}

impl Catalog {
    pub fn of(graph: &Graph) -> Self {
        Self { build: None, built: Mutex::new([(graph.recipe.clone(), graph.code.clone())].into()) }
    }

    pub fn building(build: impl Fn(&Pipeline, &Origin) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { build: Some(Box::new(build)), built: Default::default() }
    }

    pub fn find(&self, spec: Option<&FunctionSpec>) -> Result<Factory> {
        let spec =
            spec.filter(|spec| spec.urn == CODE_URN).context("its function was not made by the Rust SDK")?;
        let (recipe, index, type_name): (Recipe, usize, String) = rmp_serde::from_slice(&spec.payload)?;
        let mut built = self.built.lock();
        if !built.contains_key(&recipe) {
            let build = self.build.as_ref().context("it belongs to another pipeline than this worker's")?;
            let pipeline = Pipeline::of(Graph::for_worker(recipe.clone()));
            build(&pipeline, &recipe.origin).context("cannot build the pipeline on a worker")?;
            built.insert(recipe.clone(), std::mem::take(&mut pipeline.graph().code));
        }
        let found = built[&recipe].get(index).filter(|code| code.type_name == type_name);
        found.map(|code| code.factory.clone()).context(
            "this worker built a different pipeline. It must be the same program as the submitter, and \
             build the same pipeline from the same arguments",
        )
    }
}
