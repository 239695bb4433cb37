//! The gRPC methods of the Job API and of artifact staging.

mod java_polls;
mod streams;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use gantry_proto::job::artifact_staging_service_server::ArtifactStagingService;
use gantry_proto::job::job_service_server::JobService;
use gantry_proto::job::{self as pb, ArtifactRequestWrapper, ArtifactResponseWrapper};
use gantry_proto::pipeline::ApiServiceDescriptor;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codegen::http::Uri;
use tonic::{Request, Response, Status, Streaming};

use super::{Registry, StagingEndpoint, feed};
use crate::artifacts::Uploader;
use crate::engine::offload;
use crate::options::Options;

pub type Reply<T> = Result<Response<T>, Status>;

pub fn refusal(error: anyhow::Error) -> Status {
    Status::invalid_argument(format!("{error:#}"))
}

#[derive(Clone)]
pub struct Service {
    pub registry: Arc<Registry>,
    pub staging: StagingEndpoint,
}

#[tonic::async_trait]
impl JobService for Service {
    async fn prepare(&self, request: Request<pb::PrepareJobRequest>) -> Reply<pb::PrepareJobResponse> {
        let endpoint = match &self.staging {
            StagingEndpoint::Fixed(endpoint) => Some(endpoint.clone()),
            StagingEndpoint::AsDialled => {
                request.extensions().get::<Uri>().and_then(Uri::authority).map(ToString::to_string)
            }
        };
        let endpoint = endpoint.ok_or_else(|| {
            Status::invalid_argument("the request does not say which address it was sent to")
        })?;
        let registry = self.registry.clone();
        let prepared = tokio::spawn(async move { registry.prepare(request.into_inner()).await }).await;
        let (preparation_id, staging_session_token) =
            prepared.map_err(|error| Status::internal(format!("planning failed: {error}")))??;
        let artifact_staging_endpoint = Some(ApiServiceDescriptor::at(endpoint));
        Ok(Response::new(pb::PrepareJobResponse {
            preparation_id,
            artifact_staging_endpoint,
            staging_session_token,
        }))
    }

    async fn run(&self, request: Request<pb::RunJobRequest>) -> Reply<pb::RunJobResponse> {
        let job_id = request.get_ref().preparation_id.clone();
        let (registry, id) = (self.registry.clone(), job_id.clone());
        // A client that hangs up must not leave an update half done.
        tokio::spawn(async move { registry.run(&id).await })
            .await
            .map_err(|error| Status::internal(error.to_string()))??;
        if let Ok(job) = self.registry.get(&job_id) {
            java_polls::note_run(&job, request.metadata());
        }
        Ok(Response::new(pb::RunJobResponse { job_id }))
    }

    async fn get_jobs(&self, _: Request<pb::GetJobsRequest>) -> Reply<pb::GetJobsResponse> {
        let registry = self.registry.clone();
        let job_info =
            offload(true, move || registry.recent(usize::MAX)).await.into_iter().map(|job| pb::JobInfo {
                job_id: job.id.clone(),
                job_name: job.name.clone(),
                pipeline_options: Some(job.options.masked()),
                state: job.state().state,
            });
        Ok(Response::new(pb::GetJobsResponse { job_info: job_info.collect() }))
    }

    async fn get_state(&self, request: Request<pb::GetJobStateRequest>) -> Reply<pb::JobStateEvent> {
        let job = self.registry.get(&request.get_ref().job_id)?;
        java_polls::hold_if_waiting(&job, request.metadata()).await;
        Ok(Response::new(job.state()))
    }

    async fn get_pipeline(
        &self,
        request: Request<pb::GetJobPipelineRequest>,
    ) -> Reply<pb::GetJobPipelineResponse> {
        let job = self.registry.get(&request.get_ref().job_id)?;
        Ok(Response::new(pb::GetJobPipelineResponse { pipeline: Some(job.shown_pipeline()) }))
    }

    async fn cancel(&self, request: Request<pb::CancelJobRequest>) -> Reply<pb::CancelJobResponse> {
        let job = self.registry.get(&request.get_ref().job_id)?;
        job.cancel();
        // Clients stop their LOOPBACK pool as soon as this returns, so the workers must be gone by then.
        feed::ended(job.subscribe()).await;
        Ok(Response::new(pb::CancelJobResponse { state: job.state().state }))
    }

    async fn drain(&self, request: Request<pb::DrainJobRequest>) -> Reply<pb::DrainJobResponse> {
        let job = self.registry.get(&request.get_ref().job_id)?;
        job.drain()?;
        Ok(Response::new(pb::DrainJobResponse { state: job.state().state }))
    }

    type GetStateStreamStream = BoxStream<'static, Result<pb::JobStateEvent, Status>>;

    async fn get_state_stream(
        &self,
        request: Request<pb::GetJobStateRequest>,
    ) -> Reply<Self::GetStateStreamStream> {
        let job = self.registry.get(&request.get_ref().job_id)?;
        Ok(Response::new(streams::states(&job).map(Ok).boxed()))
    }

    type GetMessageStreamStream = BoxStream<'static, Result<pb::JobMessagesResponse, Status>>;

    async fn get_message_stream(
        &self,
        request: Request<pb::JobMessagesRequest>,
    ) -> Reply<Self::GetMessageStreamStream> {
        let job = self.registry.get(&request.get_ref().job_id)?;
        Ok(Response::new(streams::messages(&job).map(Ok).boxed()))
    }

    async fn get_job_metrics(
        &self,
        request: Request<pb::GetJobMetricsRequest>,
    ) -> Reply<pb::GetJobMetricsResponse> {
        let metrics = self.registry.get(&request.get_ref().job_id)?.metric_results();
        Ok(Response::new(pb::GetJobMetricsResponse { metrics: Some(metrics) }))
    }

    async fn describe_pipeline_options(
        &self,
        _: Request<pb::DescribePipelineOptionsRequest>,
    ) -> Reply<pb::DescribePipelineOptionsResponse> {
        Ok(Response::new(pb::DescribePipelineOptionsResponse { options: Options::described() }))
    }
}

#[tonic::async_trait]
impl ArtifactStagingService for Service {
    type ReverseArtifactRetrievalServiceStream = ReceiverStream<Result<ArtifactRequestWrapper, Status>>;

    async fn reverse_artifact_retrieval_service(
        &self,
        request: Request<Streaming<ArtifactResponseWrapper>>,
    ) -> Reply<Self::ReverseArtifactRetrievalServiceStream> {
        let (requests, outbound) = mpsc::channel(1);
        let (registry, mut client) =
            (self.registry.clone(), Uploader { requests, responses: request.into_inner() });
        tokio::spawn(async move {
            if let Err(status) = registry.stage(&mut client).await {
                let _ = client.requests.send(Err(status)).await;
            }
        });
        Ok(Response::new(outbound.into()))
    }
}
