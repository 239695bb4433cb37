//! `gantry jobs`, `gantry cancel` and `gantry drain`.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use gantry_proto::job::{CancelJobRequest, DrainJobRequest};
use gantry_proto::status::{Job, JobsQuery};

use super::output::{or_dash, table};
use super::{Client, Common, Exit, progress, status};
use crate::status::words::{duration, percent};

#[derive(clap::Args)]
pub struct List {
    /// How many jobs that have ended to list.
    #[arg(long, default_value_t = 20, value_name = "JOBS")]
    ended: u32,

    #[command(flatten)]
    common: Common,
}

pub async fn list(List { ended, common }: List) -> Result<Exit> {
    let jobs = common.server.client().await?.monitor.list_jobs(JobsQuery { most_ended: ended }).await?;
    let row = |job: &Job| {
        let submitted = jiff::Timestamp::from_millisecond(job.submitted).unwrap_or_default();
        [
            job.id.clone(),
            job.name.clone(),
            job.state.clone(),
            submitted.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string(),
            duration(job.seconds),
            or_dash(job.progress, percent),
            job.problem.clone().unwrap_or_default(),
        ]
    };
    let heads = ["ID", "NAME", "STATE", "SUBMITTED", "TIME", "PROGRESS", "PROBLEM"];
    common.output.print(&jobs.into_inner().jobs, |jobs| table(heads, jobs.iter().map(row)))?;
    Ok(Exit::Fine)
}

#[derive(clap::Args)]
pub struct Stop {
    /// A job's id or name.
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    job: String,

    #[command(flatten)]
    common: Common,
}

impl Stop {
    async fn running_job(&self) -> Result<(Client, String)> {
        let mut client = self.common.server.client().await?;
        let job = client.status(&self.job, true).await?.job.unwrap_or_default();
        ensure!(job.ended.is_none(), "{} has already ended as {}", job.id, job.state);
        Ok((client, job.id))
    }
}

pub async fn cancel(flags: Stop) -> Result<Exit> {
    let (mut client, job_id) = flags.running_job().await?;
    client.jobs.cancel(CancelJobRequest { job_id: job_id.clone() }).await?;
    status::print_ending(&client.status(&job_id, true).await?, flags.common.output)?;
    Ok(Exit::Fine)
}

pub async fn drain(flags: Stop) -> Result<Exit> {
    let (mut client, job_id) = flags.running_job().await?;
    client.jobs.drain(DrainJobRequest { job_id: job_id.clone() }).await?;
    status::print_ending(&progress::until_end(client, &job_id).await?, flags.common.output)
}
