//! The input of a grouping or a stateful stage. Each shard is in one task at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use gantry_proto::stored;
use parking_lot::Mutex;

use super::input::{Failures, Input, Inputs};
use super::restore::shard_id;
use crate::Result;
use crate::agenda::Wake;
use crate::cold::{Rows, Run};
use crate::shuffle::GroupShard;
use crate::state::StateShard;
use crate::store::Checkpoint;
use crate::task::{ShardCommit, ShardId, ShardWork, Sorted, WorkerId};
use crate::time::{END, MAX_TIMESTAMP, MIN_TIMESTAMP, Millis};

/// The watermarks and time that decide which shards have work.
#[derive(Clone, Copy)]
pub struct Progress {
    pub upstream: Millis,
    pub input: Millis,
    pub clock: Millis,
}

#[derive(Default)]
struct Shard {
    /// A node uses one of these two.
    groups: Arc<Mutex<GroupShard>>,
    user_state: Arc<Mutex<StateShard>>,
    /// Their rows, as of the last commit.
    rows: Rows,
    waiting: Inputs,
    wake: Wake,
    /// While a task has the shard: the input watermark that it was given.
    busy_at: Option<Millis>,
    last_worker: Option<WorkerId>,
    timers_have_waited: bool,
    failures: Failures,
}

pub struct KeyedQueue {
    shards: BTreeMap<ShardId, Shard>,
    waits_for_end: bool,
    is_grouping: bool,
    /// For time-sorted input: how long after its timestamp an element waits for earlier ones.
    sorting_delay: Option<Millis>,
    /// Where the search for work starts, so that every shard gets its turn.
    cursor: ShardId,
}

/// A shard's part in a task.
pub struct Taken {
    pub inputs: Inputs,
    pub groups: ShardWork<GroupShard>,
    pub user_state: Arc<Mutex<StateShard>>,
    /// Another worker has written its state since this one could have cached it.
    pub changed_hands: bool,
}

impl KeyedQueue {
    pub fn new(is_grouping: bool, waits_for_end: bool, sorting_delay: Option<Millis>) -> Self {
        Self { shards: BTreeMap::new(), waits_for_end, is_grouping, sorting_delay, cursor: ShardId(0) }
    }

    /// The earliest timestamp that an element arriving at this watermark can hold.
    pub fn earliest_hold(&self, upstream: Millis) -> Millis {
        upstream.saturating_sub(self.sorting_delay.unwrap_or(0))
    }

    pub fn push(&mut self, shard: ShardId, input: Input) {
        self.shards.entry(shard).or_default().waiting.push_back(input);
    }

    fn sorted_end(&self, watermark: Millis) -> Option<Millis> {
        self.sorting_delay
            .map(|delay| if watermark >= MAX_TIMESTAMP { END } else { watermark.saturating_sub(delay) })
    }

    fn has_elements(&self, shard: &Shard, progress: Progress) -> bool {
        match self.sorted_end(progress.upstream) {
            Some(end) => shard.waiting.iter().any(|input| input.slice.block.hold() < end),
            None => !shard.waiting.is_empty(),
        }
    }

    /// The shards that a task could take now.
    pub fn ready(&self, progress: Progress) -> Vec<ShardId> {
        if self.waits_for_end && progress.upstream != END {
            return Vec::new();
        }
        let is_ready = |shard: &Shard| {
            shard.busy_at.is_none()
                && (shard.wake.event_due(progress.input)
                    || shard.wake.processing_due(progress.clock)
                    || self.has_elements(shard, progress))
        };
        let in_turn = self.shards.range(self.cursor..).chain(self.shards.range(..self.cursor));
        in_turn.filter(|(_, shard)| is_ready(shard)).map(|(id, _)| *id).collect()
    }

    /// Takes ready shards in order, until they add up to `bytes` or, for a stage, to `elements`.
    pub fn take(
        &mut self,
        ready: &[ShardId],
        (bytes, elements): (usize, usize),
        worker: Option<WorkerId>,
        progress: Progress,
    ) -> Vec<Taken> {
        let (mut taken, mut total, mut count) = (Vec::new(), 0, 0);
        for &id in ready {
            if total >= bytes || (count >= elements && !self.is_grouping) {
                break;
            }
            let has_elements = self.has_elements(&self.shards[&id], progress);
            let sorted_end = self.sorted_end(progress.upstream);
            let Some(shard) = self.shards.get_mut(&id) else { continue };
            // Elements were sent before the watermark that made a timer due, so they go first unless
            // they must be in time order. Then the two take turns, or one could starve the other.
            let is_event_due = shard.wake.event_due(progress.input);
            let has_timers = is_event_due || shard.wake.processing_due(progress.clock);
            let timers_first =
                (has_timers && shard.timers_have_waited) || (is_event_due && sorted_end.is_some());
            let takes_elements = has_elements && (self.is_grouping || !timers_first);
            let needs_all = self.is_grouping || sorted_end.is_some();
            // Blocks are taken whole, so the limit on elements becomes one on bytes.
            let element_bytes = shard.waiting.bytes().div_ceil(shard.waiting.count().max(1)).max(1);
            let limit =
                if needs_all { usize::MAX } else { bytes.min(element_bytes.saturating_mul(elements)) };
            let inputs = shard.waiting.take(usize::MAX, limit, |_| takes_elements);
            (total, count) = (total + inputs.bytes(), count + inputs.count());
            shard.timers_have_waited = has_timers && takes_elements;
            shard.busy_at = Some(progress.input);
            // A hold is later than its elements only if they came too late to be put in order.
            let sorted = sorted_end
                .filter(|_| takes_elements)
                .map(|end| Sorted { not_before: inputs.iter().map(|input| input.hold.at()).collect(), end });
            let blocks = inputs.iter().map(|input| input.slice.block.clone()).collect();
            taken.push(Taken {
                groups: ShardWork { id, state: shard.groups.clone(), blocks, sorted },
                user_state: shard.user_state.clone(),
                changed_hands: std::mem::replace(&mut shard.last_worker, worker)
                    .is_some_and(|last| Some(last) != worker),
                inputs,
            });
            self.cursor = ShardId(id.0.wrapping_add(1));
        }
        taken
    }

