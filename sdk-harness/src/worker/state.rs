//! The state streams, and a bundle's blocking view of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use gantry_proto::fn_api::beam_fn_state_client::BeamFnStateClient;
use gantry_proto::fn_api::state_key::Type as StateKey;
use gantry_proto::fn_api::state_request::Request;
use gantry_proto::fn_api::state_response::Response;
use gantry_proto::fn_api::{self as pb, StateGetResponse, StateRequest, StateResponse};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Worker;
use super::bundle::Bundle;
use crate::rpc;

#[derive(Default)]
pub struct StateClients {
    streams: Mutex<HashMap<String, mpsc::UnboundedSender<StateRequest>>>,
    waiting: Mutex<HashMap<String, oneshot::Sender<StateResponse>>>,
    requests_made: AtomicU64,
}

pub struct State<'a> {
    bundle: &'a Bundle,
    stream: mpsc::UnboundedSender<StateRequest>,
}

impl Bundle {
    pub fn state(&self) -> Result<State<'_>> {
        let endpoint = self.stage()?.descriptor.state_api_service_descriptor.as_ref();
        let (address, worker) =
            (&endpoint.context("the runner offers this stage no state service")?.url, &self.worker);
        let mut streams = worker.state.streams.lock();
        let stream = streams.entry(address.clone()).or_insert_with(|| {
            let (sender, outbound) = mpsc::unbounded_channel();
            worker.spawn_vital("state", exchange(worker.clone(), address.clone(), outbound));
            sender
        });
        Ok(State { bundle: self, stream: stream.clone() })
    }
}

impl State<'_> {
    pub fn get(&self, key: &StateKey, continuation_token: Bytes) -> Result<StateGetResponse> {
        match self.wait(self.send(key.clone(), Request::Get(pb::StateGetRequest { continuation_token })))? {
            Some(Response::Get(page)) => Ok(page),
            _ => bail!("the runner answered a read of state with something else"),
        }
    }

    pub fn get_all(&self, key: &StateKey) -> Result<Vec<u8>> {
        let (mut all, mut continuation) = (Vec::new(), Bytes::new());
        loop {
            let page = self.get(key, continuation)?;
            all.extend_from_slice(&page.data);
            continuation = page.continuation_token;
            if continuation.is_empty() {
                return Ok(all);
            }
        }
    }

    /// Sends them all before it waits for any. The runner applies them in order.
    pub fn write(&self, writes: impl IntoIterator<Item = (StateKey, Request)>) -> Result<()> {
        let answers: Vec<_> = writes.into_iter().map(|(key, request)| self.send(key, request)).collect();
        answers.into_iter().try_for_each(|answer| self.wait(answer).map(drop))
    }

    fn send(&self, key: StateKey, request: Request) -> oneshot::Receiver<StateResponse> {
        let (clients, (answerer, answer)) = (&self.bundle.worker.state, oneshot::channel());
        let id = clients.requests_made.fetch_add(1, Relaxed).to_string();
        clients.waiting.lock().insert(id.clone(), answerer);
        // A closed stream stops the worker, which ends the wait.
        let _ = self.stream.send(StateRequest {
            id,
            instruction_id: self.bundle.id.clone(),
            state_key: Some(pb::StateKey { r#type: Some(key) }),
            request: Some(request),
        });
        answer
    }

    fn wait(&self, answer: oneshot::Receiver<StateResponse>) -> Result<Option<Response>> {
        let answer = self.bundle.worker.wait(answer)??;
        ensure!(answer.error.is_empty(), "the runner refused a state request: {}", answer.error);
        Ok(answer.response)
    }
}

async fn exchange(
    worker: Arc<Worker>,
    address: String,
    outbound: mpsc::UnboundedReceiver<StateRequest>,
) -> Result<()> {
    let mut client = BeamFnStateClient::new(worker.connect(&address).await?)
        .max_decoding_message_size(rpc::LARGEST_MESSAGE);
    let mut inbound =
        client.state(UnboundedReceiverStream::new(outbound)).await.map_err(rpc::reason)?.into_inner();
    while let Some(response) = inbound.message().await.map_err(rpc::reason)? {
        if let Some(answerer) = worker.state.waiting.lock().remove(&response.id) {
            let _ = answerer.send(response);
        }
    }
    Ok(())
}
