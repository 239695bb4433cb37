//! `gantry workers`.

use anyhow::Result;
use gantry_proto::status::{JobsQuery, StacksQuery, Worker};

use super::output::table;
use super::{Common, Exit};
use crate::status::words::duration;

#[derive(clap::Args)]
pub struct Flags {
    /// A job's id or name [default: every running job].
    job: Option<String>,

    /// Ask each worker for its threads' stacks.
    #[arg(long)]
    stacks: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(serde::Serialize)]
struct Row {
    job: String,
    #[serde(flatten)]
    worker: Worker,
    stacks: Option<String>,
}

pub async fn run(Flags { job, stacks: wants_stacks, common }: Flags) -> Result<Exit> {
    let mut client = common.server.client().await?;
    let jobs = match job {
        Some(job) => vec![client.id_of(&job).await?],
        None => {
            let running = client.monitor.list_jobs(JobsQuery { most_ended: 0 }).await?.into_inner().jobs;
            running.into_iter().map(|job| job.id).collect()
        }
    };
    let mut rows = Vec::new();
    for job in jobs {
        for worker in client.status(&job, true).await?.execution.unwrap_or_default().workers {
            let mut stacks = None;
            if wants_stacks {
                let answer =
                    client.monitor.get_stacks(StacksQuery { job: job.clone(), worker: worker.name.clone() });
                // One that has just left is no reason to hide the others.
                stacks = Some(
                    answer.await.map_or_else(|status| status.message().into(), |dump| dump.into_inner().text),
                );
            }
            rows.push(Row { job: job.clone(), worker, stacks });
        }
    }
    common.output.print(&rows, |rows| describe(rows))?;
    Ok(Exit::Fine)
}

fn describe(rows: &[Row]) -> String {
    let cells = |Row { job, worker, .. }: &Row| {
        let stages: Vec<_> = worker.running_stages.iter().map(u32::to_string).collect();
        let (age, bundles) = (duration(worker.seconds), worker.bundles.to_string());
        [job, &worker.name, &worker.language, &worker.environment, &age, &bundles, &stages.join(", ")]
            .map(String::clone)
    };
    let stacks = |row: &Row| Some(format!("\nStacks of {}:\n{}\n", row.worker.name, row.stacks.as_ref()?));
    let heads = ["JOB", "WORKER", "LANGUAGE", "ENVIRONMENT", "AGE", "BUNDLES", "RUNNING STAGES"];
    table(heads, rows.iter().map(cells)) + &rows.iter().filter_map(stacks).collect::<String>()
}
