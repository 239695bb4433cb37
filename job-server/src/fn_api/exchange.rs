//! One bundle's traffic with its worker: the request, the data both ways, and the response.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use gantry_core::bundle::StateApi;
use gantry_core::plan::{DescriptorId, SOURCE_PORT, sink_index};
use gantry_core::{Error, Result};
use gantry_proto::fn_api::elements::{Data, Timers};
use gantry_proto::fn_api::instruction_request::Request;
use gantry_proto::fn_api::instruction_response::Response;
use gantry_proto::fn_api::process_bundle_request::CacheToken;
use gantry_proto::fn_api::process_bundle_split_request::DesiredSplit;
use gantry_proto::fn_api::{
    Elements, ProcessBundleRequest, ProcessBundleResponse, ProcessBundleSplitRequest,
};
use tokio::sync::mpsc;

use super::Worker;

/// Where the worker's streams deliver to a bundle.
#[derive(Clone)]
pub(super) struct Inbox {
    pub chunks: mpsc::Sender<Chunk>,
    pub state: Option<Arc<StateApi>>,
}

pub(super) enum Chunk {
    Data(Data),
    Timers(Timers),
}

impl Chunk {
    pub fn all_in(elements: Elements) -> impl Iterator<Item = Self> {
        elements.data.into_iter().map(Self::Data).chain(elements.timers.into_iter().map(Self::Timers))
    }

    pub fn instruction_id(&self) -> &str {
        match self {
            Self::Data(data) => &data.instruction_id,
            Self::Timers(timers) => &timers.instruction_id,
        }
    }
}

pub enum Received {
    Data {
        sink: usize,
        bytes: Bytes,
    },
    Timers {
        family: usize,
        bytes: Bytes,
    },
    /// Comes last, after all output.
    Response(ProcessBundleResponse),
}

pub struct Exchange {
    pub sender: Sender,
    chunks: mpsc::Receiver<Chunk>,
    embedded: VecDeque<Chunk>,
    call: Option<BoxFuture<'static, Result<Response>>>,
    response: Option<ProcessBundleResponse>,
    sinks: usize,
    /// Sinks, and then timer families, that have sent their terminator.
    ended: HashSet<usize>,
}

#[derive(Clone)]
pub struct Sender {
    worker: Arc<Worker>,
    pub instruction_id: String,
    /// Transform and family.
    timer_families: Vec<(String, String)>,
}

impl Exchange {
    /// With `whole_input`, its elements and timers ride in the request, and nothing more is sent.
    pub fn start(
        worker: &Arc<Worker>,
        descriptor: DescriptorId,
        state: Option<Arc<StateApi>>,
        cache_tokens: Vec<CacheToken>,
        whole_input: Option<(Bytes, Vec<Vec<u8>>)>,
    ) -> Self {
        let instruction_id = Worker::new_instruction_id();
        let stateful = state.as_ref().and_then(|state| state.node().stateful());
        let timer_families = stateful.iter().flat_map(|stateful| {
            stateful.timer_families.iter().map(|family| (stateful.transform_id.clone(), family.name.clone()))
        });
        let sender = Sender {
            worker: worker.clone(),
            instruction_id: instruction_id.clone(),
            timer_families: timer_families.collect(),
        };
        let (inbox, chunks) = mpsc::channel(2);
        worker.bundles.lock().insert(instruction_id.clone(), Inbox { chunks: inbox, state });
        let request = ProcessBundleRequest {
            process_bundle_descriptor_id: worker.descriptor_id(descriptor),
            cache_tokens,
            elements: whole_input.map(|(bytes, timers)| sender.last_message(bytes, timers)),
            ..Default::default()
        };
        let call = Some(worker.call_as(instruction_id, Request::ProcessBundle(request)).boxed());
        let sinks = worker.assignment.plan.descriptors.get(descriptor.0).map_or(1, |planned| planned.sinks);
        Self { sender, chunks, embedded: VecDeque::new(), call, response: None, sinks, ended: HashSet::new() }
    }

    /// Runs a small bundle with one sink, and returns its output.
    pub async fn ask(worker: &Arc<Worker>, descriptor: DescriptorId, question: Vec<u8>) -> Result<Vec<u8>> {
        let mut exchange = Self::start(worker, descriptor, None, Vec::new(), None);
        let sender = exchange.sender.clone();
        let receive = async {
            let mut answer = Vec::new();
            while let Received::Data { bytes, .. } = exchange.receive().await? {
                answer.extend_from_slice(&bytes);
            }
            Ok(answer)
        };
        tokio::try_join!(sender.send_last(question.into(), Vec::new()), receive).map(|((), answer)| answer)
    }

