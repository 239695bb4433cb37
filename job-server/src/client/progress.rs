//! Shows a job's progress on standard error: bars in a terminal, and plain lines elsewhere.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use gantry_proto::job::GetJobStateRequest;
use gantry_proto::status::{Job, JobStatus, Stage};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::output::line;
use super::{Client, Exit, Server};
use crate::status::words::{count, duration, percent};

const REDRAW_INTERVAL: Duration = Duration::from_secs(1);
const LINE_INTERVAL: Duration = Duration::from_secs(10);
const MOST_STAGE_BARS: usize = 8;
const STEPS: f64 = 1000.0;
const BAR: &str = "{bar:24.cyan/blue} {wide_msg}";
const SPINNER: &str = "{spinner:.cyan} {wide_msg}";

#[derive(clap::Args)]
pub struct Flags {
    job: String,

    #[command(flatten)]
    server: Server,
}

/// For `GantryRunner`. Workers print to the same terminal, and more than one bar would draw over that.
pub async fn run(Flags { job, server }: Flags) -> Result<Exit> {
    let (mut stdin, mut nothing) = (tokio::io::stdin(), [0]);
    tokio::select! {
        // The submitter reports what goes wrong.
        _ = async { show(server.client().await?, &job, 0).await } => {}
        _ = stdin.read(&mut nothing) => {}
    }
    Ok(Exit::Fine)
}

/// Returns the job's last status.
pub(super) async fn until_end(mut client: Client, job: &str) -> Result<JobStatus> {
    show(client.clone(), job, MOST_STAGE_BARS).await?;
    client.status(job, true).await
}

async fn show(mut client: Client, job: &str, most_stages: usize) -> Result<()> {
    let mut states =
        client.jobs.get_state_stream(GetJobStateRequest { job_id: job.into() }).await?.into_inner();
    let (mut display, mut redraws) = (Display::default(), tokio::time::interval(REDRAW_INTERVAL));
    loop {
        tokio::select! {
            state = states.message() => if state?.is_none() { return Ok(()) },
            _ = redraws.tick() => display.update(&client.status(job, true).await?, most_stages)?,
        }
    }
}

#[derive(Default)]
struct Display {
    terminal: MultiProgress,
    bars: Vec<ProgressBar>,
    next_line: Option<Instant>,
}

impl Display {
    fn update(&mut self, status: &JobStatus, most_stages: usize) -> Result<()> {
        let Some(job) = status.job.as_ref().filter(|job| job.ended.is_none()) else { return Ok(()) };
        let stages = status.execution.as_ref().map_or(&[][..], |execution| &execution.stages);
        let is_active = |stage: &&Stage| !stage.is_done && (stage.elements > 0 || !stage.running.is_empty());
        let active: Vec<_> = stages.iter().filter(is_active).collect();
        let headline = headline(job, &active);
        if self.terminal.is_hidden() {
            if self.next_line.is_none_or(|due| due <= Instant::now()) {
                self.next_line = Some(Instant::now() + LINE_INTERVAL);
                writeln!(std::io::stderr(), "{}", line(&headline))?;
            }
            return Ok(());
        }
        let of_stages = active.iter().take(most_stages).map(|stage| (stage.progress, stage_line(stage)));
        let rows: Vec<_> = [(job.progress, headline)].into_iter().chain(of_stages).collect();
        let new_bar = || ProgressBar::new(STEPS as u64).with_finish(ProgressFinish::AndClear);
        self.bars.resize_with(rows.len(), || self.terminal.add(new_bar()));
        for (bar, (progress, text)) in self.bars.iter().zip(rows) {
            bar.set_style(ProgressStyle::with_template(if progress.is_some() { BAR } else { SPINNER })?);
            bar.set_message(line(&text));
            bar.update(|state| state.set_pos((progress.unwrap_or(0.0) * STEPS) as u64));
            bar.tick();
        }
        Ok(())
    }
}

fn headline(job: &Job, active: &[&Stage]) -> String {
    let busiest = active.iter().max_by(|a, b| a.elements_per_second.total_cmp(&b.elements_per_second));
    let lag = active.iter().filter_map(|stage| stage.lag_seconds).reduce(f64::max);
    let parts = [
        Some(format!("{} for {}", job.state, duration(job.seconds))),
        job.progress.map(|share| format!("{} done", percent(share))),
        lag.map(|lag| format!("lag {}", duration(lag))),
        job.problem
            .clone()
            .or(busiest.map(|stage| format!("{}/s in {}", count(stage.elements_per_second), stage.name))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn stage_line(stage: &Stage) -> String {
    let [elements, rate, backlog] =
        [stage.elements as f64, stage.elements_per_second, stage.backlog_elements as f64].map(count);
    format!("{elements:>6} done {rate:>6}/s {backlog:>6} waiting  {}", stage.name)
}
