//! Apache Beam pipelines and transforms in Rust, for Gantry or any other portable runner.
//!
//! ```
//! let pipeline = gantry_sdk::Pipeline::new();
//! let counts = pipeline
//!     .create(["to be or", "not to be"].map(String::from))
//!     .flat_map(|line| line.split(' ').map(String::from).collect::<Vec<_>>())
//!     .count_per_element()
//!     .filter(|(_, count)| *count > 1);
//! counts.assert_unordered_eq([("to".into(), 2), ("be".into(), 2)]);
//! pipeline.run()?;
//! # anyhow::Ok(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Build a pipeline | [`Pipeline`], [`PCollection`], [`Data`], [`Windows`], [`TextSink`] |
//! | Write a transform | [`DoFn`], [`CombineFn`], [`StatefulDoFn`], [`SplittableDoFn`] |
//! | Run it in processes or containers | [`Program`], [`RunOptions`] |
//! | Offer it to other SDKs, or call theirs | [`SchemaTransform`], [`External`] |
//!
//! The examples run on a private server, so they need `gantry` on the `PATH`.

mod artifacts;
mod coder;
mod expansion;
mod metrics;
mod pipeline;
mod program;
mod rpc;
mod submit;
mod text;
mod transforms;
mod worker;

pub use anyhow::Result;
pub use bytes::Bytes;
pub use coder::{Data, Key, Values, ValuesIter};
pub use expansion::external::{External, ExternalOutputs};
pub use expansion::transform::{Call, SchemaTransform};
pub use gantry_coder::time::{MAX_TIMESTAMP, MIN_TIMESTAMP, Millis};
pub use gantry_coder::{Pane, Timing, Window};
pub use metrics::{Counter, Distribution, Gauge, JobResult, Summary};
pub use pipeline::{PCollection, Pipeline};
pub use program::Program;
pub use submit::options::{EnvironmentType, RunOptions, Workers};
pub use text::TextSink;
pub use transforms::combine::{CombineFn, Sum};
pub use transforms::context::{BundleEnd, Context, Metadata};
pub use transforms::dofn::DoFn;
pub use transforms::offsets::OffsetTracker;
pub use transforms::par_do::Outputs;
pub use transforms::side_input::{Lookup, SideInput};
pub use transforms::splittable::{Claims, Progress, Restriction, Resume, SplittableDoFn, Tracker};
pub use transforms::state::{BagState, MapState, State, ValueState};
pub use transforms::stateful::{KeyedContext, StatefulDoFn, Timer};
pub use transforms::trigger::Trigger;
pub use transforms::uses::{Tag, Uses};
pub use transforms::window::{Windows, now};
#[doc(hidden)]
pub use worker::launch::boot;