    /// Safe to cancel. The response and the terminators may arrive in either order.
    pub async fn receive(&mut self) -> Result<Received> {
        loop {
            let is_complete = self.ended.len() == self.sinks + self.sender.timer_families.len();
            if let Some(response) = self.response.take_if(|_| is_complete && self.embedded.is_empty()) {
                return Ok(Received::Response(response));
            }
            let chunk = match self.embedded.pop_front() {
                Some(chunk) => chunk,
                None => tokio::select! {
                    biased;
                    Some(chunk) = self.chunks.recv() => chunk,
                    Some(response) = futures::future::OptionFuture::from(self.call.as_mut()) => {
                        self.call = None;
                        let Response::ProcessBundle(mut response) = response? else {
                            return Err(Error::Worker("the SDK answered a bundle with another kind of response".into()));
                        };
                        self.embedded.extend(Chunk::all_in(response.elements.take().unwrap_or_default()));
                        self.response = Some(response);
                        continue;
                    }
                    error = self.sender.worker.death() => return Err(error),
                },
            };
            if let Some(received) = self.accept(chunk)? {
                return Ok(received);
            }
        }
    }

    fn accept(&mut self, chunk: Chunk) -> Result<Option<Received>> {
        let unknown =
            |port: &str| Error::Worker(format!("the SDK wrote to '{port}', which this stage does not have"));
        let (output, is_last, is_empty, received) = match chunk {
            Chunk::Data(Data { transform_id, data: bytes, is_last, .. }) => {
                let sink = sink_index(&transform_id)
                    .filter(|sink| *sink < self.sinks)
                    .ok_or_else(|| unknown(&transform_id))?;
                (sink, is_last, bytes.is_empty(), Received::Data { sink, bytes })
            }
            Chunk::Timers(Timers { timer_family_id: id, timers: bytes, is_last, .. }) => {
                let family = self
                    .sender
                    .timer_families
                    .iter()
                    .position(|(_, name)| *name == id)
                    .ok_or_else(|| unknown(&id))?;
                (self.sinks + family, is_last, bytes.is_empty(), Received::Timers { family, bytes })
            }
        };
        self.ended.extend(is_last.then_some(output));
        Ok((!is_empty).then_some(received))
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.sender.worker.bundles.lock().remove(&self.sender.instruction_id);
        // Nothing aborts a bundle, but this ends it soon. A worker in the submitter cannot be killed.
        if self.call.is_some() {
            drop(self.sender.split(0.0, 0));
        }
    }
}

impl Sender {
    /// `bytes` must be whole elements.
    pub async fn send(&self, bytes: Bytes) -> Result<()> {
        self.send_message(Elements { data: vec![self.data(bytes, false)], timers: Vec::new() }).await
    }

    /// Ends the input. `timers` has an entry for each family.
    pub async fn send_last(&self, bytes: Bytes, timers: Vec<Vec<u8>>) -> Result<()> {
        self.send_message(self.last_message(bytes, timers)).await
    }

    fn last_message(&self, bytes: Bytes, timers: Vec<Vec<u8>>) -> Elements {
        // Python ignores the bytes of a terminator. SDKs also differ in whether they take a message's
        // timers or its data first, which is harmless here because no key has both.
        let with_terminator = |bytes: Bytes| {
            [(bytes, false), (Bytes::new(), true)]
                .into_iter()
                .filter(|(bytes, is_last)| *is_last || !bytes.is_empty())
        };
        let timers = self.timer_families.iter().zip(timers).flat_map(|((transform_id, family), encoded)| {
            with_terminator(encoded.into()).map(|(timers, is_last)| Timers {
                instruction_id: self.instruction_id.clone(),
                transform_id: transform_id.clone(),
                timer_family_id: family.clone(),
                timers,
                is_last,
            })
        });
        let data = with_terminator(bytes).map(|(bytes, is_last)| self.data(bytes, is_last));
        Elements { data: data.collect(), timers: timers.collect() }
    }

    fn data(&self, data: Bytes, is_last: bool) -> Data {
        Data { instruction_id: self.instruction_id.clone(), transform_id: SOURCE_PORT.into(), data, is_last }
    }

    async fn send_message(&self, elements: Elements) -> Result<()> {
        tokio::select! {
            Ok(()) = self.worker.data.send((self.instruction_id.clone(), elements)) => Ok(()),
            error = self.worker.death() => Err(error),
        }
    }

    pub fn split(
        &self,
        fraction_of_remainder: f64,
        elements: usize,
    ) -> impl Future<Output = Result<Response>> + use<> {
        let desired = DesiredSplit {
            fraction_of_remainder,
            estimated_input_elements: elements as i64,
            allowed_split_points: Vec::new(),
        };
        let desired_splits = BTreeMap::from([(SOURCE_PORT.into(), desired)]);
        self.worker.call(Request::ProcessBundleSplit(ProcessBundleSplitRequest {
            instruction_id: self.instruction_id.clone(),
            desired_splits,
        }))
    }
}
