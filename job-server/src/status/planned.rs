//! A plan's stages, before anything has run.

use gantry_core::plan::{NodeId, Plan, Sdk};
use gantry_proto::pipeline::Environment;
use gantry_proto::status::{Execution, Stage};

pub fn execution(plan: &Plan) -> Execution {
    let stage = |id: NodeId| {
        let (node, fused) = (&plan[id], plan[id].as_stage());
        let environment = fused.map(|fused| &plan.environments[plan[fused.descriptor].environment.0].proto);
        Stage {
            id: id.0 as u32,
            name: node.name.clone(),
            kind: node.kind_name().into(),
            language: environment.map(|environment| language(environment).into()),
            transforms: fused.map_or_else(|| vec![node.name.clone()], |fused| fused.transforms.clone()),
            inputs: node.producers.iter().map(|producer| producer.0 as u32).collect(),
            side_inputs: node.side_inputs().iter().map(|side| side.view.0 as u32).collect(),
            is_bounded: node.is_batch,
            ..Stage::default()
        }
    };
    Execution {
        is_streaming: plan.is_streaming,
        stages: plan.ids().map(stage).collect(),
        ..Default::default()
    }
}

pub fn language(environment: &Environment) -> &'static str {
    let declares = |word| environment.capabilities.iter().any(|capability| capability.contains(word));
    match Sdk::of(Some(environment)) {
        Sdk::Python => "Python",
        Sdk::Java => "Java",
        Sdk::Go => "Go",
        Sdk::Other if declares(":sdk_base:rust") => "Rust",
        Sdk::Other if declares("typescript") => "TypeScript",
        Sdk::Other => "SDK",
    }
}
