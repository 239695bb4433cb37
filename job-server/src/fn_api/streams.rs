//! The control, data, state and status streams that a worker opens.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, future};
use gantry_core::Error;
use gantry_core::bundle::StateApi;
use gantry_core::plan::Sdk;
use gantry_core::state::entries;
use gantry_proto::fn_api::beam_fn_control_server::BeamFnControl;
use gantry_proto::fn_api::beam_fn_data_server::BeamFnData;
use gantry_proto::fn_api::beam_fn_state_server::BeamFnState;
use gantry_proto::fn_api::beam_fn_worker_status_server::BeamFnWorkerStatus;
use gantry_proto::fn_api::{self as pb, state_response};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::{ReceiverStream, UnboundedReceiverStream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming};

use super::exchange::{Chunk, Exchange};
use super::{WORKER_ID_HEADER, Worker, Workers};

pub type Outbound<T> = BoxStream<'static, Result<T, Status>>;
pub type Reply<T> = Result<Response<Outbound<T>>, Status>;

pub fn reply_until<T: 'static>(
    end: &CancellationToken,
    messages: impl Stream<Item = T> + Send + 'static,
) -> Reply<T> {
    Ok(Response::new(messages.map(Ok).take_until(end.clone().cancelled_owned()).boxed()))
}

/// A worker's messages, up to the first error.
pub fn received<T>(request: Request<Streaming<T>>) -> impl Stream<Item = T> {
    tokio_stream::StreamExt::map_while(request.into_inner(), Result::ok)
}

/// Runs the reader of a stream that the worker cannot do without.
fn read_vital(worker: Arc<Worker>, reader: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(async move {
        worker.dead.run_until_cancelled(reader).await;
        worker.disconnected.cancel();
    });
}

fn already_connected() -> Status {
    Status::already_exists("this worker has connected before; a restarted worker needs a new id")
}

#[tonic::async_trait]
impl BeamFnControl for Workers {
    type ControlStream = Outbound<pb::InstructionRequest>;

    async fn control(
        &self,
        request: Request<Streaming<pb::InstructionResponse>>,
    ) -> Reply<pb::InstructionRequest> {
        let worker = self.caller(&request)?;
        let requests = worker.unclaimed.lock().control.take().ok_or_else(already_connected)?;
        let reader = worker.clone();
        read_vital(
            worker.clone(),
            received(request).for_each(move |response| {
                reader.on_response(response);
                future::ready(())
            }),
        );
        worker.connected.cancel();
        // Requests that are still queued go out first.
        let (mut requests, dismissed) = (UnboundedReceiverStream::new(requests), worker.dismissed.clone());
        let mut dismissed = Box::pin(dismissed.cancelled_owned());
        let until_dismissed =
            futures::stream::poll_fn(move |context| match requests.poll_next_unpin(context) {
                std::task::Poll::Pending => dismissed.as_mut().poll(context).map(|()| None),
                ready => ready,
            });
        Ok(Response::new(until_dismissed.map(Ok).boxed()))
    }

    async fn get_process_bundle_descriptor(
        &self,
        request: Request<pb::GetProcessBundleDescriptorRequest>,
    ) -> Result<Response<pb::ProcessBundleDescriptor>, Status> {
        let askers = if request.metadata().contains_key(WORKER_ID_HEADER) {
            vec![self.caller(&request)?]
        } else {
            self.all()
        };
        let descriptor = askers
            .iter()
            .find_map(|worker| worker.descriptor(&request.get_ref().process_bundle_descriptor_id));
        descriptor.map(Response::new).ok_or_else(|| Status::not_found("there is no such descriptor"))
    }
}

#[tonic::async_trait]
impl BeamFnData for Workers {
    type DataStream = Outbound<pb::Elements>;

