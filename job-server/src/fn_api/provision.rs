//! What a worker asks for before it starts: its options, its endpoints and its files.

use futures::{StreamExt, TryStreamExt};
use gantry_proto::fn_api::provision_service_server::ProvisionService;
use gantry_proto::fn_api::{GetProvisionInfoRequest, GetProvisionInfoResponse, ProvisionInfo};
use gantry_proto::job::artifact_retrieval_service_server::ArtifactRetrievalService;
use gantry_proto::job::{
    GetArtifactRequest, GetArtifactResponse, ResolveArtifactsRequest, ResolveArtifactsResponse,
};
use gantry_proto::pipeline::ApiServiceDescriptor;
use gantry_proto::urn::protocol;
use tokio_util::io::ReaderStream;
use tonic::{Request, Response, Status};

use super::Workers;
use super::streams::{Outbound, Reply};
use crate::artifacts::packages;

const CAPABILITIES: [&str; 4] = [
    protocol::CONTROL_RESPONSE_ELEMENTS_EMBEDDING,
    protocol::MONITORING_INFO_SHORT_IDS,
    protocol::MULTIMAP_KEYS_VALUES_SIDE_INPUT,
    // `StateApi` takes a bundle's reads and writes together.
    "gantry:protocol:state_batches:v1",
];
const CHUNK_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl ProvisionService for Workers {
    async fn get_provision_info(
        &self,
        request: Request<GetProvisionInfoRequest>,
    ) -> Result<Response<GetProvisionInfoResponse>, Status> {
        let worker = self.caller(&request)?;
        let assignment = &worker.assignment;
        let needed = assignment
            .artifacts
            .iter()
            .filter(|artifact| !(worker.setup.has_packages && packages::is_instruction(artifact)));
        let packages_key = assignment
            .packages_key
            .clone()
            .filter(|_| !worker.setup.has_packages)
            .map(|key| ("gantry_packages_key".into(), key));
        let (job, endpoint) = (&assignment.job, Some(ApiServiceDescriptor::at(&worker.url)));
        let info = ProvisionInfo {
            pipeline_options: Some(job.options.all.clone()),
            status_endpoint: endpoint.clone(),
            logging_endpoint: endpoint.clone(),
            artifact_endpoint: endpoint.clone(),
            control_endpoint: endpoint,
            dependencies: needed.map(|artifact| artifact.info.clone()).collect(),
            runner_capabilities: CAPABILITIES.map(Into::into).into(),
            metadata: [("job_id", &*job.id), ("job_name", &job.name)]
                .map(|(name, value)| (name.into(), value.into()))
                .into_iter()
                .chain(packages_key)
                .collect(),
            ..Default::default()
        };
        Ok(Response::new(GetProvisionInfoResponse { info: Some(info) }))
    }
}

#[tonic::async_trait]
impl ArtifactRetrievalService for Workers {
    async fn resolve_artifacts(
        &self,
        request: Request<ResolveArtifactsRequest>,
    ) -> Result<Response<ResolveArtifactsResponse>, Status> {
        self.caller(&request)?;
        Ok(Response::new(ResolveArtifactsResponse { replacements: request.into_inner().artifacts }))
    }

    type GetArtifactStream = Outbound<GetArtifactResponse>;

    async fn get_artifact(&self, request: Request<GetArtifactRequest>) -> Reply<GetArtifactResponse> {
        let assignment = self.caller(&request)?.assignment.clone();
        // Boot programs rewrite the role before they ask.
        let wanted = request.into_inner().artifact.unwrap_or_default().type_payload;
        let artifact = assignment.artifacts.iter().find(|artifact| artifact.info.type_payload == wanted);
        let artifact =
            artifact.ok_or_else(|| Status::not_found("this worker's environment has no such artifact"))?;
        let chunks =
            ReaderStream::with_capacity(tokio::fs::File::open(&artifact.file.path).await?, CHUNK_BYTES);
        Ok(Response::new(chunks.map_ok(|data| GetArtifactResponse { data }).map_err(Status::from).boxed()))
    }
}
