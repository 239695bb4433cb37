//! The client's side of staging: sends a job server the files that it asks for.

use std::io::{self, SeekFrom};
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures::StreamExt;
use gantry_proto::job::artifact_request_wrapper::Request;
use gantry_proto::job::artifact_response_wrapper::Response;
use gantry_proto::job::artifact_staging_service_client::ArtifactStagingServiceClient;
use gantry_proto::job::{self as pb, ArtifactResponseWrapper, GetArtifactResponse};
use gantry_proto::pipeline::ArtifactInformation;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, Take};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;
use tonic::transport::Channel;

const CHUNK_BYTES: usize = 1 << 20;

/// The bytes of a file that are an artifact.
#[derive(Clone)]
pub struct Extent {
    pub path: PathBuf,
    pub start: u64,
    pub most_bytes: u64,
}

impl Extent {
    pub fn whole(path: PathBuf) -> Self {
        Self { path, start: 0, most_bytes: u64::MAX }
    }

    async fn open(&self) -> io::Result<Take<File>> {
        let mut file = File::open(&self.path).await?;
        file.seek(SeekFrom::Start(self.start)).await?;
        Ok(file.take(self.most_bytes))
    }
}

/// `locate` gives `None` for an artifact that the pipeline does not name.
pub async fn offer(
    channel: Channel,
    staging_token: String,
    locate: impl Fn(&ArtifactInformation) -> Result<Option<Extent>>,
) -> Result<()> {
    let (answers, outbound) = mpsc::channel(2);
    answers.send(ArtifactResponseWrapper { staging_token, ..Default::default() }).await?;
    let mut staging = ArtifactStagingServiceClient::new(channel);
    let mut requests =
        staging.reverse_artifact_retrieval_service(ReceiverStream::new(outbound)).await?.into_inner();
    // If the server has hung up, its next message says why.
    let answer = |response, is_last| {
        answers.send(ArtifactResponseWrapper { response: Some(response), is_last, ..Default::default() })
    };
    while let Some(request) = requests.message().await?.and_then(|wrapper| wrapper.request) {
        match request {
            Request::ResolveArtifact(pb::ResolveArtifactsRequest { artifacts, .. }) => {
                let same = pb::ResolveArtifactsResponse { replacements: artifacts };
                let _ = answer(Response::ResolveArtifactResponse(same), false).await;
            }
            Request::GetArtifact(request) => {
                let extent = locate(&request.artifact.unwrap_or_default())?
                    .context("the server asked for a file that the pipeline does not name")?;
                let file = extent.open().await;
                let file = file.with_context(|| {
                    format!("cannot read the pipeline's artifact {}", extent.path.display())
                })?;
                let mut chunks = ReaderStream::with_capacity(file, CHUNK_BYTES);
                while let Some(data) = chunks.next().await {
                    let _ = answer(Response::GetArtifactResponse(GetArtifactResponse { data: data? }), false)
                        .await;
                }
                let _ = answer(Response::GetArtifactResponse(GetArtifactResponse::default()), true).await;
            }
        }
    }
    Ok(())
}
