//! A job's metrics. Committed values count each element once; attempted values also count bundles
//! that failed or are still running, as far as they reported progress.

mod combine;
mod reading;
mod trie;

use std::collections::{BTreeMap, HashMap};

use gantry_proto::job::MetricResults;
use gantry_proto::pipeline::MonitoringInfo;
use gantry_proto::urn;

pub use reading::{Value, element_counts, execution_times, position, user_metric};

use crate::coder::wire;
use crate::plan::{DescriptorId, Plan};
use crate::task::TaskId;

pub const TRANSFORM_LABEL: &str = "PTRANSFORM";
const COLLECTION_LABEL: &str = "PCOLLECTION";

type Name = (String, String, BTreeMap<String, String>);

#[derive(Clone, Default)]
struct Totals(BTreeMap<Name, Vec<u8>>);

impl Totals {
    fn add(&mut self, report: impl IntoIterator<Item = MonitoringInfo>) {
        for info in report {
            let kind = info.r#type.clone();
            let total = self.0.entry((info.urn, info.r#type, info.labels));
            // A damaged report costs one update of one metric, which is no reason to fail a job.
            let combine = |total: &mut Vec<u8>| {
                let _ = combine::combine(&kind, total, &info.payload).map(|sum| *total = sum);
            };
            total.and_modify(combine).or_insert_with(|| info.payload.to_vec());
        }
    }

    fn into_infos(self) -> impl Iterator<Item = MonitoringInfo> {
        self.0.into_iter().map(|((urn, r#type, labels), payload)| MonitoringInfo {
            urn,
            r#type,
            labels,
            payload: payload.into(),
            start_time: None,
        })
    }
}

#[derive(Default)]
pub struct Metrics {
    committed: Totals,
    failed: Totals,
    running: HashMap<TaskId, Vec<MonitoringInfo>>,
}

impl Metrics {
    pub fn from_committed(committed: Vec<MonitoringInfo>) -> Self {
        let mut metrics = Self::default();
        metrics.committed.add(committed);
        metrics
    }

    pub fn committed(&self) -> Vec<MonitoringInfo> {
        self.committed.clone().into_infos().collect()
    }

    /// Reports are cumulative within a bundle, so each replaces the last.
    pub fn progress(&mut self, task: TaskId, report: Vec<MonitoringInfo>) {
        self.running.insert(task, report);
    }

    pub fn commit(&mut self, task: TaskId, report: Vec<MonitoringInfo>) {
        self.running.remove(&task);
        self.committed.add(report);
    }

    pub fn count_dropped(&mut self, transform: &str, count: u64) {
        self.committed.add((count > 0).then(|| dropped_late(transform, count)));
    }

    pub fn fail(&mut self, task: TaskId) {
        self.failed.add(self.running.remove(&task).unwrap_or_default());
    }

    pub fn results(&self) -> MetricResults {
        let mut attempted = self.failed.clone();
        attempted.add(self.committed.clone().into_infos().chain(self.running.values().flatten().cloned()));
        MetricResults { attempted: attempted.into_infos().collect(), committed: self.committed() }
    }
}

/// Labels a bundle's report with the names that users gave their transforms, and leaves out what
/// describes only the bundle or was counted by the stage before.
pub fn from_worker(
    mut report: Vec<MonitoringInfo>,
    plan: &Plan,
    descriptor: DescriptorId,
) -> Vec<MonitoringInfo> {
    report.retain_mut(|info| {
        if let Some(transform) = info.labels.get_mut(TRANSFORM_LABEL) {
            let Some(name) = plan.transform_names.get(transform) else {
                return !transform.starts_with("gantry:");
            };
            name.clone_into(transform);
        }
        info.r#type != urn::metric_type::PROGRESS
            && info.labels.get(COLLECTION_LABEL) != Some(&plan[descriptor].input)
    });
    report
}

/// Shows up among user counters, as `gantry` / `dropped_late_elements`.
fn dropped_late(transform: &str, count: u64) -> MonitoringInfo {
    let mut payload = Vec::new();
    wire::put_varint(&mut payload, count as i64);
    let labels = [(TRANSFORM_LABEL, transform), ("NAMESPACE", "gantry"), ("NAME", "dropped_late_elements")];
    MonitoringInfo {
        urn: urn::metric::SUM_INT64.into(),
        r#type: urn::metric_type::SUM_INT64.into(),
        payload: payload.into(),
        labels: labels.map(|(label, value)| (label.into(), value.into())).into(),
        start_time: None,
    }
}
