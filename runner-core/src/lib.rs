//! Gantry's engine, without sockets or clocks.
//!
//! Data flows one way. [`plan`] turns a pipeline into a graph of nodes. The [`scheduler`] hands out
//! [`task`]s for those nodes and takes their commits. Whoever runs a task uses [`bundle`] or
//! [`shuffle`] to read and write its data, which lives in a [`store`] and stays encoded throughout.

pub mod agenda;
pub mod bundle;
pub mod coder;
pub mod cold;
mod error;
pub mod metrics;
pub mod plan;
pub mod preview;
pub mod scheduler;
pub mod shuffle;
pub mod state;
pub mod store;
pub mod task;
pub mod windowing;

pub use error::{Error, Result};
pub use gantry_coder::time;
