//! Drives the real scheduler, shuffle and state with fake workers and a fake clock. Whatever the
//! seed does to bundling, splitting, ordering and failures, the result must be the same.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gantry_core::bundle::{Bundle, Input, read_split};
use gantry_core::coder::Window;
use gantry_core::plan::{EnvironmentId, NodeId, Plan};
use gantry_core::scheduler::{Action, GaveUp, Limits, Renames, Scheduler, SplitRequest};
use gantry_core::shuffle;
use gantry_core::store::{Checkpoint, Retained, Store};
use gantry_core::task::{Commit, Split, Task, TaskId, Work, WorkerId};
use gantry_proto::fn_api::{self as pb, process_bundle_split_response::ChannelSplit};
use gantry_proto::urn::transform;
use rand::prelude::*;

use crate::codec::{Item, encode, group_plainly};
use crate::fake_sdk::{Cache, PARTITIONS, Processor, RECORDS, Row, record, residual};
use crate::pipelines::{Builder, Windows, node, splittable, stateful, store};

fn plan(windows: Windows, is_bounded: bool) -> Arc<Plan> {
    let mut builder = Builder::new();
    builder.map("Partitions", &["Impulse"], "pair", Windows::Global);
    builder.is_bounded = is_bounded;
    builder.pardo("Read", &["Partitions"], "pair", windows, splittable());
    builder.add("Reshuffle", transform::RESHUFFLE, &["Read"], "pair", windows);
    builder.add("Group", transform::GROUP_BY_KEY, &["Reshuffle"], "group", windows);
    builder.map("Sum", &["Group"], "pair", windows);
    builder.map("Sums", &["Sum"], "pair", windows);
    if windows != Windows::Sessions {
        builder.map("Share", &["Reshuffle", "Sum"], "pair", windows);
        builder.pardo("Stateful", &["Read"], "pair", windows, stateful());
        // If a timer's hold were lost, this grouping would drop its output as late.
        builder.add("Regroup", transform::GROUP_BY_KEY, &["Stateful"], "group", windows);
        builder.map("Totals", &["Regroup"], "pair", windows);
    }
    builder.plan()
}

/// Every row that reading `records` must lead to.
fn expected(windows: Windows, records: &[(i64, i64, i64)]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut by_key = BTreeMap::<i64, Vec<(i64, i64)>>::new();
    for &(key, value, timestamp) in records {
        rows.push(("Read".into(), Window::global(), vec![key, value, timestamp]));
        by_key.entry(key).or_default().push((timestamp, value));
    }
    let total = |group: &[(i64, i64)]| group.iter().map(|(_, value)| value).sum();
    let names = if windows == Windows::Sessions { &["Sums"][..] } else { &["Sums", "Totals"] };
    for (key, values) in &by_key {
        for (window, group) in group_plainly(windows, values.clone()) {
            rows.extend(
                names.iter().map(|name| (name.to_string(), window.clone(), vec![*key, total(&group)])),
            );
        }
    }
    for (window, group) in
        group_plainly(windows, by_key.into_values().flatten().collect()).iter().filter(|_| names.len() > 1)
    {
        rows.extend(
            group.iter().map(|(_, value)| ("Share".into(), window.clone(), vec![*value, total(group)])),
        );
    }
    rows.sort();
    rows
}

enum Running {
    Native(Work),
    Bundle { bundle: Box<Bundle>, input: Input, items: Vec<Item>, checkpoint: Option<Split> },
}

#[derive(Default)]
struct Tally {
    splits: usize,
    failures: usize,
    crashes: usize,
}

struct Simulation {
    random: StdRng,
    plan: Arc<Plan>,
    windows: Windows,
    store: Store,
    scheduler: Scheduler,
    now: i64,
    running: BTreeMap<TaskId, (NodeId, Option<WorkerId>, Running)>,
    workers: Vec<WorkerId>,
    caches: HashMap<Option<WorkerId>, Cache>,
    /// Each node may fail this often, which is too few to fail the job.
    failures_left: Vec<u32>,
    watermarks: Vec<(i64, i64)>,
    rows: Vec<Row>,
    tally: Tally,
    limits: Limits,
    disk: Option<Disk>,
}