    pub fn commit(&mut self, claimed: Vec<(ShardId, Inputs)>, shards: Vec<ShardCommit>) {
        for ShardCommit { id, wake, rows } in shards {
            let shard = self.shards.entry(id).or_default();
            (shard.wake, shard.rows) = (wake, rows);
        }
        for (id, _) in claimed {
            let shard = self.shards.entry(id).or_default();
            (shard.busy_at, shard.failures) = (None, Failures::default());
        }
    }

    pub fn put_back(&mut self, claimed: Vec<(ShardId, Inputs)>, error: Option<&str>) -> Option<Arc<str>> {
        let mut fatal = None;
        for (id, inputs) in claimed {
            let shard = self.shards.entry(id).or_default();
            shard.busy_at = None;
            // The retry does the same work, or a success of the other kind would reset the count for ever.
            shard.timers_have_waited = inputs.is_empty();
            shard.waiting.prepend(inputs);
            fatal = shard.failures.record(error).or(fatal);
        }
        fatal
    }

    /// The earliest timestamp that may still be output, apart from that of waiting input.
    pub fn hold(&self) -> Option<Millis> {
        let hold = |shard: &Shard| {
            shard
                .wake
                .hold
                .into_iter()
                .chain(shard.busy_at.map(|time| time.clamp(MIN_TIMESTAMP, MAX_TIMESTAMP)))
                .min()
        };
        self.shards.values().filter_map(hold).min()
    }

    /// Once input has ended, state that no timer will read needs no task to delete it.
    pub fn discard_finished(&mut self) {
        self.shards.retain(|_, shard| shard.busy_at.is_some() || shard.wake.hold.is_some());
    }

    pub fn next_timer(&self, clock: Millis) -> Option<Millis> {
        self.shards.values().filter_map(|shard| shard.wake.processing).filter(|time| *time > clock).min()
    }

    pub fn waiting(&self) -> impl Iterator<Item = (ShardId, &Input)> {
        self.shards.iter().flat_map(|(id, shard)| shard.waiting.iter().map(|input| (*id, input)))
    }

    pub fn save(&self, checkpoint: &mut Checkpoint) -> Vec<stored::Shard> {
        let with_state = self.shards.iter().filter(|(_, shard)| shard.wake != Wake::default());
        let save = |(id, Shard { wake, rows, .. }): (&ShardId, &Shard)| {
            let run = |run: &Arc<Run>| stored::shard::Run {
                pages: run.pages.iter().map(|page| checkpoint.add(page)).collect(),
            };
            stored::Shard {
                id: id.0.into(),
                event_wake: wake.event,
                processing_wake: wake.processing,
                hold: wake.hold,
                runs: rows.runs.iter().map(run).collect(),
            }
        };
        with_state.map(save).collect()
    }

    pub fn restore(&mut self, shards: &[stored::Shard], checkpoint: &Checkpoint) -> Result<()> {
        for stored in shards {
            let run = |run: &stored::shard::Run| {
                Ok(Arc::new(Run::new(
                    run.pages.iter().map(|page| checkpoint.block(*page)).collect::<Result<_>>()?,
                )))
            };
            let rows = Rows { runs: stored.runs.iter().map(run).collect::<Result<_>>()? };
            let shard = Shard {
                groups: Arc::new(GroupShard::from_rows(rows.clone()).into()),
                user_state: Arc::new(StateShard::from_rows(rows.clone()).into()),
                rows,
                wake: Wake {
                    event: stored.event_wake,
                    processing: stored.processing_wake,
                    hold: stored.hold,
                },
                ..Shard::default()
            };
            self.shards.insert(shard_id(stored.id)?, shard);
        }
        Ok(())
    }

    /// Whether input runs as it comes, so that a backlog is a reason to slow its producers.
    pub fn keeps_up(&self) -> bool {
        !self.waits_for_end && self.sorting_delay.is_none()
    }

    /// The size of the waiting input, and when the oldest of it arrived.
    pub fn backlog(&self) -> (usize, Option<Millis>) {
        let waiting = self.shards.values().map(|shard| &shard.waiting);
        (
            waiting.clone().map(Inputs::bytes).sum(),
            waiting.filter_map(|inputs| Some(inputs.front()?.arrived)).min(),
        )
    }
}
