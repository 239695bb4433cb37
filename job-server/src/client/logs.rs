//! `gantry logs`.

use std::time::Duration;

use anyhow::Result;
use gantry_proto::status::{LogLine, LogQuery};

use super::{Exit, Target};
use crate::jobs::LOG_LEVELS;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// Keep printing until the job ends.
    #[arg(long, short)]
    follow: bool,

    /// The least level to show.
    #[arg(long, default_value = "info", value_parser = LOG_LEVELS)]
    level: String,

    /// Only messages with this text, in any case.
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

pub async fn run(Flags { target: Target { job, common }, follow, level, search }: Flags) -> Result<Exit> {
    let mut client = common.server.client().await?;
    let (job, search) = (client.id_of(&job).await?, search.unwrap_or_default());
    let mut query = LogQuery { job, level, search, ..LogQuery::default() };
    loop {
        let logs = client.monitor.get_logs(query.clone()).await?.into_inner();
        logs.lines.iter().try_for_each(|line| common.output.print(line, describe))?;
        if logs.has_ended || !follow {
            return Ok(Exit::Fine);
        }
        query.after = logs.next;
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
}

/// Later lines are indented, so that none can pass for a message of its own.
fn describe(LogLine { time, level, text }: &LogLine) -> String {
    let time = time.parse::<jiff::Timestamp>().unwrap_or_default();
    format!("{time:.3} {level:7} {}", text.replace('\n', "\n    "))
}
