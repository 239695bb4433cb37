//! Files that travel between SDKs and runners: this program, and what other SDKs' transforms need.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use gantry_proto::job::artifact_retrieval_service_client::ArtifactRetrievalServiceClient;
use gantry_proto::job::artifact_retrieval_service_server::ArtifactRetrievalService;
use gantry_proto::job::{
    GetArtifactRequest, GetArtifactResponse, ResolveArtifactsRequest, ResolveArtifactsResponse,
};
use gantry_proto::pipeline::{ArtifactFilePayload, ArtifactInformation, ArtifactStagingToRolePayload};
use gantry_proto::urn::{artifact_role, artifact_type};
use prost::Message;
use sha2::{Digest, Sha256};
use tokio_util::io::ReaderStream;
use tonic::client::GrpcService;
use tonic::{Request, Response, Status};

use crate::rpc;

const WORKER_PROGRAM: &str = "gantry-rust-worker";
const CHUNK_BYTES: usize = 1 << 20;

fn file_payload(path: &Path, sha256: String) -> Bytes {
    ArtifactFilePayload { path: path.display().to_string(), sha256 }.encode_to_vec().into()
}

pub fn is_worker_program(artifact: &ArtifactInformation) -> bool {
    artifact.role_urn == artifact_role::STAGING_TO
        && ArtifactStagingToRolePayload::decode(&artifact.role_payload[..])
            .is_ok_and(|role| role.staged_name == WORKER_PROGRAM)
}

/// The local files that this process hands out. It refuses requests for any other.
#[derive(Clone, Default)]
pub struct Offered(HashMap<Bytes, PathBuf>);

impl Offered {
    pub fn add(&mut self, path: PathBuf, artifact: &ArtifactInformation) {
        self.0.insert(artifact.type_payload.clone(), path);
    }

    pub fn add_this_program(&mut self) -> Result<ArtifactInformation> {
        let path = std::env::current_exe()?;
        let artifact = ArtifactInformation {
            type_urn: artifact_type::FILE.into(),
            type_payload: file_payload(&path, String::new()),
            role_urn: artifact_role::STAGING_TO.into(),
            role_payload: ArtifactStagingToRolePayload { staged_name: WORKER_PROGRAM.into() }
                .encode_to_vec()
                .into(),
        };
        self.add(path, &artifact);
        Ok(artifact)
    }

    pub async fn read(
        &self,
        request: GetArtifactRequest,
    ) -> Result<BoxStream<'static, Result<GetArtifactResponse, Status>>, Status> {
        let path = self.0.get(&request.artifact.unwrap_or_default().type_payload);
        let file =
            tokio::fs::File::open(path.ok_or_else(|| Status::not_found("no such artifact was offered"))?)
                .await?;
        Ok(ReaderStream::with_capacity(file, CHUNK_BYTES)
            .map_ok(|data| GetArtifactResponse { data })
            .map_err(Status::from)
            .boxed())
    }
}

#[tonic::async_trait]
impl ArtifactRetrievalService for Offered {
    async fn resolve_artifacts(
        &self,
        request: Request<ResolveArtifactsRequest>,
    ) -> Result<Response<ResolveArtifactsResponse>, Status> {
        Ok(Response::new(ResolveArtifactsResponse { replacements: request.into_inner().artifacts }))
    }

    type GetArtifactStream = BoxStream<'static, Result<GetArtifactResponse, Status>>;

    async fn get_artifact(
        &self,
        request: Request<GetArtifactRequest>,
    ) -> Result<Response<Self::GetArtifactStream>, Status> {
        self.read(request.into_inner()).await.map(Response::new)
    }
}

/// Returns each file, and an artifact that describes the local copy.
pub async fn download<S>(
    client: ArtifactRetrievalServiceClient<S>,
    artifacts: Vec<ArtifactInformation>,
    folder: &Path,
) -> Result<Vec<(PathBuf, ArtifactInformation)>>
where
    S: GrpcService<tonic::body::Body>,
    S::ResponseBody:
        tonic::codegen::Body<Data = Bytes, Error: Into<tonic::codegen::StdError> + Send> + Send + 'static,
{
    let mut client = client.max_decoding_message_size(rpc::LARGEST_MESSAGE);
    let request = ResolveArtifactsRequest { artifacts, preferred_urns: Vec::new() };
    let resolved =
        client.resolve_artifacts(request).await.map_err(rpc::reason).context("cannot resolve artifacts")?;
    let mut copies = Vec::new();
    for artifact in resolved.into_inner().replacements {
        let (mut file, path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
        let chunks = client.get_artifact(GetArtifactRequest { artifact: Some(artifact.clone()) }).await;
        let (mut chunks, mut hasher) =
            (chunks.map_err(rpc::reason).context("cannot fetch an artifact")?.into_inner(), Sha256::new());
        while let Some(GetArtifactResponse { data }) = chunks.message().await.map_err(rpc::reason)? {
            hasher.update(&data);
            file.write_all(&data)?;
        }
        let sha256 = hex::encode(hasher.finalize());
        if artifact.type_urn == artifact_type::FILE {
            let ArtifactFilePayload { path, sha256: declared } = Message::decode(&artifact.type_payload[..])?;
            ensure!(
                declared.is_empty() || declared.eq_ignore_ascii_case(&sha256),
                "the artifact '{path}' has SHA-256 {sha256}, not {declared}"
            );
        }
        let type_payload = file_payload(&path, sha256);
        copies.push((
            path,
            ArtifactInformation { type_urn: artifact_type::FILE.into(), type_payload, ..artifact },
        ));
    }
    Ok(copies)
}
