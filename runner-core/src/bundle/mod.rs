//! The runner's side of one attempt at a bundle: its input, its output and its state requests.
//!
//! Nothing that an attempt does is visible until [`Bundle::commit`]. Dropping it leaves no trace.

mod keyed_input;
mod state_api;
mod window_questions;

use std::sync::Arc;

use gantry_proto::fn_api::{DelayedBundleApplication, ProcessBundleSplitResponse};

pub use state_api::StateApi;
pub use window_questions::{mapping_answer, mapping_question};
pub(crate) use window_questions::{put_numbered, read_numbered};

use crate::plan::{DescriptorId, Node, NodeId, Plan};
use crate::shuffle::Router;
use crate::store::{Block, Slice, Store};
use crate::task::{BundleInput, BundleWork, Commit, Residual, Split};
use crate::time::{MAX_TIMESTAMP, Millis};
use crate::{Error, Result};

pub struct Bundle {
    state: Arc<StateApi>,
    router: Router,
    /// While restrictions are truncated, output comes back to the same stage.
    truncated: Option<Vec<u8>>,
    timers_set: Vec<Vec<u8>>,
    commit: Commit,
}

/// What to send to the worker.
pub struct Input {
    pub descriptor: DescriptorId,
    pub elements: Vec<Slice>,
    /// Encoded timers, one entry for each family of the stage.
    pub timers: Vec<Vec<u8>>,
    pub user_state_token: Option<u64>,
}

impl Input {
    /// A stateful task may only have expired state to delete, which needs no worker.
    pub fn is_empty(&self) -> bool {
        self.elements.is_empty() && self.timers.iter().all(Vec::is_empty)
    }
}

impl Bundle {
    pub fn open(plan: &Arc<Plan>, id: NodeId, work: BundleWork, store: &Store) -> Result<(Self, Input)> {
        let (node, stage) = (&plan[id], plan[id].stage()?);
        let timers = vec![Vec::new(); stage.timer_families().len()];
        let mut input =
            Input { descriptor: stage.descriptor, elements: Vec::new(), timers, user_state_token: None };
        let (mut commit, mut truncated, mut transaction) = (Commit::default(), None, None);
        match work.input {
            BundleInput::Plain(slices) => input.elements = slices,
            BundleInput::Truncate(slices) => {
                input.elements = slices;
                input.descriptor = stage.splittable.as_ref().map_or(stage.descriptor, |sdf| sdf.truncate);
                truncated = Some(Vec::new());
            }
            BundleInput::Stateful { work, cache_token } => {
                input.user_state_token = Some(cache_token);
                transaction = Some(keyed_input::prepare(work, node, store, &mut input, &mut commit)?);
            }
        }
        let state =
            StateApi::new((plan.clone(), id), store.clone(), work.views, &input.elements, transaction);
        let router = Router::new(plan.clone(), id, store.clone());
        let timers_set = vec![Vec::new(); input.timers.len()];
        Ok((Self { state: Arc::new(state), router, truncated, timers_set, commit }, input))
    }

    pub fn state_api(&self) -> Arc<StateApi> {
        self.state.clone()
    }

    pub fn write(&mut self, sink: usize, chunk: &[u8]) -> Result<()> {
        match &mut self.truncated {
            Some(restrictions) => restrictions.extend_from_slice(chunk),
            None => self.router.write(sink, chunk)?,
        }
        Ok(())
    }

    pub fn write_timers(&mut self, family: usize, chunk: &[u8]) {
        self.timers_set[family].extend_from_slice(chunk);
    }

    /// Applies the bundle's state changes. The scheduler must then be given the result.
    pub fn commit(mut self, residuals: &[DelayedBundleApplication], wall_clock: Millis) -> Result<Commit> {
        self.state.check_writes()?;
        let (node, store) = (self.state.node(), self.state.store());
        let mut commit = std::mem::take(&mut self.commit);
        commit.residuals = read_residuals(residuals, node, store)?;
        if let Some(restrictions) = self.truncated.take().filter(|restrictions| !restrictions.is_empty()) {
            let block = Block::of_elements(&restrictions, &node.input, store)?;
            commit.residuals.push(Residual { block, watermark: None, delay: 0 });
        }
        commit.deliveries.extend(self.router.finish()?);
        if let Some(transaction) = self.state.close() {
            commit.shards = transaction.commit(&self.timers_set, node, store, wall_clock)?;
        }
        Ok(commit)
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        // A request that is still being served may share the state API; the rollback cannot wait for it.
        self.state.close();
    }
}

/// Reads a worker's answer to a split request. `None` means that it did not split.
pub fn read_split(
    response: &ProcessBundleSplitResponse,
    node: &Node,
    store: &Store,
) -> Result<Option<Split>> {
    let Some(channel) = response.channel_splits.first() else {
        return match response.residual_roots[..] {
            [] => Ok(None),
            _ => Err(Error::Worker("the SDK split an element without saying which".into())),
        };
    };
    let bounds = (
        usize::try_from(channel.last_primary_element.saturating_add(1)),
        usize::try_from(channel.first_residual_element),
    );
    let (Ok(primary_end), Ok(residual_start)) = bounds else {
        return Err(Error::Worker("the SDK split a bundle at a negative index".into()));
    };
    let primaries =
        response.primary_roots.iter().map(|root| Block::of_elements(&root.element, &node.input, store));
    Ok(Some(Split {
        primary_end,
        primaries: primaries.collect::<Result<_>>()?,
        residuals: read_residuals(&response.residual_roots, node, store)?,
        residual_start,
    }))
}

fn read_residuals(roots: &[DelayedBundleApplication], node: &Node, store: &Store) -> Result<Vec<Residual>> {
    if !roots.is_empty() && node.stage()?.splittable.is_none() {
        return Err(Error::Worker("the SDK returned a residual from a stage that is not splittable".into()));
    }
    let millis = |seconds: i64, nanos: i32| {
        seconds.saturating_mul(1000).saturating_add(i64::from(nanos).div_euclid(1_000_000))
    };
    let read = |root: &DelayedBundleApplication| {
        let application = root.application.as_ref().ok_or(Error::Malformed("a residual is empty"))?;
        let watermarks = application.output_watermarks.values().map(|time| millis(time.seconds, time.nanos));
        Ok(Residual {
            block: Block::of_elements(&application.element, &node.input, store)?,
            watermark: watermarks.min().map(|watermark| watermark.min(MAX_TIMESTAMP)),
            // Rounded up, so that work never resumes early.
            delay: root
                .requested_time_delay
                .map_or(0, |delay| millis(delay.seconds, delay.nanos.saturating_add(999_999))),
        })
    };
    roots.iter().map(read).collect()
}
