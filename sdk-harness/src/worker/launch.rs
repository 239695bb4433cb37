//! Beam's container contract: the flags that a runner starts a worker with, and provisioning.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use gantry_proto::fn_api::provision_service_client::ProvisionServiceClient;
use gantry_proto::fn_api::{GetProvisionInfoRequest, ProvisionInfo};
use gantry_proto::job::artifact_retrieval_service_client::ArtifactRetrievalServiceClient;
use gantry_proto::pipeline::ApiServiceDescriptor;

use super::{Assignment, connect_as};
use crate::pipeline::Catalog;
use crate::{artifacts, rpc};

/// A worker for pipelines that are written in Rust. A runner starts it.
#[derive(Parser)]
#[command(rename_all = "snake_case")]
struct Flags {
    /// The id that the runner gave this worker
    #[arg(long, value_parser = unquoted)]
    id: String,
    /// Where to ask for the other endpoints, and for the list of artifacts
    #[arg(long)]
    provision_endpoint: String,
    #[arg(long)]
    control_endpoint: Option<String>,
    #[arg(long)]
    logging_endpoint: Option<String>,
    #[arg(long)]
    artifact_endpoint: Option<String>,
    /// Where artifacts are kept
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    semi_persist_dir: PathBuf,
}

/// Prism quotes the id as if for a shell, but uses none.
fn unquoted(id: &str) -> Result<String, std::convert::Infallible> {
    Ok(id.trim_matches('\'').into())
}

pub fn is_started_by_runner() -> bool {
    std::env::args_os().any(|argument| argument.as_encoded_bytes().starts_with(b"--provision_endpoint"))
}

pub fn url(endpoint: Option<ApiServiceDescriptor>) -> Option<String> {
    endpoint.map(|endpoint| endpoint.url).filter(|url| !url.is_empty())
}

async fn provision(flags: &Flags) -> Result<ProvisionInfo> {
    let mut client = ProvisionServiceClient::new(connect_as(&flags.id, &flags.provision_endpoint).await?)
        .max_decoding_message_size(rpc::LARGEST_MESSAGE);
    let response = client.get_provision_info(GetProvisionInfoRequest {}).await.map_err(rpc::reason);
    Ok(response.context("cannot be provisioned")?.into_inner().info.unwrap_or_default())
}

/// Makes this process a worker.
pub fn work(catalog: Catalog) -> Result<()> {
    let flags = Flags::parse();
    rpc::block_on(async {
        let info = provision(&flags).await?;
        let assignment = Assignment {
            id: flags.id,
            control: url(info.control_endpoint)
                .or(flags.control_endpoint)
                .context("the runner named no control endpoint")?,
            logging: url(info.logging_endpoint).or(flags.logging_endpoint),
            status: url(info.status_endpoint),
        };
        super::run(assignment, Arc::new(catalog), Default::default()).await
    })
}

/// Fetches the program that a job staged, and becomes it. Returns only if that fails.
pub fn boot() -> Result<()> {
    let flags = Flags::parse();
    std::fs::create_dir_all(&flags.semi_persist_dir)?;
    let folder = tempfile::Builder::new().prefix("staged-").tempdir_in(&flags.semi_persist_dir)?;
    let program = rpc::block_on(async {
        let info = provision(&flags).await?;
        let address = url(info.artifact_endpoint)
            .or(flags.artifact_endpoint)
            .context("the runner named no artifact endpoint")?;
        let client = ArtifactRetrievalServiceClient::new(connect_as(&flags.id, &address).await?);
        let staged: Vec<_> = info.dependencies.into_iter().filter(artifacts::is_worker_program).collect();
        let fetched = artifacts::download(client, staged, folder.path()).await?;
        Ok(fetched.into_iter().next().context("the job staged no Rust program")?.0)
    })?;
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o700))?;
    let error = std::process::Command::new(program).args(std::env::args_os().skip(1)).exec();
    Err(error).context("cannot run the staged program; was it built for this image's system and processor?")
}