    async fn data(&self, request: Request<Streaming<pb::Elements>>) -> Reply<pb::Elements> {
        let worker = self.caller(&request)?;
        let outbound = worker.unclaimed.lock().data.take().ok_or_else(already_connected)?;
        let reader = worker.clone();
        read_vital(worker.clone(), async move {
            let mut chunks = std::pin::pin!(
                received(request).flat_map(|elements| futures::stream::iter(Chunk::all_in(elements)))
            );
            while let Some(chunk) = chunks.next().await {
                let inbox =
                    reader.bundles.lock().get(chunk.instruction_id()).map(|inbox| inbox.chunks.clone());
                // Output of a bundle that has already failed goes nowhere.
                if let Some(inbox) = inbox {
                    let _ = inbox.send(chunk).await;
                }
            }
            reader.data_ended.cancel();
        });
        // Input for a bundle that failed before it read anything would clog the worker's queues.
        let end = worker.dead.clone();
        let live = move |(bundle, elements): (String, _)| {
            future::ready(worker.bundles.lock().contains_key(&bundle).then_some(elements))
        };
        reply_until(&end, ReceiverStream::new(outbound).filter_map(live))
    }
}

#[tonic::async_trait]
impl BeamFnState for Workers {
    type StateStream = Outbound<pb::StateResponse>;

    async fn state(&self, request: Request<Streaming<pb::StateRequest>>) -> Reply<pb::StateResponse> {
        let worker = self.caller(&request)?;
        let end = worker.dead.clone();
        // One at a time, because the order of writes matters.
        let responses = received(request).then(move |request| {
            let state =
                worker.bundles.lock().get(&request.instruction_id).and_then(|inbox| inbox.state.clone());
            let worker = worker.clone();
            async move {
                let id = request.id.clone();
                match serve_state(&worker, state, request).await {
                    Ok(response) => pb::StateResponse { id, response: Some(response), ..Default::default() },
                    Err(error) => pb::StateResponse { id, error: error.to_string(), ..Default::default() },
                }
            }
        });
        reply_until(&end, responses)
    }
}

async fn serve_state(
    worker: &Arc<Worker>,
    state: Option<Arc<StateApi>>,
    request: pb::StateRequest,
) -> gantry_core::Result<state_response::Response> {
    let state = state.ok_or_else(|| Error::Worker("this bundle has ended".into()))?;
    let splitter = state.value_splitter(&request);
    let mut response =
        crate::engine::offload(StateApi::is_bulky(&request), move || state.serve(&request)).await?;
    if let (Some(splitter), state_response::Response::Get(page)) = (splitter, &mut response) {
        let mut counted = Vec::new();
        for entry in entries::uncounted(&page.data)? {
            entry.put(&Exchange::ask(worker, splitter, entry.values.into()).await?, &mut counted)?;
        }
        page.data = counted.into();
    }
    Ok(response)
}

#[tonic::async_trait]
impl BeamFnWorkerStatus for Workers {
    type WorkerStatusStream = Outbound<pb::WorkerStatusRequest>;

    async fn worker_status(
        &self,
        request: Request<Streaming<pb::WorkerStatusResponse>>,
    ) -> Reply<pb::WorkerStatusRequest> {
        let worker = self.caller(&request)?;
        let (asker, mut askers) = mpsc::channel::<oneshot::Sender<String>>(1);
        worker.status_requests.set(asker).map_err(|_| already_connected())?;
        let (requests, outbound) = mpsc::channel(1);
        let relay = async move {
            let mut responses = std::pin::pin!(received(request));
            let mut waiting: Vec<oneshot::Sender<String>> = Vec::new();
            loop {
                tokio::select! {
                    Some(asker) = askers.recv() => {
                        waiting.retain(|earlier| !earlier.is_closed());
                        waiting.push(asker);
                        let _ = requests.try_send(pb::WorkerStatusRequest { id: Worker::new_instruction_id() });
                    }
                    response = responses.next() => {
                        let Some(status) = response.map(|answer| answer.status_info + &answer.error) else { return };
                        waiting.drain(..).for_each(|asker| _ = asker.send(status.clone()));
                    }
                }
            }
        };
        tokio::spawn(worker.dead.clone().run_until_cancelled_owned(relay));
        // Java waits for this stream to end before it tears down. Python would reconnect.
        let is_python = Sdk::of(Some(worker.environment())) == Sdk::Python;
        reply_until(if is_python { &worker.dead } else { &worker.dismissed }, ReceiverStream::new(outbound))
    }
}
