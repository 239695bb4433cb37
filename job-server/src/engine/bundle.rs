//! One attempt at a bundle on a worker: feeds it, takes its output, splits it and finalizes it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, OptionFuture};
use gantry_core::bundle::{Bundle, Input, read_split};
use gantry_core::plan::{Node, NodeId};
use gantry_core::scheduler::SplitRequest;
use gantry_core::store::{PAGE_BYTES, Slice};
use gantry_core::task::{BundleInput, BundleWork, Split, TaskId};
use gantry_core::{Result, metrics};
use gantry_proto::fn_api::instruction_request::Request;
use gantry_proto::fn_api::instruction_response::Response;
use gantry_proto::fn_api::{FinalizeBundleRequest, ProcessBundleProgressRequest, ProcessBundleResponse};
use tokio::sync::{mpsc, oneshot};

use super::events::{Event, Success};
use super::tasks::{Context, HEAVY_BYTES};
use super::{offload, wall_clock};
use crate::fn_api::{Exchange, Received, Sender, Worker};
use crate::jobs::Importance;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// Reports the outcome itself, unless it returns an error.
pub async fn run(
    context: &Arc<Context>,
    (task, node): (TaskId, NodeId),
    work: BundleWork,
    worker: &Arc<Worker>,
    split_requests: mpsc::UnboundedReceiver<SplitRequest>,
) -> Result<()> {
    let is_stateful = matches!(work.input, BundleInput::Stateful { .. });
    let shared = context.clone();
    let (bundle, input) =
        offload(is_stateful, move || Bundle::open(&shared.plan, node, work, &shared.store)).await?;
    let descriptor = input.descriptor;
    let mut attempt = Attempt { context, task, node, worker, checkpoint: None, must_redo: false };
    let (bundle, mut response, instruction_id) = if input.is_empty() {
        (bundle, ProcessBundleResponse::default(), String::new())
    } else {
        attempt.process(bundle, input, split_requests).await?
    };
    if attempt.must_redo {
        context.report(Event::Redo(task));
        return Ok(());
    }

    // This can fail, so it comes before the bundle's state is applied.
    let report = worker.spell_out(response.monitoring_infos, response.monitoring_data).await?;
    let residuals = std::mem::take(&mut response.residual_roots);
    let commit = offload(is_stateful, move || bundle.commit(&residuals, wall_clock())).await?;

    worker.has_done_work.store(true, Relaxed);
    let (durable, is_durable) = response.requires_finalization.then(oneshot::channel).unzip();
    let report = metrics::from_worker(report, &context.plan, descriptor);
    context.report(Event::Succeeded(
        task,
        Box::new(Success { commit, report, stop: attempt.checkpoint, durable }),
    ));

    if let Some(is_durable) = is_durable
        && is_durable.await.is_ok()
        && let Err(error) =
            worker.call(Request::FinalizeBundle(FinalizeBundleRequest { instruction_id })).await
    {
        // The model promises only a best effort, and the bundle's output is already durable.
        context.job.log(
            Importance::JobMessageWarning,
            format!("A bundle of '{}' was not finalized: {error}", context.plan[node].name),
        );
    }
    Ok(())
}

struct Attempt<'a> {
    context: &'a Arc<Context>,
    task: TaskId,
    node: NodeId,
    worker: &'a Arc<Worker>,
    checkpoint: Option<Split>,
    must_redo: bool,
}

