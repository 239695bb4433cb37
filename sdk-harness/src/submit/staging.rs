//! Answers a runner's requests for a job's files.

use anyhow::Result;
use futures::TryStreamExt;
use gantry_proto::job::artifact_request_wrapper::Request;
use gantry_proto::job::artifact_response_wrapper::Response;
use gantry_proto::job::artifact_staging_service_client::ArtifactStagingServiceClient;
use gantry_proto::job::{ArtifactResponseWrapper, ResolveArtifactsResponse};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

use crate::artifacts::Offered;
use crate::rpc;

pub async fn offer(channel: Channel, staging_token: String, offered: &Offered) -> Result<()> {
    let (answers, outbound) = mpsc::channel(2);
    answers.send(ArtifactResponseWrapper { staging_token, ..Default::default() }).await?;
    let mut client = ArtifactStagingServiceClient::new(channel);
    let mut requests = client
        .reverse_artifact_retrieval_service(ReceiverStream::new(outbound))
        .await
        .map_err(rpc::reason)?
        .into_inner();
    // If the runner has hung up, the next request says why.
    let answer = async |response, is_last| {
        _ = answers
            .send(ArtifactResponseWrapper { response: Some(response), is_last, ..Default::default() })
            .await
    };
    while let Some(wrapper) = requests.message().await.map_err(rpc::reason)? {
        match wrapper.request {
            Some(Request::ResolveArtifact(request)) => {
                answer(
                    Response::ResolveArtifactResponse(ResolveArtifactsResponse {
                        replacements: request.artifacts,
                    }),
                    false,
                )
                .await
            }
            Some(Request::GetArtifact(request)) => {
                let mut chunks = offered.read(request).await.map_err(rpc::reason)?;
                while let Some(chunk) = chunks.try_next().await.map_err(rpc::reason)? {
                    answer(Response::GetArtifactResponse(chunk), false).await;
                }
                answer(Response::GetArtifactResponse(Default::default()), true).await;
            }
            None => {}
        }
    }
    Ok(())
}
