//! Tests of the engine through its public interface, with pipelines built as protos.

mod codec;
mod fake_sdk;
mod metrics;
mod pipelines;
mod planner;
mod rows;
mod shuffle;
mod simulation;
mod standard_coders;
mod state;
mod triggers;
mod update;
