//! Fetches the elements that workers sample, for a job that has switched Beam's sampling on.

use std::collections::HashMap;
use std::sync::Arc;

use gantry_core::plan::{DescriptorId, Plan};
use gantry_core::preview::{self, Format};
use gantry_proto::fn_api::instruction_request::Request;
use gantry_proto::fn_api::instruction_response::Response;
use gantry_proto::fn_api::{SampleDataRequest, SampledElement};
use gantry_proto::status::Sample;

use super::to_string;
use crate::fn_api::Worker;
use crate::jobs::Job;
use crate::status::words;

const KEPT_FOR_EACH_TRANSFORM: usize = 5;
const LONGEST_ELEMENT: usize = 2000;

#[derive(Default)]
struct Collection {
    /// Absent for one that the planner made up.
    producer: Option<String>,
    /// Its coder may differ from one stage to the next.
    coders: Vec<(DescriptorId, String, Format)>,
}

impl Collection {
    async fn show(&self, element: &[u8], worker: &Arc<Worker>) -> String {
        if let Some(text) = self.coders.iter().find_map(|(_, _, format)| format.show(element)) {
            return text;
        }
        for (stage, coder, _) in &self.coders {
            if let Some(text) = to_string::ask(worker, *stage, coder, element).await {
                return text;
            }
        }
        preview::raw(element)
    }
}

pub struct Sampler(HashMap<String, Collection>);

impl Sampler {
    pub fn if_wanted(job: &Job, plan: &Plan) -> Option<Arc<Self>> {
        job.options.samples_elements().then_some(())?;
        let mut collections = HashMap::<String, Collection>::new();
        for index in 0..plan.descriptors.len() {
            let descriptor = plan.bind_descriptor(DescriptorId(index), String::new(), "");
            for (id, collection) in descriptor.pcollections {
                let format = Format::of_coder(&collection.coder_id, &descriptor.coders);
                collections.entry(id).or_default().coders.push((
                    DescriptorId(index),
                    collection.coder_id,
                    format,
                ));
            }
        }
        for part in job.outline().parts.iter().filter(|part| part.children.is_empty()) {
            for output in &part.outputs {
                collections.entry(output.clone()).or_default().producer = Some(part.name.clone());
            }
        }
        Some(Arc::new(Self(collections)))
    }

    pub fn fetch_from_all<'a>(self: &Arc<Self>, workers: impl Iterator<Item = &'a Arc<Worker>>) {
        for worker in workers.filter(|worker| worker.sampling.try_lock().is_ok()) {
            let (sampler, worker) = (self.clone(), worker.clone());
            tokio::spawn(async move { sampler.fetch(&worker).await });
        }
    }

    pub async fn fetch(&self, worker: &Arc<Worker>) {
        // An answer that is on its way may have the element that a failed job is about to show.
        let _turn = worker.sampling.lock().await;
        // An SDK that cannot sample answers with an error.
        let Ok(Response::SampleData(answer)) =
            worker.call(Request::SampleData(SampleDataRequest::default())).await
        else {
            return;
        };
        let (job, plan) = (&worker.assignment.job, &worker.assignment.plan);
        let mut fresh = Vec::new();
        for (id, list) in answer.element_samples {
            let Some(collection) = self.0.get(&id) else { continue };
            for SampledElement { element, exception, .. } in list.elements {
                let transform = match &exception {
                    Some(exception) => plan.transform_names.get(&exception.transform_id),
                    None => collection.producer.as_ref(),
                };
                let Some(transform) = transform.cloned() else { continue };
                let shown = job.options.redact(collection.show(&element, worker).await);
                let element = words::clip(&shown, LONGEST_ELEMENT);
                fresh.push(Sample { transform, has_failed: exception.is_some(), element });
            }
        }
        if let Some(execution) = &mut *job.execution.lock() {
            fresh.into_iter().for_each(|sample| keep(&mut execution.samples, sample));
        }
    }
}

fn keep(samples: &mut Vec<Sample>, new: Sample) {
    if samples.contains(&new) {
        return;
    }
    let is_alike = |old: &Sample| old.transform == new.transform && old.has_failed == new.has_failed;
    if samples.iter().filter(|old| is_alike(old)).count() >= KEPT_FOR_EACH_TRANSFORM {
        samples.iter().position(is_alike).map(|oldest| samples.remove(oldest));
    }
    samples.push(new);
}
