//! The commands that talk to a running server.

mod doctor;
mod explain;
pub mod health;
mod jobs;
mod logs;
mod output;
mod progress;
mod run;
pub mod snapshot;
mod status;
mod workers;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use gantry_proto::job::job_service_client::JobServiceClient;
use gantry_proto::status::monitor_client::MonitorClient;
use gantry_proto::status::{JobStatus, StatusQuery};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::listen::LARGEST_MESSAGE;
use output::Output;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List jobs, newest first.
    Jobs(jobs::List),
    /// Show a job's stages, and why it is slow or stuck.
    Status(status::Flags),
    /// Show a job's log.
    Logs(logs::Flags),
    /// Show a job's counters, gauges and distributions.
    Metrics(Target),
    /// Show workers, or their stacks.
    Workers(workers::Flags),
    /// Stop a job at once.
    Cancel(jobs::Stop),
    /// Stop a job's sources, and wait until what they read is processed.
    Drain(jobs::Stop),
    /// Submit a saved pipeline, and wait for it.
    Run(run::Flags),
    /// Show how a saved pipeline or a job is fused into stages.
    Explain(explain::Flags),
    /// Check this machine's set-up, and the server's.
    Doctor(Common),
    /// Show one line of progress until the job ends or standard input has anything.
    #[command(hide = true)]
    Progress(progress::Flags),
}

/// Exit codes. Bad usage is 2.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Fine = 0,
    Error = 1,
    JobUnsuccessful = 3,
    JobHasProblem = 4,
    NotFound = 5,
    NoServer = 6,
}

impl Command {
    pub async fn run(self) -> ExitCode {
        let outcome = match self {
            Self::Jobs(flags) => jobs::list(flags).await,
            Self::Status(flags) => status::run(flags).await,
            Self::Logs(flags) => logs::run(flags).await,
            Self::Metrics(target) => status::metrics(target).await,
            Self::Workers(flags) => workers::run(flags).await,
            Self::Cancel(flags) => jobs::cancel(flags).await,
            Self::Drain(flags) => jobs::drain(flags).await,
            Self::Run(flags) => run::run(flags).await,
            Self::Explain(flags) => explain::run(flags).await,
            Self::Doctor(common) => doctor::run(common).await,
            Self::Progress(flags) => progress::run(flags).await,
        };
        ExitCode::from(outcome.unwrap_or_else(complain) as u8)
    }
}

fn complain(error: anyhow::Error) -> Exit {
    let (exit, text) = match error.downcast_ref::<Status>() {
        Some(status) if status.code() == Code::NotFound => (Exit::NotFound, status.message().into()),
        Some(status) if status.code() == Code::Unavailable => {
            (Exit::NoServer, format!("the server has gone: {}", status.message()))
        }
        Some(status) if status.code() == Code::Unimplemented => {
            (Exit::Error, "the server is not Gantry, or is an older one".into())
        }
        Some(status) => (Exit::Error, status.message().into()),
        None if error.is::<tonic::transport::Error>() => {
            (Exit::NoServer, format!("{error}: {}", error.root_cause()))
        }
        // Whoever reads the output, such as `head`, has enough.
        None if error.is::<output::Closed>() => return Exit::Fine,
        None => (Exit::Error, format!("{error:#}")),
    };
    eprintln!("gantry: {}", output::lines(&text));
    exit
}

#[derive(clap::Args)]
pub struct Server {
    /// The server's address.
    #[arg(long, env = "GANTRY_JOB_HOST", default_value = "127.0.0.1")]
    job_host: String,

    /// The port of its Job API.
    #[arg(long, env = "GANTRY_JOB_PORT", default_value_t = 8099)]
    job_port: u16,

    /// Both in one, as a pipeline's --job_endpoint has them.
    #[arg(long, alias = "job_endpoint", value_name = "HOST:PORT")]
    job_endpoint: Option<String>,
}

impl Server {
    fn address(&self) -> String {
        self.job_endpoint.clone().unwrap_or_else(|| format!("{}:{}", self.job_host, self.job_port))
    }

    async fn connect(&self) -> Result<Channel> {
        let address = self.address();
        let endpoint = Endpoint::from_shared(gantry_proto::uri(&address))
            .map_err(|_| anyhow::anyhow!("'{address}' is not HOST:PORT"))?;
        let endpoint = endpoint.connect_timeout(CONNECT_TIMEOUT);
        endpoint.connect().await.with_context(|| format!("no server answers at {address}"))
    }

    async fn client(&self) -> Result<Client> {
        let channel = self.connect().await?;
        Ok(Client {
            monitor: MonitorClient::new(channel.clone()).max_decoding_message_size(LARGEST_MESSAGE),
            jobs: JobServiceClient::new(channel.clone()).max_decoding_message_size(LARGEST_MESSAGE),
            channel,
        })
    }
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
pub struct Target {
    /// A job's id or name [default: the newest job].
    #[arg(default_value = "", hide_default_value = true)]
    job: String,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone)]
struct Client {
    monitor: MonitorClient<Channel>,
    jobs: JobServiceClient<Channel>,
    channel: Channel,
}

impl Client {
    async fn status(&mut self, job: &str, is_brief: bool) -> Result<JobStatus> {
        Ok(self.monitor.get_status(StatusQuery { job: job.into(), is_brief }).await?.into_inner())
    }

    /// A name may pass to a newer job while a command runs.
    async fn id_of(&mut self, job: &str) -> Result<String> {
        Ok(self.status(job, true).await?.job.unwrap_or_default().id)
    }
}
