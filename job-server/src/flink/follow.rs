//! Follows a job on the cluster until it ends, and passes on a cancel.

use std::time::Duration;

use anyhow::{Result, bail};
use gantry_proto::status::{Execution, Flink};
use gantry_proto::stored::Handover;
use reqwest::Method;
use tokio::time::Instant;

use super::rest::{Cluster, Details, Vertex};
use super::stream_end::StreamEnd;
use super::{failures, features, metrics};
use crate::jobs::{Ending, Importance, Job, State};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// For how long a job may be missing: it may be on its way, or a new JobManager may be recovering it.
const LONGEST_ABSENCE: Duration = Duration::from_secs(20);
/// A cancel has to return, even if the cluster is gone for good.
const LONGEST_SILENCE_AFTER_CANCEL: Duration = Duration::from_secs(15);
const RESTARTING: &str = "Flink is restarting the job after a failure. The log has its cause.";

/// Waits out a cluster that does not answer, for however long that lasts.
struct Contact<'a> {
    job: &'a Job,
    cluster: &'a Cluster,
    missing_since: Option<Instant>,
    cancelled_at: Option<Instant>,
}

impl Contact<'_> {
    /// Returns Flink's id for the job, once the cluster answers and has it.
    async fn find(&mut self) -> Result<String> {
        let master = &self.cluster.master;
        loop {
            match self.cluster.find(&self.job.id).await {
                Ok(Some(id)) => {
                    (self.missing_since, self.cancelled_at) = (None, None);
                    return Ok(id);
                }
                Ok(None)
                    if self.missing_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_ABSENCE =>
                {
                    bail!(
                        "Flink at {master} does not know the job. It never arrived, or the cluster has lost or \
                         forgotten it, so whether it ran is unknown. Gantry has not submitted it again."
                    )
                }
                Ok(None) => {}
                Err(error) => {
                    self.missing_since = None;
                    if self.job.cancel_requested.is_cancelled()
                        && self.cancelled_at.get_or_insert_with(Instant::now).elapsed()
                            > LONGEST_SILENCE_AFTER_CANCEL
                    {
                        bail!("The job was not cancelled, and may still run: {error:#}");
                    }
                    report_silence(self.job, &error);
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// Returns the problem that the job's status showed before.
fn show_problem(job: &Job, problem: Option<&str>) -> Option<String> {
    let mut execution = job.execution.lock();
    std::mem::replace(
        &mut execution.get_or_insert_default().flink.get_or_insert_default().problem,
        problem.map(Into::into),
    )
}

fn report_silence(job: &Job, error: &anyhow::Error) {
    let text = format!("The job's state is unknown: {error:#}");
    if show_problem(job, Some(&text)).is_none_or(|earlier| earlier == RESTARTING) {
        job.log(Importance::JobMessageWarning, text);
    }
}

pub async fn until_end(job: &Job, handover: Handover) -> Result<Ending> {
    let cluster = &Cluster::at(&handover.master)?;
    let is_streaming = features::is_streaming(&job.pipeline, &job.options);
    let mut contact = Contact { job, cluster, missing_since: None, cancelled_at: None };
    let id = &contact.find().await?;
    let url = format!("{}/#/job/running/{id}/overview", handover.url);
    job.log(Importance::JobMessageBasic, format!("The job is on Flink: {url}"));
    let flink = Some(Flink { url, problem: None });
    *job.execution.lock() = Some(Execution { is_streaming, flink, ..Execution::default() });
    let end = handover.checkpoint_folder.as_deref().map(|folder| StreamEnd::new(cluster, id, folder));
    let mut follower =
        Follower { job, cluster, id, is_streaming, end, logged_until: 0, finished_tasks: 0, cause: None };
    loop {
        match follower.look().await {
            Ok(Some(ending)) => return Ok(ending),
            Ok(None) => {}
            Err(error) => {
                report_silence(job, &error);
                contact.find().await?;
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

struct Follower<'a> {
    job: &'a Job,
    cluster: &'a Cluster,
    id: &'a str,
    is_streaming: bool,
    /// Present if the job takes checkpoints.
    end: Option<StreamEnd<'a>>,
    /// The time of the last failure that the job's log has.
    logged_until: i64,
    finished_tasks: usize,
    /// Why Gantry is stopping the job.
    cause: Option<String>,
}

fn count(vertices: &[Vertex], states: &[&str]) -> usize {
    let tasks = vertices.iter().flat_map(|vertex| &vertex.tasks);
    tasks.filter(|(state, _)| states.contains(&state.as_str())).map(|(_, count)| count).sum()
}

impl Follower<'_> {
    fn is_stopping(&self) -> bool {
        self.cause.is_some() || self.job.cancel_requested.is_cancelled()
    }

    async fn look(&mut self) -> Result<Option<Ending>> {
        let Self { job, cluster, id, .. } = *self;
        if self.is_stopping() {
            let cancel = cluster.request(Method::PATCH, &format!("jobs/{id}?mode=cancel"));
            // It is refused if the job has just ended, which its state then shows.
            let _ = cluster.send::<serde_json::Value>(cancel, "").await;
        }
        // Flink answers these from one cache, so what follows is no older than this state.
        let Details { state, vertices } = cluster.get(&format!("jobs/{id}"), "").await?;
        let has_ended = ["FINISHED", "FAILED", "CANCELED"].contains(&&*state);
        if state != "INITIALIZING" {
            job.move_to(State::Running);
        }
        let history = failures::history(cluster, id).await?;
        for failure in history.iter().rev().filter(|one| !has_ended && one.timestamp > self.logged_until) {
            job.log(Importance::JobMessageWarning, format!("A task failed on Flink: {}", failure.explain()));
        }
        self.logged_until = history.first().map_or(0, |last| last.timestamp);

        let finished = count(&vertices, &["FINISHED"]);
        if std::mem::replace(&mut self.finished_tasks, finished) != finished || has_ended {
            match metrics::read(cluster, id, &job.pipeline).await {
                Ok(metrics) => *job.metrics.lock() = metrics,
                Err(error) => {
                    job.log(Importance::JobMessageWarning, format!("Metrics are missing: {error:#}"))
                }
            }
        }
        if let Some(execution) = &mut *job.execution.lock() {
            let all: i32 = vertices.iter().map(|vertex| vertex.parallelism.max(1)).sum();
            execution.progress = (!self.is_streaming).then(|| finished as f64 / f64::from(all.max(1)));
        }
        let last_failure = history.first().map(failures::Failure::explain);
        if has_ended {
            return Ok(Some(self.ending(&state, last_failure).await));
        }
        let is_stalled = state == "RESTARTING" || count(&vertices, &["RUNNING"]) == 0;
        show_problem(job, (is_stalled && last_failure.is_some()).then_some(RESTARTING));

        if self.cause.is_none() && failures::hopeless(&history, self.is_streaming, 0).is_some() {
            let saved = if self.end.is_some() { cluster.checkpoint(id).await? } else { None };
            let since = saved.map_or(0, |checkpoint| checkpoint.latest_ack_timestamp);
            self.cause =
                failures::hopeless(&history, self.is_streaming, since).map(failures::Failure::explain);
        }
        let is_stopping = self.is_stopping();
        if let Some(end) = self.end.as_mut().filter(|_| state == "RUNNING" && !is_stopping) {
            end.stop_if_reached(&vertices).await?;
        }
        Ok(None)
    }

    async fn ending(&mut self, state: &str, last_failure: Option<String>) -> Ending {
        if let Some(flink) = self.job.execution.lock().as_mut().and_then(|execution| execution.flink.as_mut())
        {
            *flink = Flink { url: flink.url.replace("/#/job/running/", "/#/job/completed/"), problem: None };
        }
        if state == "FINISHED" {
            if let Some(end) = &self.end
                && let Err(error) = end.remove_savepoint().await
            {
                self.job.log(Importance::JobMessageWarning, format!("The last savepoint remains: {error:#}"));
            }
            return Ending::Reached(State::Done);
        }
        if let Ok(Some(checkpoint)) = self.cluster.checkpoint(self.id).await {
            let path = checkpoint.external_path;
            let text = format!(
                "Flink keeps the job's last checkpoint. Start from it with --savepoint_path={path}, or delete it."
            );
            self.job.log(Importance::JobMessageWarning, text);
        }
        let cause = match (self.cause.take(), state) {
            (Some(cause), _) => cause,
            (None, "CANCELED") => return Ending::Reached(State::Cancelled),
            (None, _) => last_failure.unwrap_or_else(|| "Flink gives no reason.".into()),
        };
        Ending::Failed { cause: format!("The job failed on Flink: {cause}"), keeps_checkpoint: false }
    }
}
