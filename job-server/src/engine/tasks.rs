//! Runs one task, and reports how it ended.

use std::sync::Arc;

use futures::future::OptionFuture;
use gantry_core::bundle::{mapping_answer, mapping_question};
use gantry_core::coder::Window;
use gantry_core::plan::{NodeId, NodeKind, Plan};
use gantry_core::scheduler::SplitRequest;
use gantry_core::shuffle::{self, GroupShard};
use gantry_core::store::Store;
use gantry_core::task::{Commit, KeyedWork, Task, Work};
use gantry_core::{Error, Result};
use tokio::sync::mpsc;

use super::events::{Event, Events, Success};
use super::watch::Sampler;
use super::{bundle, offload};
use crate::fn_api::{Exchange, Worker};
use crate::jobs::Job;

/// Work on more bytes than this leaves the I/O threads.
pub const HEAVY_BYTES: usize = 64 << 10;

pub struct Context {
    pub job: Arc<Job>,
    pub plan: Arc<Plan>,
    pub store: Store,
    pub events: Events,
    pub sampler: Option<Arc<Sampler>>,
}

impl Context {
    pub fn report(&self, event: Event) {
        // Nobody listens once the job has ended.
        let _ = self.events.send(event);
    }
}

pub async fn run(
    context: Arc<Context>,
    task: Task,
    worker: Option<Arc<Worker>>,
    splits: mpsc::UnboundedReceiver<SplitRequest>,
) {
    let Task { id, node, work, .. } = task;
    let outcome = match (work, worker.clone()) {
        (Work::Bundle(work), Some(worker)) => {
            match bundle::run(&context, (id, node), work, &worker, splits).await {
                Ok(()) => return,
                Err(error) => {
                    OptionFuture::from(context.sampler.as_ref().map(|sampler| sampler.fetch(&worker))).await;
                    Err(error)
                }
            }
        }
        (Work::MapWindows { side_input, windows }, Some(worker)) => {
            map_windows(&context.plan, node, side_input, &windows, &worker).await
        }
        (Work::Group(work), worker) => group(context.clone(), node, work, worker).await,
        (Work::Emit(elements), _) => shuffle::emit(&context.plan, node, &elements, &context.store),
        (_, None) => Err(unplanned()),
    };
    context.report(match outcome {
        Ok(commit) => Event::Succeeded(id, Box::new(Success { commit, ..Success::default() })),
        Err(Error::Worker(_))
            if worker.is_some_and(|worker| {
                worker.is_dead() && (context.plan.is_streaming || worker.setup.is_preemptible)
            }) =>
        {
            Event::Redo(id)
        }
        Err(error) => Event::Failed(id, error),
    });
}

fn unplanned() -> Error {
    Error::Refused("a task needs an SDK that was not planned for; this is a bug in Gantry".into())
}

async fn map_windows(
    plan: &Plan,
    node: NodeId,
    side_input: usize,
    windows: &[Window],
    worker: &Arc<Worker>,
) -> Result<Commit> {
    let side_input = &plan[node].side_inputs()[side_input];
    let answer =
        Exchange::ask(worker, side_input.mapper.ok_or_else(unplanned)?, mapping_question(windows)).await?;
    Ok(Commit {
        mapped_windows: mapping_answer(windows, &answer, plan[side_input.view].input.window)?,
        ..Commit::default()
    })
}

async fn group(
    context: Arc<Context>,
    node: NodeId,
    work: KeyedWork<GroupShard>,
    worker: Option<Arc<Worker>>,
) -> Result<Commit> {
    let runtime = tokio::runtime::Handle::current();
    // Even without input, a task may have a great many panes to emit.
    offload(true, move || {
        let mut merge = |windows| match (&context.plan[node].kind, &worker) {
            (NodeKind::Group(group), Some(worker)) => {
                runtime.block_on(Exchange::ask(worker, group.merger.ok_or_else(unplanned)?, windows))
            }
            _ => Err(unplanned()),
        };
        shuffle::group(&context.plan, node, work, &context.store, &mut merge)
    })
    .await
}
