//! One account of what a job is doing, for the dashboard, the command line and Prometheus.
//!
//! Any engine's job has a state, messages and metrics. Stages and workers come from the job's
//! `execution`, if its engine keeps one.

mod findings;
mod outline;
pub mod planned;
mod totals;
pub mod words;

use gantry_proto::status::{self as pb, Execution, JobStatus};

pub use findings::stalled_hold;
pub use outline::Outline;

use crate::engine::wall_clock;
use crate::jobs::Job;

/// A job's line in a list.
pub fn summary(job: &Job) -> pb::Job {
    let (state, ended) = (job.state().state(), job.ended());
    let execution = job.execution.lock();
    let running = execution.as_ref().filter(|_| ended.is_none());
    let gravest = running.and_then(|execution| findings::of_stages(execution).into_iter().next());
    pb::Job {
        id: job.id.clone(),
        name: job.name.clone(),
        state: state.as_str_name().into(),
        submitted: job.submitted,
        ended,
        seconds: (ended.unwrap_or_else(wall_clock) - job.submitted).max(0) as f64 / 1000.0,
        progress: running.and_then(|execution| execution.progress),
        problem: gravest.filter(|finding| finding.is_problem).map(|finding| finding.text),
    }
}

/// The summary, the error, the stages and what is wrong with them.
pub fn brief(job: &Job) -> JobStatus {
    let mut status = outlined(job);
    if let Some(Execution { stages, samples, .. }) = &mut status.execution {
        stages.iter_mut().for_each(|stage| stage.plots = None);
        samples.clear();
    }
    status
}

pub fn full(job: &Job) -> JobStatus {
    let (mut status, results) = (outlined(job), job.metric_results());
    status.transforms = totals::transforms(job.outline(), status.execution.as_ref(), &results.attempted);
    status.findings.extend(findings::of_time(&status.transforms));
    status.metrics = totals::user_metrics(&results, &job.options);
    status.options = job.options.shown();
    status
}

pub fn user_metrics(job: &Job) -> Vec<pb::UserMetric> {
    totals::user_metrics(&job.metric_results(), &job.options)
}

fn outlined(job: &Job) -> JobStatus {
    let (summary, error, execution) = (summary(job), job.error(), job.execution.lock().clone());
    let mut findings = execution.as_ref().map(findings::of_stages).unwrap_or_default();
    // The error already tells of them.
    findings.retain(|finding| error.is_none() || finding.kind != "retries");
    JobStatus { job: Some(summary), error, findings, execution, ..JobStatus::default() }
}
