//! The data streams, which all of a worker's bundles share.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use gantry_proto::fn_api::Elements;
use gantry_proto::fn_api::beam_fn_data_client::BeamFnDataClient;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Worker;
use crate::rpc;

/// A bundle whose queue is full holds up the input of the others.
const QUEUED_CHUNKS: usize = 64;
const QUEUED_MESSAGES: usize = 8;

pub struct Chunk {
    pub transform_id: String,
    /// Absent for elements.
    pub timer_family: Option<String>,
    pub bytes: Bytes,
    pub is_last: bool,
}

/// Made by whichever comes first: a bundle's instruction or its data.
struct Inbox {
    sender: mpsc::Sender<Chunk>,
    receiver: Option<mpsc::Receiver<Chunk>>,
}

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(QUEUED_CHUNKS);
        Self { sender, receiver: Some(receiver) }
    }
}

#[derive(Default)]
pub struct DataPlane {
    streams: Mutex<HashMap<String, mpsc::Sender<Elements>>>,
    inboxes: Mutex<HashMap<String, Inbox>>,
}

impl DataPlane {
    /// Once the receiver is dropped, whatever else comes for the instruction is discarded.
    pub fn receive(&self, instruction_id: &str) -> Result<mpsc::Receiver<Chunk>> {
        let receiver = self.inboxes.lock().entry(instruction_id.into()).or_default().receiver.take();
        receiver.context("the runner used an instruction id twice")
    }

    /// For an instruction that has had all its input.
    pub fn forget(&self, instruction_id: &str) {
        self.inboxes.lock().remove(instruction_id);
    }

    async fn deliver(&self, instruction_id: String, chunk: Chunk) {
        let inbox = self.inboxes.lock().entry(instruction_id).or_default().sender.clone();
        let _ = inbox.send(chunk).await;
    }
}

impl Worker {
    /// Opens the stream to this address, the first time.
    pub(super) fn data_stream(self: &Arc<Self>, address: &str) -> mpsc::Sender<Elements> {
        let mut streams = self.data.streams.lock();
        let stream = streams.entry(address.into()).or_insert_with(|| {
            let (sender, outbound) = mpsc::channel(QUEUED_MESSAGES);
            self.spawn_vital("data", exchange(self.clone(), address.into(), outbound));
            sender
        });
        stream.clone()
    }
}

async fn exchange(worker: Arc<Worker>, address: String, outbound: mpsc::Receiver<Elements>) -> Result<()> {
    let mut client = BeamFnDataClient::new(worker.connect(&address).await?)
        .max_decoding_message_size(rpc::LARGEST_MESSAGE);
    let mut inbound = client.data(ReceiverStream::new(outbound)).await.map_err(rpc::reason)?.into_inner();
    while let Some(Elements { data, timers }) = inbound.message().await.map_err(rpc::reason)? {
        for data in data {
            let chunk = Chunk {
                transform_id: data.transform_id,
                timer_family: None,
                bytes: data.data,
                is_last: data.is_last,
            };
            worker.data.deliver(data.instruction_id, chunk).await;
        }
        for timers in timers {
            let chunk = Chunk {
                transform_id: timers.transform_id,
                timer_family: Some(timers.timer_family_id),
                bytes: timers.timers,
                is_last: timers.is_last,
            };
            worker.data.deliver(timers.instruction_id, chunk).await;
        }
    }
    Ok(())
}
