//! The server's flags.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;

const LEAST_MEMORY: ByteSize = ByteSize::mib(1);

#[derive(Args)]
pub struct Serve {
    /// Address for the Job API. On any but loopback, jobs may use only what the --allow flags list.
    #[arg(long, env = "GANTRY_JOB_HOST", default_value = "127.0.0.1")]
    pub job_host: IpAddr,

    /// Port for the Job API and artifact staging; 0 picks a free one.
    #[arg(long, env = "GANTRY_JOB_PORT", default_value_t = 8099)]
    pub job_port: u16,

    /// Address that SDK workers connect to.
    #[arg(long, env = "GANTRY_WORKER_HOST", default_value = "127.0.0.1")]
    pub worker_host: IpAddr,

    /// Port that SDK workers connect to; 0 picks a free one.
    #[arg(long, env = "GANTRY_WORKER_PORT", default_value_t = 0)]
    pub worker_port: u16,

    /// Host name that workers are told to dial [default: --worker-host].
    #[arg(long, env = "GANTRY_ADVERTISED_HOST")]
    pub advertised_host: Option<String>,

    /// Off loopback: let jobs start processes on this host, as this user.
    #[arg(long, env = "GANTRY_ALLOW_PROCESSES")]
    pub allow_processes: bool,

    /// Off loopback: the worker pools that jobs may use, or '*' for any.
    #[arg(long, env = "GANTRY_ALLOW_POOLS", value_name = "HOST:PORT", value_delimiter = ',')]
    pub allow_pools: Vec<String>,

    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub struct Resources {
    /// Folder for artifacts and spilled data [default: 'gantry' in the user's data folder].
    #[arg(long, env = "GANTRY_DATA_DIR")]
    pub data_dir: Option<PathBuf>,

    /// Memory for data between stages. What does not fit goes to disk.
    #[arg(long, env = "GANTRY_MEMORY", default_value = "2GiB", value_parser = memory)]
    pub memory: usize,

    /// Cores that a job's workers use in each environment [default: all].
    #[arg(long, env = "GANTRY_WORKERS")]
    pub workers: Option<NonZeroUsize>,

    /// Seconds that a new worker has to connect.
    #[arg(long, env = "GANTRY_WORKER_START_TIMEOUT", default_value_t = 300, value_name = "SECONDS")]
    pub worker_start_timeout: u64,
}

fn memory(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse()?;
    if size < LEAST_MEMORY {
        return Err(format!("give at least {LEAST_MEMORY}, with a unit, as in 512MiB"));
    }
    usize::try_from(size.as_u64()).map_err(|error| error.to_string())
}
