//! Keeps a job's [`Execution`](gantry_proto::status::Execution) current.
//!
//! The driver notes each task's start and end here, and publishes once a second. Readers see only
//! what was published, so their number makes no difference to the job.

mod hot_keys;
mod publish;
mod samples;
mod to_string;

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use gantry_core::metrics;
use gantry_core::plan::{NodeId, Plan};
use gantry_core::task::{Task, TaskId, WorkerId};
use gantry_core::time::Millis;
use gantry_proto::pipeline::{MonitoringInfo, Pipeline};
use gantry_proto::urn::metric;
use tokio::time::Instant;

pub use hot_keys::TopKey;
use hot_keys::{KeyLoad, Probe};
pub use samples::Sampler;

pub const PUBLISH_INTERVAL: Duration = Duration::from_secs(1);

pub struct Ledger {
    nodes: Vec<NodeRecord>,
    tasks: HashMap<TaskId, TaskRecord>,
    workers: BTreeMap<WorkerId, WorkerRecord>,
    published: Instant,
}

#[derive(Default)]
struct NodeRecord {
    /// A splittable stage takes in restrictions, so it is measured by these collections instead.
    outputs: Vec<String>,
    put_out: u64,
    bundles: u64,
    busy: Duration,
    retries: u64,
    last_error: Option<String>,
    keys: KeyLoad,
    /// A watermark that the node itself holds, and since when.
    held: Option<(Millis, Instant)>,
}

struct TaskRecord {
    node: NodeId,
    worker: Option<WorkerId>,
    started: Instant,
    position: f64,
    put_out: u64,
    /// A hash of all its counts, and when that last changed.
    pulse: Option<u64>,
    moved: Instant,
    millis_by_transform: BTreeMap<String, u64>,
    is_in: Option<String>,
}

struct WorkerRecord {
    connected: Instant,
    bundles: u64,
}

impl NodeRecord {
    fn put_out_in(&self, report: &[MonitoringInfo]) -> u64 {
        if self.outputs.is_empty() {
            return 0;
        }
        let is_own = |(collection, _): &(&str, u64)| self.outputs.iter().any(|own| own == collection);
        metrics::element_counts(report).filter(is_own).map(|(_, count)| count).fold(0, u64::saturating_add)
    }
}

impl Ledger {
    pub fn new(plan: &Plan, pipeline: &Pipeline) -> Self {
        let outputs = |id: NodeId| {
            plan[id].splittable()?;
            let mut transforms = pipeline.components.as_ref()?.transforms.values();
            let own = transforms.find(|transform| transform.unique_name == plan[id].name)?;
            Some(own.outputs.values().cloned().collect())
        };
        let record = |id| NodeRecord { outputs: outputs(id).unwrap_or_default(), ..NodeRecord::default() };
        let (tasks, workers) = Default::default();
        Self { nodes: plan.ids().map(record).collect(), tasks, workers, published: Instant::now() }
    }

    pub fn worker_came(&mut self, id: WorkerId) {
        self.workers.insert(id, WorkerRecord { connected: Instant::now(), bundles: 0 });
    }

    pub fn worker_left(&mut self, id: WorkerId) {
        self.workers.remove(&id);
    }

    /// Returns input to look into, if it may have a hot key.
    pub fn started(&mut self, task: &Task) -> Option<Probe> {
        let now = Instant::now();
        let record = TaskRecord {
            node: task.node,
            worker: task.worker,
            started: now,
            position: 0.0,
            put_out: 0,
            pulse: None,
            moved: now,
            millis_by_transform: BTreeMap::new(),
            is_in: None,
        };
        self.tasks.insert(task.id, record);
        self.nodes[task.node.0].keys.count(task, now)
    }

    pub fn probed(&mut self, node: NodeId, top: TopKey) {
        self.nodes[node.0].keys.top = Some(top);
    }

    pub fn progressed(&mut self, task: TaskId, report: &[MonitoringInfo], position: f64) {
        let Some(record) = self.tasks.get_mut(&task) else { return };
        (record.position, record.put_out) = (position, self.nodes[record.node.0].put_out_in(report));

        // SDKs report in no fixed order, so the hashes are added up.
        let is_count = |info: &&MonitoringInfo| {
            info.urn == metric::ELEMENT_COUNT || info.urn.starts_with(metric::USER_PREFIX)
        };
        let hash = |info: &MonitoringInfo| {
            let mut hasher = DefaultHasher::new();
            (&info.labels, &info.payload).hash(&mut hasher);
            hasher.finish()
        };
        let pulse = report.iter().filter(is_count).map(hash).fold(position.to_bits(), u64::wrapping_add);
        if record.pulse.replace(pulse) != Some(pulse) {
            record.moved = Instant::now();
        }

        let mut millis = BTreeMap::<String, u64>::new();
        for (transform, more) in metrics::execution_times(report) {
            let total = millis.entry(transform.into()).or_default();
            *total = total.saturating_add(more);
        }
        let gain =
            |name: &String| millis[name].saturating_sub(*record.millis_by_transform.get(name).unwrap_or(&0));
        let gainer = millis.keys().filter(|name| gain(name) > 0).max_by_key(|name| gain(name)).cloned();
        record.is_in = gainer.or(record.is_in.take());
        record.millis_by_transform = millis;
    }

    pub fn committed(&mut self, task: TaskId, report: &[MonitoringInfo]) {
        let Some(TaskRecord { node, worker, started, .. }) = self.tasks.remove(&task) else { return };
        let node = &mut self.nodes[node.0];
        node.put_out = node.put_out.saturating_add(node.put_out_in(report));
        node.bundles += 1;
        node.busy += started.elapsed();
        if let Some(worker) = worker.and_then(|id| self.workers.get_mut(&id)) {
            worker.bundles += 1;
        }
    }

    pub fn failed(&mut self, task: TaskId, error: String) {
        let Some(record) = self.tasks.remove(&task) else { return };
        let node = &mut self.nodes[record.node.0];
        (node.retries, node.last_error) = (node.retries + 1, Some(error));
    }
}
