//! A job's metrics. Beam's runner adds those of a task to a Flink accumulator when the task ends.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use gantry_core::metrics::{Metrics, TRANSFORM_LABEL};
use gantry_proto::pipeline::{MonitoringInfo, Pipeline};
use serde::Deserialize;

use super::rest::Cluster;

const ACCUMULATOR: &str = "__metricscontainers";

#[derive(Deserialize)]
struct Accumulator {
    name: String,
    /// Beam's is a `GetJobMetricsResponse` in JSON.
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    urn: String,
    r#type: String,
    payload: String,
    labels: BTreeMap<String, String>,
}

pub async fn read(cluster: &Cluster, id: &str, pipeline: &Pipeline) -> Result<Metrics> {
    let all: Vec<Accumulator> =
        cluster.get(&format!("jobs/{id}/accumulators"), "/user-task-accumulators").await?;
    let Some(beams) = all.into_iter().find(|one| one.name == ACCUMULATOR) else {
        return Ok(Metrics::default());
    };
    let infos: Option<Vec<Info>> = serde_json::from_value(
        serde_json::from_str::<serde_json::Value>(&beams.value)?["metrics"]["attempted"].take(),
    )?;
    let convert = |Info { urn, r#type, payload, mut labels }| {
        if let Some(label) = labels.get_mut(TRANSFORM_LABEL)
            && let Some(transform) = pipeline.components.as_ref().and_then(|all| all.transforms.get(label))
        {
            label.clone_from(&transform.unique_name);
        }
        Ok(MonitoringInfo {
            urn,
            r#type,
            payload: BASE64_STANDARD.decode(payload)?.into(),
            labels,
            start_time: None,
        })
    };
    Ok(Metrics::from_committed(infos.into_iter().flatten().map(convert).collect::<Result<_>>()?))
}