struct Disk {
    folder: PathBuf,
    retained: Retained,
    /// A checkpoint that is not yet durable, and how many rows had been committed before it.
    saving: Option<(Checkpoint, usize)>,
    rows: usize,
}

impl Simulation {
    fn new(seed: u64, windows: Windows, is_bounded: bool) -> Self {
        Self::keeping_checkpoints_in(None, seed, windows, is_bounded)
    }

    fn keeping_checkpoints_in(folder: Option<&Path>, seed: u64, windows: Windows, is_bounded: bool) -> Self {
        let (mut random, plan) = (StdRng::seed_from_u64(seed), plan(windows, is_bounded));
        let limits = Limits {
            native_tasks: random.random_range(1..4),
            bundle_bytes: *[64, 1000, 1 << 20].choose(&mut random).unwrap(),
            stateful_elements: *[3, 1000].choose(&mut random).unwrap(),
            is_durable: folder.is_some(),
        };
        let store = store(*[2000, 40_000, 1 << 30].choose(&mut random).unwrap());
        Self {
            store: folder.map_or(store.clone(), |folder| store.durable_in(folder.into())),
            disk: folder.map(|folder| Disk {
                folder: folder.into(),
                retained: Retained::default(),
                saving: None,
                rows: 0,
            }),
            limits,
            scheduler: Scheduler::new(plan.clone(), limits),
            failures_left: vec![3; plan.nodes.len()],
            watermarks: vec![(i64::MIN, i64::MIN); plan.nodes.len()],
            now: 0,
            running: BTreeMap::new(),
            workers: Vec::new(),
            caches: HashMap::new(),
            rows: Vec::new(),
            tally: Tally::default(),
            random,
            plan,
            windows,
        }
    }

    /// Starts or finishes a checkpoint, or loses everything since the last one.
    fn use_disk(&mut self) {
        let Some(disk) = &mut self.disk else { return };
        if self.tally.crashes < 8 && self.random.random_bool(0.02) {
            self.tally.crashes += 1;
            (disk.saving, disk.retained) = (None, Retained::default());
            self.running.clear();
            self.scheduler = Scheduler::new(self.plan.clone(), self.limits);
            self.store = self.store.durable_in(disk.folder.clone());
            let checkpoint;
            (checkpoint, disk.retained) = Checkpoint::load(&self.store).unwrap();
            if let Some(checkpoint) = &checkpoint {
                self.scheduler = Scheduler::restore(
                    self.plan.clone(),
                    self.limits,
                    (checkpoint, &Renames::default()),
                    &self.store,
                    self.now,
                )
                .unwrap();
            } else {
                std::fs::remove_dir_all(&disk.folder).unwrap();
                std::fs::create_dir(&disk.folder).unwrap();
            }
            self.rows.truncate(disk.rows);
            (self.workers, self.caches) = Default::default();
            self.watermarks.fill((i64::MIN, i64::MIN));
        } else if self.random.random_bool(if self.scheduler.needs_checkpoint() { 0.3 } else { 0.05 }) {
            match disk.saving.take() {
                None => disk.saving = Some((self.scheduler.checkpoint(), self.rows.len())),
                Some((checkpoint, rows)) => {
                    checkpoint.save(&self.store, &mut disk.retained).unwrap();
                    disk.rows = rows;
                    self.scheduler.checkpoint_saved(self.now);
                }
            }
        }
    }

    fn step(&mut self) {
        self.use_disk();
        if self.workers.is_empty() || self.random.random_bool(0.02) {
            let id = WorkerId(self.random.random());
            self.scheduler.add_worker(id, EnvironmentId(0), self.random.random_range(1..3));
            self.workers.push(id);
        }
        if self.workers.len() > 3 {
            self.scheduler.remove_worker(self.workers.remove(0));
        }
        let actions = self.scheduler.poll(self.now);
        let was_idle = actions.is_empty() && self.scheduler.is_idle();
        for action in actions {
            match action {
                Action::Run(task) => self.start(task),
                Action::Split(request) => self.split(request),
                Action::Dropped(..) => panic!("nothing is late"),
            }
        }
        for (id, before) in self.plan.ids().zip(&mut self.watermarks) {
            let (input, output) = self.scheduler.watermarks(id);
            assert!(
                input >= before.0 && output >= before.1 && output <= input,
                "a watermark of {id:?} is out of order"
            );
            *before = (input, output);
        }
        if was_idle && !self.scheduler.is_finished() {
            self.now = self.scheduler.next_deadline(self.now).expect("the job is stuck");
        } else if self.random.random_bool(0.3) {
            self.now += self.random.random_range(0..400);
        } else if let Some(&task) = self.running.keys().choose(&mut self.random) {
            self.finish(task);
        }
    }

