//! Where a job runs. The flags are named as in Beam's other SDKs.

use std::sync::Arc;

use anyhow::{Result, bail};
use gantry_proto::pipeline::{DockerPayload, Environment, ProcessPayload};
use gantry_proto::urn::{coder, environment, protocol, transform};
use prost::Message;
use tokio_util::sync::CancellationToken;

use crate::artifacts::Offered;
use crate::pipeline::Catalog;
use crate::worker::pool;

const DEFAULT_IMAGE: &str = concat!("gantry-rust-sdk:", env!("CARGO_PKG_VERSION"));
const CAPABILITIES: [&str; 21] = [
    "beam:version:sdk_base:rust",
    coder::BOOL,
    coder::BYTES,
    coder::CUSTOM_WINDOW,
    coder::DOUBLE,
    coder::GLOBAL_WINDOW,
    coder::INTERVAL_WINDOW,
    coder::ITERABLE,
    coder::KV,
    coder::LENGTH_PREFIX,
    coder::NULLABLE,
    coder::ROW,
    coder::STATE_BACKED_ITERABLE,
    coder::STRING_UTF8,
    coder::TIMER,
    coder::VARINT,
    coder::WINDOWED_VALUE,
    protocol::MULTI_CORE_BUNDLE_PROCESSING,
    protocol::PROGRESS_REPORTING,
    protocol::WORKER_STATUS,
    transform::SDF_TRUNCATE_SIZED_RESTRICTIONS,
];

/// The runner of a job, and its workers.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(rename_all = "snake_case", about = None, long_about = None)]
pub struct RunOptions {
    /// The Job API of any portable runner. Without it, a private Gantry server is started
    #[arg(long, value_name = "HOST:PORT")]
    pub job_endpoint: Option<String>,
    /// The job's name. By default, the program's
    #[arg(long)]
    pub job_name: Option<String>,
    #[command(flatten)]
    pub workers: Workers,
    /// A pipeline option for the runner or for other SDKs, such as max_num_workers=4
    #[arg(long = "option", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub options: Vec<(String, String)>,
}

fn name_and_value(option: &str) -> Result<(String, String), &'static str> {
    option.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("it has no '='")
}

/// Where the Rust code runs.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "UPPER")]
pub enum EnvironmentType {
    /// In threads of this process
    Loopback,
    /// In processes on the runner's host
    Process,
    /// In containers, to which this program is staged
    Docker,
}

/// How the runner starts workers.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(rename_all = "snake_case", about = None, long_about = None)]
pub struct Workers {
    /// Where the Rust code runs. By default LOOPBACK for a pipeline, and PROCESS for an expansion service
    #[arg(long, ignore_case = true)]
    pub environment_type: Option<EnvironmentType>,
    /// For DOCKER, the image. For PROCESS, the path of gantry-rust-boot, if this program is to be staged to it
    #[arg(long, requires = "environment_type")]
    pub environment_config: Option<String>,
}

impl Workers {
    /// A pool that this starts lives until `closed` is cancelled.
    pub(crate) fn environment(
        &self,
        default: EnvironmentType,
        catalog: Arc<Catalog>,
        offered: &mut Offered,
        closed: CancellationToken,
    ) -> Result<Environment> {
        let process = |command: String| ProcessPayload { command, ..Default::default() }.encode_to_vec();
        let (urn, payload, is_staged) =
            match (self.environment_type.unwrap_or(default), self.environment_config.clone()) {
                (EnvironmentType::Loopback, None) => {
                    (environment::EXTERNAL, pool::start(catalog, closed)?.encode_to_vec(), false)
                }
                (EnvironmentType::Loopback, Some(_)) => bail!("LOOPBACK takes no --environment_config"),
                (EnvironmentType::Process, None) => {
                    (environment::PROCESS, process(std::env::current_exe()?.display().to_string()), false)
                }
                (EnvironmentType::Process, Some(boot)) => (environment::PROCESS, process(boot), true),
                (EnvironmentType::Docker, image) => (
                    environment::DOCKER,
                    DockerPayload { container_image: image.unwrap_or(DEFAULT_IMAGE.into()) }.encode_to_vec(),
                    true,
                ),
            };
        Ok(Environment {
            urn: urn.into(),
            payload: payload.into(),
            capabilities: CAPABILITIES.map(Into::into).into(),
            dependencies: is_staged.then(|| offered.add_this_program()).into_iter().collect::<Result<_>>()?,
            ..Default::default()
        })
    }
}
