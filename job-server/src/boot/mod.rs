//! `gantry boot`: Beam's container contract for Java and Go, with no container. It fetches a job's
//! options and files, and then becomes the SDK's own harness.

pub mod java;

use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use gantry_proto::fn_api::provision_service_client::ProvisionServiceClient;
use gantry_proto::fn_api::{GetProvisionInfoRequest, ProvisionInfo};
use gantry_proto::job::GetArtifactRequest;
use gantry_proto::job::artifact_retrieval_service_client::ArtifactRetrievalServiceClient;
use gantry_proto::pipeline::{ApiServiceDescriptor, ArtifactFilePayload, ArtifactInformation};
use gantry_proto::urn::artifact_role;
use prost::Message;
use sha2::{Digest, Sha256};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};

use crate::artifacts::{CONTINUATION, check_name, staged_name};
use crate::fn_api::WORKER_ID_HEADER;
use crate::listen::LARGEST_MESSAGE;
use crate::options::Options;

#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub struct Boot {
    #[arg(long, env = "WORKER_ID", hide_env_values = true)]
    id: AsciiMetadataValue,

    /// It names the other endpoints, so their flags are accepted and ignored.
    #[arg(long, value_name = "HOST:PORT")]
    provision_endpoint: String,

    #[arg(long, hide = true, aliases = ["artifact_endpoint", "logging_endpoint"])]
    control_endpoint: Vec<String>,

    /// A folder that this worker has to itself.
    #[arg(long)]
    semi_persist_dir: PathBuf,
}

/// Returns only if the harness cannot be started.
pub async fn run(boot: Boot) -> Result<()> {
    let id = boot.id.to_str()?;
    let info = ProvisionServiceClient::new(connect(&boot.provision_endpoint).await?)
        .max_decoding_message_size(LARGEST_MESSAGE)
        .get_provision_info(boot.request(GetProvisionInfoRequest {}))
        .await?
        .into_inner()
        .info
        .unwrap_or_default();
    let ProvisionInfo { dependencies, runner_capabilities, .. } = &info;
    let channel = connect(url(&info.artifact_endpoint)).await?;
    let (mut jars, mut go_binary) = (Vec::new(), None);
    for (index, pieces) in dependencies.chunk_by(|_, next| next.role_urn == CONTINUATION).enumerate() {
        let artifact = &pieces[0];
        check_name(artifact)?;
        let name = staged_name(artifact).unwrap_or_else(|| format!("artifact-{index}"));
        let path = boot.semi_persist_dir.join("staged").join(&name);
        boot.download(&channel, pieces, &path).await.with_context(|| format!("cannot fetch '{name}'"))?;
        match artifact.role_urn.as_str() {
            artifact_role::GO_WORKER_BINARY => go_binary = Some(path),
            _ => jars.push(path),
        }
    }

    let options = Options::new(info.pipeline_options.clone().unwrap_or_default());
    let options_file = boot.semi_persist_dir.join("options.json");
    fs::write(&options_file, options.to_json())?;
    let mut harness = match go_binary {
        Some(binary) => go_harness(&binary, id, &info),
        None if jars.iter().any(|path| path.extension().is_some_and(|extension| extension == "jar")) => {
            java::harness(&jars, &options, &boot.semi_persist_dir, id, &info)?
        }
        None => bail!("the job staged neither jars nor a Go binary; for Python, use gantry_beam.worker"),
    };
    harness
        .env("PIPELINE_OPTIONS_FILE", options_file)
        .env("RUNNER_CAPABILITIES", runner_capabilities.join(" "));
    Err(harness.exec()).with_context(|| format!("cannot run '{}'", harness.get_program().display()))
}

async fn connect(address: &str) -> Result<Channel> {
    Ok(Endpoint::from_shared(gantry_proto::uri(address))?.connect().await?)
}

/// Empty for a service that the runner lacks.
fn url(endpoint: &Option<ApiServiceDescriptor>) -> &str {
    endpoint.as_ref().map_or("", |endpoint| &endpoint.url)
}

fn go_harness(binary: &Path, id: &str, info: &ProvisionInfo) -> Command {
    let mut command = Command::new(binary);
    command
        .args(["--worker=true", &format!("--id={id}")])
        .arg(format!("--logging_endpoint={}", url(&info.logging_endpoint)))
        .arg(format!("--control_endpoint={}", url(&info.control_endpoint)))
        .env("STATUS_ENDPOINT", url(&info.status_endpoint));
    command
}

impl Boot {
    fn request<T>(&self, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        request.metadata_mut().insert(WORKER_ID_HEADER, self.id.clone());
        request
    }

    async fn download(&self, channel: &Channel, pieces: &[ArtifactInformation], path: &Path) -> Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o700).open(path)?;
        let (mut client, mut hasher) = (ArtifactRetrievalServiceClient::new(channel.clone()), Sha256::new());
        for piece in pieces {
            let request = self.request(GetArtifactRequest { artifact: Some(piece.clone()) });
            let mut chunks = client.get_artifact(request).await?.into_inner();
            while let Some(chunk) = chunks.message().await? {
                hasher.update(&chunk.data);
                file.write_all(&chunk.data)?;
            }
        }
        let expected = ArtifactFilePayload::decode(pieces[0].type_payload.clone())?.sha256;
        // Flink gives no hash.
        ensure!(expected.is_empty() || hex::encode(hasher.finalize()) == expected, "it arrived damaged");
        Ok(())
    }
}