    fn start(&mut self, Task { id, node, worker, work }: Task) {
        let running = match work {
            Work::Bundle(work) => {
                let (bundle, input) = Bundle::open(&self.plan, node, work, &self.store).unwrap();
                Running::Bundle {
                    items: Processor::inputs(&input, &self.plan[node]),
                    bundle: Box::new(bundle),
                    input,
                    checkpoint: None,
                }
            }
            work => Running::Native(work),
        };
        self.running.insert(id, (node, worker, running));
    }

    fn split(&mut self, request: SplitRequest) {
        let Some((node, _, Running::Bundle { items, checkpoint, .. })) = self.running.get_mut(&request.task)
        else {
            panic!("not a bundle")
        };
        let (node, mut response) = (&self.plan[*node], pb::ProcessBundleSplitResponse::default());
        assert_eq!(request.elements, items.len());
        let at = self.random.random_range(0..items.len());
        let channel = |last_primary: i64| ChannelSplit {
            last_primary_element: last_primary,
            first_residual_element: at as i64 + 1,
            transform_id: String::new(),
        };
        match items[at].fields[..] {
            [_, _, from, to] if node.splittable().is_some() && to - from > 1 => {
                let middle = self.random.random_range(from + 1..to);
                response.residual_roots.push(residual(&items[at], middle, node, 0));
                items[at].fields[3] = middle;
                response.primary_roots.push(pb::BundleApplication {
                    element: encode(&items[at], &node.input).into(),
                    ..Default::default()
                });
                response.channel_splits.push(channel(at as i64 - 1));
            }
            _ if at + 1 < items.len() => response.channel_splits.push(channel(at as i64)),
            _ => {}
        }
        items.truncate(at + 1);
        let split = read_split(&response, node, &self.store).unwrap();
        self.tally.splits += usize::from(split.is_some());
        match split {
            Some(split) if request.fraction == 0.0 => *checkpoint = Some(split),
            split => self.scheduler.split_answered(request.task, split, self.now),
        }
    }

    fn finish(&mut self, task: TaskId) {
        let (node, worker, running) = self.running.remove(&task).unwrap();
        let commit = match running {
            Running::Native(Work::Emit(elements)) => {
                shuffle::emit(&self.plan, node, &elements, &self.store).unwrap()
            }
            Running::Native(Work::Group(work)) => {
                shuffle::group(&self.plan, node, work, &self.store, &mut |_| panic!("no custom windows"))
                    .unwrap()
            }
            Running::Native(Work::MapWindows { windows, .. }) => Commit {
                mapped_windows: windows.into_iter().map(|window| (window.clone(), window)).collect(),
                ..Commit::default()
            },
            Running::Native(Work::Bundle(_)) => unreachable!(),
            Running::Bundle { mut bundle, input, items, checkpoint } => {
                let (cache, patience) =
                    (self.caches.entry(worker).or_default(), self.random.random_range(1..40));
                let mut processor = Processor::new(
                    (&self.plan, &self.plan[node]),
                    self.windows,
                    (&mut bundle, &input),
                    cache,
                    patience,
                );
                processor.run(&items, &input.timers.concat());
                let Processor { rows, residuals, .. } = processor;
                // It fails after all its work, so that there is most to undo.
                if self.failures_left[node.0] > 0 && self.random.random_bool(0.1) {
                    self.failures_left[node.0] -= 1;
                    self.tally.failures += 1;
                    drop(bundle);
                    return self.scheduler.fail(task, "bad luck").unwrap();
                }
                self.rows.extend(rows);
                if checkpoint.is_some() {
                    self.scheduler.split_answered(task, checkpoint, self.now);
                }
                bundle.commit(&residuals, self.now).unwrap()
            }
        };
        assert_eq!(commit.dropped_late, 0);
        self.scheduler.commit(task, commit, self.now);
    }

