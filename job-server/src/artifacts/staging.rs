//! Asks a client for its files, over the stream that the client opened.

use anyhow::{Context, Result, bail, ensure};
use gantry_proto::job::artifact_request_wrapper::Request;
use gantry_proto::job::artifact_response_wrapper::Response;
use gantry_proto::job::{
    ArtifactRequestWrapper, ArtifactResponseWrapper, GetArtifactRequest, ResolveArtifactsRequest,
};
use gantry_proto::pipeline::{ArtifactFilePayload, ArtifactInformation, ArtifactUrlPayload};
use gantry_proto::urn;
use prost::Message;
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use super::{Artifact, ArtifactStore, check_name};

pub struct Uploader {
    pub requests: mpsc::Sender<Result<ArtifactRequestWrapper, Status>>,
    pub responses: Streaming<ArtifactResponseWrapper>,
}

impl Uploader {
    /// Fetches one environment's dependencies, keeping their order.
    pub async fn fetch_all(
        &mut self,
        dependencies: &[ArtifactInformation],
        store: &ArtifactStore,
    ) -> Result<Vec<Artifact>> {
        if dependencies.is_empty() {
            return Ok(Vec::new());
        }
        self.ask(Request::ResolveArtifact(ResolveArtifactsRequest {
            artifacts: dependencies.into(),
            preferred_urns: Vec::new(),
        }))
        .await?;
        let Some(Response::ResolveArtifactResponse(resolved)) = self.answer().await?.response else {
            bail!("the client did not resolve its artifacts");
        };
        let mut artifacts = Vec::new();
        for offered in resolved.replacements {
            artifacts.push(self.fetch(offered, store).await?);
        }
        Ok(artifacts)
    }

    async fn fetch(&mut self, offered: ArtifactInformation, store: &ArtifactStore) -> Result<Artifact> {
        check_name(&offered)?;
        let payload = offered.type_payload.clone();
        let (name, declared_hash) = match offered.type_urn.as_str() {
            urn::artifact_type::FILE => {
                ArtifactFilePayload::decode(payload).map(|file| (file.path, file.sha256))?
            }
            urn::artifact_type::URL => {
                ArtifactUrlPayload::decode(payload).map(|url| (url.url, url.sha256))?
            }
            other => (other.into(), String::new()),
        };
        let download = async {
            self.ask(Request::GetArtifact(GetArtifactRequest { artifact: Some(offered.clone()) })).await?;
            let mut upload = store.start_upload()?;
            loop {
                let answer = self.answer().await?;
                if let Some(Response::GetArtifactResponse(chunk)) = answer.response {
                    upload.write(&chunk.data).await?;
                }
                if answer.is_last {
                    return anyhow::Ok(store.finish_upload(upload).await?);
                }
            }
        };
        let file = download.await.with_context(|| format!("cannot stage the artifact '{name}'"))?;
        ensure!(
            declared_hash.is_empty() || declared_hash.eq_ignore_ascii_case(&file.sha256),
            "the artifact '{name}' has SHA-256 {}, but the pipeline declares {declared_hash}",
            file.sha256
        );
        Ok(Artifact::new(file, offered))
    }

    async fn ask(&self, request: Request) -> Result<()> {
        self.requests
            .send(Ok(ArtifactRequestWrapper { request: Some(request) }))
            .await
            .context("the client left")
    }

    async fn answer(&mut self) -> Result<ArtifactResponseWrapper> {
        self.responses.message().await?.context("the client left")
    }
}
