//! A job's metrics, under the names that its author chose.

use std::collections::HashMap;

use gantry_core::metrics::{self, Value};
use gantry_proto::job::MetricResults;
use gantry_proto::pipeline::MonitoringInfo;
use gantry_proto::status::{Execution, Transform, UserMetric};

use super::outline::{Outline, Part};
use super::words;
use crate::options::Options;

const LONGEST_TEXT: usize = 1000;

/// In the order of the outline, without the pipeline itself.
pub fn transforms(
    outline: &Outline,
    execution: Option<&Execution>,
    report: &[MonitoringInfo],
) -> Vec<Transform> {
    let counts: HashMap<_, _> = metrics::element_counts(report).collect();
    let transform = |part: &Part| Transform {
        name: part.name.clone(),
        is_composite: !part.children.is_empty(),
        elements_out: part
            .outputs
            .iter()
            .filter_map(|id| counts.get(&**id).copied())
            .reduce(u64::saturating_add),
        ..Transform::default()
    };
    let mut all: Vec<_> = outline.parts.iter().map(transform).collect();
    let around = |step| outline.owner(step).into_iter().flat_map(|part| outline.lineage(part));
    for (step, millis) in metrics::execution_times(report) {
        around(step).for_each(|part| all[part].seconds += millis as f64 / 1000.0);
    }
    for stage in execution.into_iter().flat_map(|execution| &execution.stages) {
        stage
            .transforms
            .iter()
            .flat_map(|step| around(step))
            .for_each(|part| all[part].stages.push(stage.id));
    }
    all.iter_mut().for_each(|transform| transform.stages.dedup());
    all.split_off(1)
}

pub fn user_metrics(results: &MetricResults, options: &Options) -> Vec<UserMetric> {
    let counter = |(names, value)| if let Value::Counter(sum) = value { Some((names, sum)) } else { None };
    let committed: HashMap<_, _> =
        results.committed.iter().filter_map(metrics::user_metric).filter_map(counter).collect();
    let describe = |(names, value): ([&str; 3], Value)| {
        let [transform, namespace, name] = names.map(String::from);
        let of_kind =
            |kind: &str| UserMetric { transform, namespace, name, kind: kind.into(), ..Default::default() };
        match value {
            Value::Counter(sum) => {
                let committed = Some(committed.get(&names).copied().unwrap_or(0.0));
                UserMetric { value: Some(sum), committed, text: sum.to_string(), ..of_kind("counter") }
            }
            Value::Gauge(last) => {
                UserMetric { value: Some(last), text: last.to_string(), ..of_kind("gauge") }
            }
            Value::Distribution { count: 0, .. } => {
                UserMetric { text: "no values".into(), ..of_kind("distribution") }
            }
            Value::Distribution { count, sum, min, max } => UserMetric {
                value: Some(sum),
                count: Some(count),
                min: Some(min),
                max: Some(max),
                text: format!("mean {:.2}, from {min} to {max}, count {count}", sum / count as f64),
                ..of_kind("distribution")
            },
            Value::Other(text) => {
                UserMetric { text: words::clip(&options.redact(text), LONGEST_TEXT), ..of_kind("other") }
            }
        }
    };
    let mut all: Vec<_> = results.attempted.iter().filter_map(metrics::user_metric).map(describe).collect();
    all.sort_by(|a, b| (&a.transform, &a.namespace, &a.name).cmp(&(&b.transform, &b.namespace, &b.name)));
    all
}