    fn run_to_end(mut self) -> (Vec<Row>, Tally) {
        for _ in 0..1_000_000 {
            if self.scheduler.is_finished() {
                self.disk = None;
                assert_eq!(self.store.reserved_bytes(), 0, "a finished job still holds data");
                self.rows.sort();
                return (self.rows, self.tally);
            }
            self.step();
        }
        panic!("the job does not end");
    }
}

fn all_records() -> Vec<(i64, i64, i64)> {
    (0..PARTITIONS).flat_map(|partition| (0..RECORDS).map(move |offset| record(partition, offset))).collect()
}

const ALL_WINDOWS: [Windows; 4] = [Windows::Global, Windows::Fixed, Windows::Sliding, Windows::Sessions];

#[test]
fn bundling_splitting_ordering_and_failures_never_change_a_result() {
    let records = all_records();
    let mut total = Tally::default();
    for seed in 0..160 {
        let (windows, is_bounded) = (ALL_WINDOWS[seed as usize % 4], seed % 8 < 4);
        let (rows, tally) = Simulation::new(seed, windows, is_bounded).run_to_end();
        assert!(rows == expected(windows, &records), "seed {seed} gives another result");
        total = Tally {
            splits: total.splits + tally.splits,
            failures: total.failures + tally.failures,
            crashes: 0,
        };
    }
    assert!(total.splits > 300 && total.failures > 300, "the seeds no longer exercise splits and failures");
}

#[test]
fn crashes_at_any_moment_never_change_a_result() {
    let mut crashes = 0;
    for seed in 0..48 {
        let (windows, folder) = (ALL_WINDOWS[seed as usize % 4], tempfile::tempdir().unwrap());
        let (rows, tally) =
            Simulation::keeping_checkpoints_in(Some(folder.path()), seed, windows, seed % 8 < 4).run_to_end();
        assert!(rows == expected(windows, &all_records()), "seed {seed} gives another result");
        crashes += tally.crashes;
    }
    assert!(crashes > 150, "only {crashes} crashes");
}

#[test]
fn a_drain_at_any_moment_processes_exactly_what_was_read() {
    let mut cut_short = 0;
    for seed in 0..60 {
        let windows = ALL_WINDOWS[seed as usize % 4];
        let mut simulation = Simulation::new(seed, windows, false);
        (0..seed * 3).for_each(|_| simulation.step());
        simulation.scheduler.drain(simulation.now);
        let (rows, _) = simulation.run_to_end();
        let read: Vec<_> =
            rows.iter().filter(|row| row.0 == "Read").map(|row| (row.2[0], row.2[1], row.2[2])).collect();
        assert!(read.windows(2).all(|pair| pair[0] != pair[1]), "seed {seed} read a record twice");
        assert!(rows == expected(windows, &read), "seed {seed} gives another result");
        cut_short += usize::from((read.len() as i64) < PARTITIONS * RECORDS);
    }
    assert!(cut_short > 20);
}

#[test]
fn windows_fire_while_an_unbounded_source_still_runs() {
    let mut simulation = Simulation::new(1, Windows::Fixed, false);
    while !simulation.rows.iter().any(|row| row.0 == "Sums") {
        simulation.step();
    }
    assert!((simulation.rows.iter().filter(|row| row.0 == "Read").count() as i64) < PARTITIONS * RECORDS);
}

#[test]
fn a_bundle_gets_four_attempts_and_the_first_error_is_kept() {
    let mut simulation = Simulation::new(0, Windows::Global, true);
    let stage = node(&simulation.plan, "Partitions");
    simulation.scheduler.add_worker(WorkerId(0), EnvironmentId(0), 1);
    let mut outcomes = Vec::new();
    while outcomes.len() < 4 {
        let Some(Action::Run(task)) = simulation.scheduler.poll(0).pop() else { panic!("nothing to run") };
        if task.node == stage {
            outcomes.push(simulation.scheduler.fail(task.id, &format!("error {}", outcomes.len())));
        } else {
            let id = task.id;
            simulation.start(task);
            simulation.finish(id);
        }
    }
    assert_eq!(
        outcomes,
        [Ok(()), Ok(()), Ok(()), Err(GaveUp { node: stage, first_error: "error 0".into() })]
    );
}
