//! Any pipeline is refused, or gives a plan whose descriptors bind and whose scheduler starts.
#![no_main]

use std::sync::Arc;

use gantry_core::plan::{DescriptorId, Plan};
use gantry_core::scheduler::{Limits, Scheduler};
use gantry_fuzz as _;
use gantry_proto::pipeline::Pipeline;
use prost::Message;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(pipeline) = Pipeline::decode(data) else { return };
    let Ok(plan) = Plan::new(&pipeline, data.len().is_multiple_of(2)) else { return };
    for descriptor in 0..plan.descriptors.len() {
        plan.bind_descriptor(DescriptorId(descriptor), plan.to_string(), "");
    }
    let limits = Limits { native_tasks: 1, bundle_bytes: 1000, stateful_elements: 10, is_durable: true };
    Scheduler::new(Arc::new(plan), limits).poll(0);
});
