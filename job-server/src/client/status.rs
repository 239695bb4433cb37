//! `gantry status` and `gantry metrics`.

use std::collections::BTreeMap;

use anyhow::Result;
use gantry_proto::status::{JobStatus, Sample, Stage, UserMetric};

use super::output::{Output, line, or_dash, table};
use super::{Exit, Target, progress};
use crate::jobs::State;
use crate::status::words::{count, duration, percent};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// First show progress until the job ends.
    #[arg(long, short)]
    watch: bool,
}

pub async fn run(Flags { target: Target { mut job, common }, watch }: Flags) -> Result<Exit> {
    let mut client = common.server.client().await?;
    if watch {
        job = client.id_of(&job).await?;
        progress::until_end(client.clone(), &job).await?;
    }
    let status = client.status(&job, false).await?;
    common.output.print(&status, describe)?;
    Ok(exit(&status))
}

fn exit(status: &JobStatus) -> Exit {
    let job = status.job.clone().unwrap_or_default();
    match State::from_str_name(&job.state) {
        Some(State::Failed | State::Cancelled) => Exit::JobUnsuccessful,
        _ if job.problem.is_some() => Exit::JobHasProblem,
        _ => Exit::Fine,
    }
}

pub fn print_ending(status: &JobStatus, output: Output) -> Result<Exit> {
    output.print(status, |status| [headline(status), status.error.clone().unwrap_or_default()].join("\n"))?;
    Ok(exit(status))
}

fn headline(status: &JobStatus) -> String {
    let job = status.job.clone().unwrap_or_default();
    let progress = job.progress.map(|share| format!(", about {} done", percent(share))).unwrap_or_default();
    format!("{} ({}) is {} after {}{progress}.", line(&job.name), job.id, job.state, duration(job.seconds))
}

fn describe(status: &JobStatus) -> String {
    let findings = status.findings.iter().map(|finding| {
        format!("{} {}\n", if finding.is_problem { "Problem:" } else { "Note:   " }, line(&finding.text))
    });
    let mut sections = vec![headline(status), status.error.clone().unwrap_or_default(), findings.collect()];
    if let Some(flink) = status.execution.as_ref().and_then(|execution| execution.flink.as_ref()) {
        sections.push(format!("It was handed to Flink. {}", flink.url));
    } else if let Some(execution) = &status.execution {
        let heads = ["STAGE", "DONE", "ELEMENTS", "RATE", "BACKLOG", "BUSY", "LAG", "HELD BY", "STARTS AT"];
        let does_work = |stage: &&Stage| stage.language.is_some() || stage.kind == "group";
        sections.push(table(heads, execution.stages.iter().filter(does_work).map(stage_row)));
        let last_samples: BTreeMap<_, _> = execution
            .samples
            .iter()
            .map(|sample| ((!sample.has_failed, &sample.transform), sample))
            .collect();
        if !last_samples.is_empty() {
            sections.push(table(["TRANSFORM", "LAST SAMPLE"], last_samples.into_values().map(sample_row)));
        }
    }
    let sections = sections.iter().map(|section| section.trim_end()).filter(|section| !section.is_empty());
    sections.collect::<Vec<_>>().join("\n\n")
}

fn sample_row(sample: &Sample) -> [String; 2] {
    let verb = if sample.has_failed { "failed on" } else { "put out" };
    [sample.transform.clone(), format!("{verb} {}", sample.element)]
}

fn stage_row(stage: &Stage) -> [String; 9] {
    [
        stage.id.to_string(),
        or_dash(stage.progress.or(stage.is_done.then_some(1.0)), percent),
        count(stage.elements as f64),
        count(stage.elements_per_second) + "/s",
        count(stage.backlog_elements as f64),
        duration(stage.busy_seconds),
        or_dash(stage.lag_seconds, duration),
        or_dash(stage.hold.as_ref(), |hold| hold.cause.replace('_', " ")),
        stage.name.clone(),
    ]
}

pub async fn metrics(Target { job, common }: Target) -> Result<Exit> {
    let metrics = common.server.client().await?.status(&job, false).await?.metrics;
    let row = |metric: &UserMetric| {
        let committed = or_dash(metric.committed, |sum| sum.to_string());
        [&metric.transform, &metric.namespace, &metric.name, &metric.kind, &committed, &metric.text]
            .map(String::clone)
    };
    let heads = ["TRANSFORM", "NAMESPACE", "NAME", "KIND", "COMMITTED", "VALUE"];
    common.output.print(&metrics, |metrics| table(heads, metrics.iter().map(row)))?;
    Ok(Exit::Fine)
}
