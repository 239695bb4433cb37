//! `/metrics`. Every scrape is built afresh from the jobs' status, so a job's series end with it.

use std::collections::BTreeMap;
use std::fmt;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use gantry_proto::status::{self as pb, Stage, UserMetric};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tonic::Status;

use super::api::Refusal;
use crate::engine::offload;
use crate::jobs::{Job, Monitor};
use crate::status::{self, words};

pub const PATH: &str = "/metrics";

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MOST_ENDED_JOBS: usize = 50;
const MOST_JOBS_IN_DETAIL: usize = 50;
/// Of stages, and of user metrics.
const MOST_IN_A_JOB: usize = 200;
const LONGEST_LABEL: usize = 200;

type Labels = Vec<(&'static str, String)>;

/// By name and help. A name that ends in `_total` is a counter's.
#[derive(Debug, Default)]
struct Scrape(BTreeMap<(&'static str, &'static str), BTreeMap<Labels, f64>>);

pub async fn scrape(State(monitor): State<Monitor>) -> Result<impl IntoResponse, Refusal> {
    let server = monitor.server()?;
    let body = offload(true, move || {
        let (mut registry, mut body) = (Registry::with_prefix("gantry"), String::new());
        registry.register_collector(Box::new(Scrape::of(&server, &monitor.registry.recent(MOST_ENDED_JOBS))));
        text::encode(&mut body, &registry).map(|()| body)
    });
    Ok(([(CONTENT_TYPE, FORMAT)], body.await.map_err(|error| Status::internal(error.to_string()))?))
}

fn with(labels: &Labels, more: &[(&'static str, &str)]) -> Labels {
    let more = more.iter().map(|(name, value)| (*name, words::clip(value, LONGEST_LABEL)));
    labels.iter().cloned().chain(more).collect()
}

impl Scrape {
    fn add<const N: usize>(&mut self, labels: &Labels, rows: [(&'static str, &'static str, Option<f64>); N]) {
        for (name, help, value) in rows {
            self.0.entry((name, help)).or_default().extend(value.map(|value| (labels.clone(), value)));
        }
    }

    fn of(server: &pb::Server, jobs: &[std::sync::Arc<Job>]) -> Self {
        let (mut scrape, mut running, mut omitted) = (Self::default(), 0, 0);
        for job in jobs {
            let summary = status::summary(job);
            // Prometheus keeps the label `job` for itself.
            let labels = with(&Labels::new(), &[("job_id", &summary.id), ("job_name", &summary.name)]);
            let ended = summary.ended.map(|time| time as f64 / 1000.0);
            scrape.add(
                &with(&labels, &[("state", &summary.state)]),
                [
                    ("job_state", "1 for a job's state", Some(1.0)),
                    ("job_end_time_seconds", "When a job ended", ended),
                ],
            );
            if ended.is_none() {
                running += 1;
                scrape.add(&labels, [("job_progress_ratio", "How far a batch job is", summary.progress)]);
                omitted += scrape.add_details(
                    job,
                    &labels,
                    if running <= MOST_JOBS_IN_DETAIL { MOST_IN_A_JOB } else { 0 },
                );
            }
        }
        scrape.add(
            &Labels::new(),
            [
                ("jobs_running", "Jobs that have not ended", Some(running as f64)),
                ("workers", "Connected SDK workers", Some(server.workers as f64)),
                ("memory_used_bytes", "Data and state in memory", Some(server.memory_used_bytes as f64)),
                ("disk_free_bytes", "Room for the data folder", Some(server.disk_free_bytes as f64)),
                (
                    "disk_size_bytes",
                    "Size of the data folder's file system",
                    Some(server.disk_size_bytes as f64),
                ),
                ("omitted_from_scrape", "Stages and user metrics beyond the limits", Some(omitted as f64)),
            ],
        );
        scrape
    }

    /// Returns how many stages and user metrics were left out.
    fn add_details(&mut self, job: &Job, labels: &Labels, most: usize) -> usize {
        let metrics = status::user_metrics(job);
        metrics.iter().take(most).for_each(|metric| self.add_user_metric(metric, labels));
        let mut omitted = metrics.len().saturating_sub(most);
        if let Some(execution) = &*job.execution.lock() {
            let unfinished = || execution.stages.iter().filter(|stage| !stage.is_done);
            unfinished().take(most).for_each(|stage| self.add_stage(stage, labels));
            omitted += unfinished().count().saturating_sub(most);

            // Alerts rest on these, so every job has them.
            let retries = execution.stages.iter().map(|stage| stage.retries).sum::<u64>();
            let workers = Some(execution.workers.len() as f64);
            self.add(
                labels,
                [
                    ("job_retries_total", "Failed attempts at bundles", Some(retries as f64)),
                    ("job_workers", "A job's workers", workers),
                ],
            );
            let stalled = unfinished().filter_map(|stage| Some((stage, status::stalled_hold(stage)?)));
            for (stage, hold) in stalled.take(MOST_IN_A_JOB) {
                let labels = with(labels, &[("transform", &stage.name), ("cause", &hold.cause)]);
                let help = "For how long a stage has itself kept its watermark still";
                self.add(&labels, [("watermark_stalled_seconds", help, Some(hold.seconds))]);
            }
        }
        omitted
    }

    fn add_stage(&mut self, stage: &Stage, job: &Labels) {
        self.add(
            &with(job, &[("stage", &stage.id.to_string()), ("transform", &stage.name)]),
            [
                ("stage_elements", "Elements that a stage has processed", Some(stage.elements as f64)),
                ("stage_bundles_total", "Committed bundles", Some(stage.bundles as f64)),
                ("stage_busy_seconds", "Time in committed and running bundles", Some(stage.busy_seconds)),
                ("stage_backlog_elements", "Elements that wait", Some(stage.backlog_elements as f64)),
                ("stage_backlog_bytes", "Size of the elements that wait", Some(stage.backlog_bytes as f64)),
                (
                    "stage_watermark_lag_seconds",
                    "How far the watermark is behind the clock",
                    stage.lag_seconds,
                ),
            ],
        );
    }

    fn add_user_metric(&mut self, metric: &UserMetric, job: &Labels) {
        let UserMetric { transform, namespace, name, .. } = metric;
        let value_if = |kind| metric.value.filter(|_| metric.kind == kind);
        self.add(
            &with(job, &[("transform", transform), ("namespace", namespace), ("name", name)]),
            [
                // Beam's counters may go down, so to Prometheus they are gauges.
                ("user_counter", "A counter's committed value", metric.committed),
                ("user_gauge", "A gauge's last value", value_if("gauge")),
                ("user_distribution_sum", "Sum of a distribution", value_if("distribution")),
                ("user_distribution_count", "Size of a distribution", metric.count.map(|count| count as f64)),
                ("user_distribution_min", "Least of a distribution", metric.min),
                ("user_distribution_max", "Greatest of a distribution", metric.max),
            ],
        );
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for ((name, help), series) in self.0.iter().filter(|(_, series)| !series.is_empty()) {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, value) in series {
                let one = family.encode_family(labels)?;
                if counter.is_some() {
                    ConstCounter::new(*value).encode(one)
                } else {
                    ConstGauge::new(*value).encode(one)
                }?;
            }
        }
        Ok(())
    }
}
