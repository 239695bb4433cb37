//! The server's flags.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;

use crate::pools::Secret;

pub const POOL_SECRET_VARIABLE: &str = "GANTRY_POOL_SECRET";
const LEAST_MEMORY: ByteSize = ByteSize::mib(1);

#[derive(Args)]
pub struct Serve {
    /// Address or host name for the Job API. On any but loopback, jobs may use only what the --allow flags list.
    #[arg(long, env = "GANTRY_JOB_HOST", default_value = "127.0.0.1")]
    pub job_host: String,

    /// Port for the Job API and artifact staging; 0 picks a free one.
    #[arg(long, env = "GANTRY_JOB_PORT", default_value_t = 8099)]
    pub job_port: u16,

    /// Address that SDK workers connect to.
    #[arg(long, env = "GANTRY_WORKER_HOST", default_value = "127.0.0.1")]
    pub worker_host: String,

    /// Port that SDK workers connect to; 0 picks a free one.
    #[arg(long, env = "GANTRY_WORKER_PORT", default_value_t = 0)]
    pub worker_port: u16,

    /// Host name that workers are told to dial [default: --worker-host].
    #[arg(long, env = "GANTRY_ADVERTISED_HOST")]
    pub advertised_host: Option<String>,

    /// Off loopback: let jobs start processes on this host, as this user.
    #[arg(long, env = "GANTRY_ALLOW_PROCESSES")]
    pub allow_processes: bool,

    /// Off loopback: the images that jobs may run on this host's Docker engine. A final '*' matches any rest.
    #[arg(long, env = "GANTRY_ALLOW_IMAGES", value_name = "IMAGE", value_delimiter = ',')]
    pub allow_images: Vec<String>,

    /// Off loopback: the external environments that jobs may use. A final '*' matches any rest.
    #[arg(long, env = "GANTRY_ALLOW_POOLS", value_name = "HOST:PORT", value_delimiter = ',')]
    pub allow_pools: Vec<String>,

    /// Lets `gantry pool` agents that know this secret join. Prefer the variable: flags show in `ps`.
    #[arg(long, env = POOL_SECRET_VARIABLE, hide_env_values = true)]
    pub pool_secret: Option<Secret>,

    /// Address that agents connect to, over TLS.
    #[arg(long, env = "GANTRY_POOL_HOST", default_value = "0.0.0.0")]
    pub pool_host: String,

    /// Port that agents connect to; 0 picks a free one.
    #[arg(long, env = "GANTRY_POOL_PORT", default_value_t = 8098)]
    pub pool_port: u16,

    #[command(flatten)]
    pub resources: Resources,

    #[command(flatten)]
    pub flink: Flink,
}

#[derive(Args)]
#[command(next_help_heading = "Flink")]
pub struct Flink {
    /// The REST API of a Flink cluster, for jobs that pass --engine=flink.
    #[arg(long, env = "GANTRY_FLINK_MASTER", value_name = "HOST:PORT")]
    pub flink_master: Option<String>,

    /// Flink's dashboard as browsers reach it [default: http://<--flink-master>].
    #[arg(long, env = "GANTRY_FLINK_URL", value_name = "URL", requires = "flink_master", value_parser = web_address)]
    pub flink_url: Option<reqwest::Url>,

    /// The container images that the pools beside the TaskManagers stand in for. A final '*' matches any rest.
    #[arg(long, env = "GANTRY_FLINK_IMAGES", value_name = "IMAGE", value_delimiter = ',')]
    #[arg(default_value = "apache/beam_python*,apache/beam_java*,apache/beam_go_sdk:*")]
    pub flink_images: Vec<String>,

    /// Beam's Flink runner: its job server jar, or a folder of jars [default: fetched with Maven].
    #[arg(long, env = "GANTRY_FLINK_JARS", value_name = "PATH", requires = "flink_master")]
    pub flink_jars: Option<PathBuf>,

    /// A running job server of Beam's Flink runner, to use instead of starting one.
    #[arg(long, env = "GANTRY_FLINK_JOB_ENDPOINT", value_name = "HOST:PORT")]
    #[arg(requires = "flink_master", conflicts_with = "flink_jars")]
    pub flink_job_endpoint: Option<String>,
}

#[derive(Args)]
pub struct Pool {
    /// The server's pool address.
    #[arg(long, env = "GANTRY_SERVER", value_name = "HOST:PORT")]
    pub server: String,

    /// The server's pool secret. Prefer the variable: flags show in `ps`.
    #[arg(long, env = POOL_SECRET_VARIABLE, hide_env_values = true)]
    pub pool_secret: Secret,

    /// The container images whose jobs this host can run. A final '*' matches any rest.
    #[arg(long, env = "GANTRY_IMAGE", required = true, value_delimiter = ',')]
    pub image: Vec<String>,

    /// How many workers to run at once [default: one a core].
    #[arg(long, env = "GANTRY_SLOTS")]
    pub slots: Option<NonZeroUsize>,

    /// This host may be taken away at any moment, so losing its workers costs no bundle an attempt.
    #[arg(long, env = "GANTRY_PREEMPTIBLE")]
    pub preemptible: bool,

