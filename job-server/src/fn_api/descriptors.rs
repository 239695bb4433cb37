//! The descriptors that a worker may fetch.

use gantry_core::plan::{DescriptorId, Node, SOURCE_PORT, Sdk, Stage};
use gantry_proto::fn_api::ProcessBundleDescriptor;
use gantry_proto::pipeline::{FunctionSpec, PTransform};
use gantry_proto::urn;

use super::{Assignment, Worker};

impl Worker {
    pub(super) fn descriptor_id(&self, descriptor: DescriptorId) -> String {
        format!("{}{}", self.descriptor_secret, descriptor.0)
    }

    pub(super) fn descriptor(&self, id: &str) -> Option<ProcessBundleDescriptor> {
        let Assignment { job, plan, environment, .. } = &*self.assignment;
        let index: usize = id.strip_prefix(&self.descriptor_secret)?.parse().ok()?;
        let Some(planned) = plan.descriptors.get(index) else {
            let improvised = self.improvised.lock().get(index - plan.descriptors.len())?.1.clone();
            return Some(ProcessBundleDescriptor { id: id.into(), ..improvised });
        };
        (planned.environment == *environment).then_some(())?;
        let mut descriptor = plan.bind_descriptor(DescriptorId(index), id.into(), &self.url);
        // A splittable DoFn must read straight from the port.
        let is_plain = |stage: &Stage| stage.descriptor.0 == index && stage.splittable.is_none();
        if job.options.samples_elements()
            && Sdk::of(Some(self.environment())) == Sdk::Python
            && plan.nodes.iter().filter_map(Node::as_stage).any(is_plain)
        {
            pass_input_through(&mut descriptor, &planned.input)?;
        }
        Some(descriptor)
    }

    /// Adds a descriptor with one sink, unless it has one of that name.
    pub fn improvise(&self, name: &str, build: impl FnOnce() -> ProcessBundleDescriptor) -> DescriptorId {
        let mut improvised = self.improvised.lock();
        let index = improvised.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            improvised.push((name.into(), build()));
            improvised.len() - 1
        });
        DescriptorId(self.assignment.plan.descriptors.len() + index)
    }
}

/// Python does not sample what a port reads, so it would miss an element on which the first transform fails.
fn pass_input_through(descriptor: &mut ProcessBundleDescriptor, input: &str) -> Option<()> {
    let (id, source) = (format!("gantry:before:{input}"), descriptor.transforms.get_mut(SOURCE_PORT)?);
    let outputs = source.outputs.clone();
    source.outputs.values_mut().for_each(|output| output.clone_from(&id));
    let spec = Some(FunctionSpec::new(urn::transform::FLATTEN, ""));
    let identity = PTransform {
        unique_name: id.clone(),
        spec,
        inputs: source.outputs.clone(),
        outputs,
        ..Default::default()
    };
    descriptor.transforms.insert(id.clone(), identity);
    descriptor.pcollections.insert(id, descriptor.pcollections.get(input)?.clone());
    Some(())
}
