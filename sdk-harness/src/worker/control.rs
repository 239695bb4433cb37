//! Answers the runner's instructions.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use gantry_proto::fn_api::beam_fn_control_client::BeamFnControlClient;
use gantry_proto::fn_api::instruction_request::Request;
use gantry_proto::fn_api::instruction_response::Response;
use gantry_proto::fn_api::{self as pb, InstructionResponse};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::bundle::Bundle;
use super::stage::Stage;
use super::{Connection, Worker, current, monitoring};
use crate::rpc;

type Client = BeamFnControlClient<Connection>;

pub async fn serve(worker: Arc<Worker>) -> Result<()> {
    let connection = worker.connect(&worker.assignment.control).await?;
    let mut client = Client::new(connection).max_decoding_message_size(rpc::LARGEST_MESSAGE);
    let (responses, outbound) = mpsc::unbounded_channel();
    let mut requests =
        client.control(UnboundedReceiverStream::new(outbound)).await.map_err(rpc::reason)?.into_inner();
    while let Some(pb::InstructionRequest { instruction_id, request }) =
        requests.message().await.map_err(rpc::reason)?
    {
        // A split that follows at once must find the bundle, so it is listed before its thread starts.
        let bundle = match &request {
            Some(Request::ProcessBundle(request)) => {
                Some(Bundle::list(&worker, &instruction_id, request.clone()))
            }
            _ => None,
        };
        let (worker, client, responses) = (worker.clone(), client.clone(), responses.clone());
        tokio::task::spawn_blocking(move || {
            let outcome = current::catching_panics(|| match bundle {
                Some(bundle) => bundle.run(|id| stage(&worker, client, id)).map(Response::ProcessBundle),
                None => answer(&worker, request),
            });
            let _ = responses.send(match outcome {
                Ok(response) => {
                    InstructionResponse { instruction_id, response: Some(response), error: String::new() }
                }
                Err(error) => {
                    InstructionResponse { instruction_id, response: None, error: format!("{error:#}") }
                }
            });
        });
    }
    Ok(())
}

fn stage(worker: &Worker, mut client: Client, id: &str) -> Result<Arc<Stage>> {
    if let Some(stage) = worker.stages.lock().get(id) {
        return Ok(stage.clone());
    }
    let request = pb::GetProcessBundleDescriptorRequest { process_bundle_descriptor_id: id.into() };
    let descriptor = worker.wait(client.get_process_bundle_descriptor(request))?;
    let descriptor = descriptor.map_err(rpc::reason).context("cannot fetch the bundle's descriptor")?;
    let stage = Arc::new(Stage::new(descriptor.into_inner(), &worker.catalog)?);
    Ok(worker.stages.lock().entry(id.into()).or_insert(stage).clone())
}

/// Progress and split requests race with their bundle's end, and then get an empty answer.
fn answer(worker: &Worker, request: Option<Request>) -> Result<Response> {
    let running = |id: &String| worker.bundles.lock().get(id).cloned();
    Ok(match request {
        Some(Request::ProcessBundleProgress(request)) => {
            let monitoring_infos = running(&request.instruction_id).map(|bundle| monitoring::report(&bundle));
            let monitoring_infos = monitoring_infos.unwrap_or_default();
            Response::ProcessBundleProgress(pb::ProcessBundleProgressResponse {
                monitoring_data: worker.short_ids.shorten(&monitoring_infos),
                monitoring_infos,
                consuming_received_data: None,
            })
        }
        Some(Request::ProcessBundleSplit(mut request)) => Response::ProcessBundleSplit(
            match running(&request.instruction_id).zip(request.desired_splits.pop_first()) {
                Some((bundle, (source, desired))) => bundle.cursor.lock().split(source, &desired)?,
                None => Default::default(),
            },
        ),
        Some(Request::MonitoringInfos(request)) => {
            Response::MonitoringInfos(pb::MonitoringInfosMetadataResponse {
                monitoring_info: worker.short_ids.describe(request.monitoring_info_id),
            })
        }
        Some(Request::HarnessMonitoringInfos(_)) => Response::HarnessMonitoringInfos(Default::default()),
        Some(Request::FinalizeBundle(_)) => Response::FinalizeBundle(Default::default()),
        _ => bail!("the Rust SDK does not take this kind of instruction"),
    })
}