    /// A file that exists while the pool is joined, for `gantry health`.
    #[arg(long, env = "GANTRY_JOINED_FILE")]
    pub joined_file: Option<PathBuf>,

    /// A program that takes the flags of Beam's container contract, such as /opt/apache/beam/boot.
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Docker workers")]
pub struct Containers {
    /// Memory limit of each container.
    #[arg(long, env = "GANTRY_DOCKER_MEMORY")]
    pub docker_memory: Option<ByteSize>,

    /// CPU limit of each container.
    #[arg(long, env = "GANTRY_DOCKER_CPUS")]
    pub docker_cpus: Option<f64>,

    /// A mount for every container, as for `docker run --volume`. May be repeated.
    #[arg(long, env = "GANTRY_DOCKER_MOUNT", value_name = "SOURCE:TARGET[:ro]")]
    pub docker_mount: Vec<String>,

    /// A variable for every container. A name alone passes on the server's value. May be repeated.
    #[arg(long, env = "GANTRY_DOCKER_ENV", value_name = "NAME[=VALUE]")]
    pub docker_env: Vec<String>,

    /// The user that containers run as [default: the image's].
    #[arg(long, env = "GANTRY_DOCKER_USER", value_name = "UID[:GID]")]
    pub docker_user: Option<String>,

    /// The network for containers [default: 'bridge', or that of the server's own container].
    #[arg(long, env = "GANTRY_DOCKER_NETWORK")]
    pub docker_network: Option<String>,

    /// Replaces what the pattern matches in a job's image names. May be repeated.
    #[arg(long, env = "GANTRY_DOCKER_IMAGE_OVERRIDE", value_name = "REGEX,IMAGE")]
    pub docker_image_override: Vec<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Dashboard and metrics")]
pub struct Web {
    /// Address or host name for the dashboard. On any but loopback, all who can connect may cancel jobs.
    #[arg(long, env = "GANTRY_WEB_HOST", default_value = "127.0.0.1")]
    pub web_host: String,

    /// Port for the dashboard and /metrics; 0 picks a free one [default: 8074, or 0 if --job-port is].
    #[arg(long, env = "GANTRY_WEB_PORT")]
    pub web_port: Option<u16>,

    /// The host names that it answers to, besides --web-host, localhost and IP addresses.
    #[arg(long, env = "GANTRY_WEB_NAMES", value_name = "NAME", value_delimiter = ',')]
    pub web_names: Vec<String>,

    /// On loopback: let other users of this host, such as Prometheus, read /metrics.
    #[arg(long, env = "GANTRY_PUBLIC_METRICS")]
    pub public_metrics: bool,
}

#[derive(Args)]
pub struct Resources {
    /// Folder for jobs, their checkpoints and their history [default: 'gantry' in the user's data folder].
    #[arg(long, env = "GANTRY_DATA_DIR")]
    pub data_dir: Option<PathBuf>,

    /// Memory for data between stages, state and timers. What does not fit goes to disk.
    #[arg(long, env = "GANTRY_MEMORY", default_value = "2GiB", value_parser = memory)]
    pub memory: usize,

    /// Workers to run on this host, shared fairly between jobs [default: one a core].
    #[arg(long, env = "GANTRY_WORKERS")]
    pub workers: Option<NonZeroUsize>,

    /// Seconds that a new worker has to connect.
    #[arg(long, env = "GANTRY_WORKER_START_TIMEOUT", default_value_t = 300, value_name = "SECONDS")]
    pub worker_start_timeout: u64,

    /// Seconds after which a worker that is not needed is stopped.
    #[arg(long, env = "GANTRY_WORKER_IDLE_TIMEOUT", default_value_t = 60, value_name = "SECONDS")]
    pub worker_idle_timeout: u64,

    /// Seconds after which a worker that does not answer is replaced.
    #[arg(long, env = "GANTRY_WORKER_HANG_TIMEOUT", default_value_t = 300, value_name = "SECONDS")]
    pub worker_hang_timeout: u64,

    /// How many ended jobs to remember.
    #[arg(long, env = "GANTRY_HISTORY", default_value_t = 1000, value_name = "JOBS")]
    pub history: usize,

    /// The most jobs that may run at once, and the most that may be prepared but not yet run.
    #[arg(long, env = "GANTRY_MOST_JOBS", default_value_t = 1000, value_name = "JOBS")]
    pub most_jobs: usize,

    /// The largest file that a job may stage.
    #[arg(long, env = "GANTRY_LARGEST_ARTIFACT", default_value = "16GiB")]
    pub largest_artifact: ByteSize,

    #[command(flatten)]
    pub containers: Containers,

    #[command(flatten)]
    pub web: Web,
}

fn web_address(text: &str) -> Result<reqwest::Url, &'static str> {
    let url = reqwest::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("give a URL that starts with http:// or https://")
}

fn memory(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse()?;
    if size < LEAST_MEMORY {
        return Err(format!("give at least {LEAST_MEMORY}, with a unit, as in 512MiB"));
    }
    usize::try_from(size.as_u64()).map_err(|error| error.to_string())
}
