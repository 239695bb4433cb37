//! What the scheduler hands out, and what it takes back. Both hold handles to data, never the data.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::agenda::Wake;
use crate::coder::{Pane, Window};
use crate::cold::Rows;
use crate::plan::NodeId;
use crate::shuffle::GroupShard;
use crate::state::{StateShard, ViewSnapshot};
use crate::store::{Block, Slice};
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkerId(pub u64);

/// One of the fixed key groups. A shard belongs to one task at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShardId(pub u8);

#[derive(Debug)]
pub struct Task {
    pub id: TaskId,
    pub node: NodeId,
    /// Present when the task needs an SDK.
    pub worker: Option<WorkerId>,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    /// Output these elements, for an impulse or a test stream.
    Emit(Bytes),
    Group(KeyedWork<GroupShard>),
    Bundle(BundleWork),
    /// Ask the SDK which window of a side input each of these main windows reads.
    MapWindows {
        side_input: usize,
        windows: Vec<Window>,
    },
}

#[derive(Debug)]
pub struct BundleWork {
    pub input: BundleInput,
    /// One for each side input of the stage.
    pub views: Vec<Arc<ViewSnapshot>>,
}

#[derive(Debug)]
pub enum BundleInput {
    Plain(Vec<Slice>),
    /// Restrictions to cut short for a drain. What remains of them returns as residuals.
    Truncate(Vec<Slice>),
    Stateful {
        work: KeyedWork<StateShard>,
        cache_token: u64,
    },
}

#[derive(Debug)]
pub struct KeyedWork<State> {
    pub shards: Vec<ShardWork<State>>,
    pub clocks: Clocks,
}

#[derive(Debug)]
pub struct ShardWork<State> {
    pub id: ShardId,
    pub state: Arc<Mutex<State>>,
    pub blocks: Vec<Block>,
    pub sorted: Option<Sorted>,
}

/// Which elements of time-sorted input to process now.
#[derive(Debug)]
pub struct Sorted {
    /// For each block: anything earlier came too late to be put in order.
    pub not_before: Vec<Millis>,
    /// Anything from here on waits.
    pub end: Millis,
}

#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    /// The node's input watermark.
    pub watermark: Millis,
    /// Where the watermark will be once the input that is waiting has been processed.
    pub upstream: Millis,
    /// Processing time.
    pub now: Millis,
    /// Whether a test stream controls `now`.
    pub simulated: bool,
    pub draining: bool,
}

/// Everything that a successful task changes. The scheduler makes all of it visible at once.
#[derive(Debug, Default)]
pub struct Commit {
    pub deliveries: Vec<Delivery>,
    pub residuals: Vec<Residual>,
    /// Time-sorted input whose turn has not come.
    pub deferred: Vec<(ShardId, Block)>,
    pub shards: Vec<ShardCommit>,
    /// Main windows and the side windows that they read.
    pub mapped_windows: Vec<(Window, Window)>,
    pub dropped_late: u64,
}

/// What a shard waits for after a task, and its state as a checkpoint will list it.
#[derive(Debug)]
pub struct ShardCommit {
    pub id: ShardId,
    pub wake: Wake,
    pub rows: Rows,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub to: NodeId,
    pub label: Label,
    pub block: Block,
}

/// What all elements of a block have in common, as far as its consumer's routing asks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Label {
    pub shard: ShardId,
    pub window: Option<Window>,
    pub pane: Option<Pane>,
}

/// Work that a splittable DoFn gave back.
#[derive(Debug)]
pub struct Residual {
    pub block: Block,
    /// `None` keeps the watermark where it is.
    pub watermark: Option<Millis>,
    pub delay: Millis,
}

/// A running bundle keeps its first `primary_end` elements and `primaries`, and gives up
/// `residuals` and its elements from `residual_start` on.
#[derive(Debug)]
pub struct Split {
    pub primary_end: usize,
    pub primaries: Vec<Block>,
    pub residuals: Vec<Residual>,
    pub residual_start: usize,
}