impl Attempt<'_> {
    async fn process(
        &mut self,
        mut bundle: Bundle,
        mut input: Input,
        mut split_requests: mpsc::UnboundedReceiver<SplitRequest>,
    ) -> Result<(Bundle, ProcessBundleResponse, String)> {
        let state = bundle.state_api();
        let cache_tokens = state.cache_tokens(input.user_state_token)?;
        let bytes: usize = input.elements.iter().map(|slice| slice.block.bytes()).sum();
        let is_embedded = bytes + input.timers.iter().map(Vec::len).sum::<usize>() <= HEAVY_BYTES
            && self.worker.takes_embedded_input();
        let whole_input = if is_embedded {
            Some((load(&input.elements, &self.context.plan[self.node])?, std::mem::take(&mut input.timers)))
        } else {
            None
        };
        let mut exchange =
            Exchange::start(self.worker, input.descriptor, Some(state), cache_tokens, whole_input);
        let sender = exchange.sender.clone();
        let mut progress =
            watch_progress(self.context, self.task, self.worker, &sender, input.descriptor).boxed();
        let mut feeding = if is_embedded {
            Fuse::terminated()
        } else {
            feed(self.context, self.node, &sender, input).boxed().fuse()
        };
        let mut splitting: Option<BoxFuture<(SplitRequest, Result<Response>)>> = None;
        let response = loop {
            tokio::select! {
                fed = &mut feeding => fed?,
                received = exchange.receive() => match received? {
                    Received::Data { sink, bytes } => {
                        bundle = offload(bytes.len() > HEAVY_BYTES, move || bundle.write(sink, &bytes).map(|()| bundle)).await?;
                    }
                    Received::Timers { family, bytes } => bundle.write_timers(family, &bytes),
                    Received::Response(response) => break response,
                },
                Some(request) = split_requests.recv() => {
                    splitting = Some(sender.split(request.fraction, request.elements).map(move |answer| (request, answer)).boxed());
                }
                Some((request, answer)) = OptionFuture::from(splitting.as_mut()) => {
                    splitting = None;
                    self.on_split(request, answer)?;
                }
                () = &mut progress => {}
            }
        };
        // The bundle may have ended early because of a split that has not been answered yet.
        if let Some((request, answer)) = OptionFuture::from(splitting).await {
            self.on_split(request, answer)?;
        }
        Ok((bundle, response, sender.instruction_id.clone()))
    }

    fn on_split(&mut self, request: SplitRequest, answer: Result<Response>) -> Result<()> {
        let Context { plan, store, .. } = &**self.context;
        let split = match answer {
            Ok(Response::ProcessBundleSplit(response)) => read_split(&response, &plan[self.node], store)?,
            // It may have split before it died.
            Err(error) if self.worker.is_dead() => return Err(error),
            Err(error) => {
                // A tracker may have given up work before it threw, unless it has no such method at all.
                self.must_redo = plan[self.node].splittable().is_some()
                    && !error.to_string().contains("NotImplementedError");
                self.context.report(Event::SplitFailed(self.task, error));
                return Ok(());
            }
            _ => None,
        };
        match split {
            Some(split) if request.fraction == 0.0 => self.checkpoint = Some(split),
            split => self.context.report(Event::Split(self.task, split)),
        }
        Ok(())
    }
}

/// Sends the input in few messages, since workers queue only a few for each bundle.
async fn feed(context: &Arc<Context>, node: NodeId, sender: &Sender, input: Input) -> Result<()> {
    let mut slices = input.elements.into_iter().peekable();
    loop {
        let (mut batch, mut size): (Vec<Slice>, usize) = (Vec::new(), 0);
        while let Some(slice) = slices.next_if(|_| size < PAGE_BYTES / 2) {
            size += slice.block.bytes();
            batch.push(slice);
        }
        let plan = context.plan.clone();
        let bytes = offload(size > HEAVY_BYTES, move || load(&batch, &plan[node])).await?;
        if slices.peek().is_none() {
            return sender.send_last(bytes, input.timers).await;
        }
        sender.send(bytes).await?;
    }
}

fn load(slices: &[Slice], node: &Node) -> Result<Bytes> {
    let loaded = slices.iter().map(|slice| slice.load(&node.input)).collect::<Result<Vec<Bytes>>>()?;
    Ok(if let [only] = &loaded[..] { only.clone() } else { loaded.concat().into() })
}

/// Keeps attempted metrics current. Never returns.
async fn watch_progress(
    context: &Context,
    task: TaskId,
    worker: &Arc<Worker>,
    sender: &Sender,
    descriptor: gantry_core::plan::DescriptorId,
) {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let request = ProcessBundleProgressRequest { instruction_id: sender.instruction_id.clone() };
        // The request races with the bundle's end, so an error or an empty answer means nothing.
        if let Ok(Response::ProcessBundleProgress(progress)) =
            worker.call(Request::ProcessBundleProgress(request)).await
            && let Ok(report) = worker.spell_out(progress.monitoring_infos, progress.monitoring_data).await
            && !report.is_empty()
        {
            let position = metrics::position(&report);
            let report = metrics::from_worker(report, &context.plan, descriptor);
            context.report(Event::Progress(task, report, position));
        }
    }
}
