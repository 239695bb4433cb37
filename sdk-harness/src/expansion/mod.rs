//! Transforms that cross languages, in both directions.

pub mod external;
pub mod service;
pub mod transform;

use anyhow::{Context, Result};

use crate::coder::Coder;
use crate::{Data, PCollection, Pipeline};

/// Takes in another SDK's collection. A worker has none, and gets a stand-in.
///
/// From the step that this adds, rows have `T`'s own schema, whatever fields they came with.
fn adopt<T: Data>(pipeline: &Pipeline, collection: Option<&String>, name: &str) -> Result<PCollection<T>> {
    let mut graph = pipeline.graph();
    let id = match collection {
        Some(id) => {
            let coder_id = &graph
                .components
                .pcollections
                .get(id)
                .with_context(|| format!("collection '{id}' is not defined"))?
                .coder_id;
            Coder::from_proto(coder_id, &graph.components.coders)?.check_fits::<T>()?;
            id.clone()
        }
        None => graph.add_root_collection(&Coder::of::<T>()),
    };
    drop(graph);
    Ok(PCollection::new(pipeline, id, String::new()).recoded(name))
}
