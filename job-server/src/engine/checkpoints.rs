//! When a job takes its checkpoints. One is saved at a time, while the job runs on.

use std::time::Duration;

use gantry_core::store::{Checkpoint, Retained, Store};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

/// The longest that a commit stays unsaved, and the shortest mean time between checkpoints.
const STREAMING: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(25));
const BATCH: (Duration, Duration) = (Duration::from_secs(5), Duration::ZERO);
/// Listing the job's blocks, and writing that list, should take about a tenth of one core.
const PAUSE_PER_LISTING: u32 = 30;
/// Pauses are skipped until they add up to this, so a few groupings in a row do not wait for them.
const PAUSE_CREDIT: Duration = Duration::from_millis(500);

fn pace(is_streaming: bool) -> (Duration, Duration) {
    if is_streaming { STREAMING } else { BATCH }
}

struct Saving {
    task: JoinHandle<(Retained, gantry_core::Result<()>)>,
    waiting: Vec<oneshot::Sender<()>>,
}

pub struct Checkpoints {
    store: Store,
    retained: Retained,
    saving: Option<Saving>,
    /// Bundles to finalize once the next checkpoint is durable.
    waiting: Vec<oneshot::Sender<()>>,
    has_changes: bool,
    is_streaming: bool,
    /// When the last pause would end, if none had been skipped.
    paused_until: Instant,
    not_after: Instant,
}

impl Checkpoints {
    pub fn new(store: Store, retained: Retained, is_streaming: bool) -> Self {
        let now = Instant::now();
        Self {
            store,
            retained,
            saving: None,
            waiting: Vec::new(),
            has_changes: false,
            is_streaming,
            paused_until: now,
            not_after: now + pace(is_streaming).0,
        }
    }

    /// `durable` is signalled once the change can no longer be lost.
    pub fn note_change(&mut self, durable: Option<oneshot::Sender<()>>) {
        self.has_changes = true;
        match durable {
            Some(durable) if !self.store.is_durable() => drop(durable.send(())),
            durable => self.waiting.extend(durable),
        }
    }

    /// When to start the next one.
    pub fn due(&self, is_needed: bool, is_idle: bool) -> Option<Instant> {
        if self.saving.is_some() || !self.store.is_durable() {
            return None;
        }
        // A pause leaves the CPU to tasks, and a batch job that has none would only stand still.
        if is_needed && is_idle && !self.is_streaming {
            return Some(Instant::now());
        }
        if is_needed || !self.waiting.is_empty() {
            return Some(self.paused_until.checked_sub(PAUSE_CREDIT).unwrap_or(self.paused_until));
        }
        self.has_changes.then_some(self.not_after.max(self.paused_until))
    }

    pub fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    pub fn start(&mut self, take: impl FnOnce() -> Checkpoint) {
        let started = Instant::now();
        let checkpoint = take();
        let (longest, shortest) = pace(self.is_streaming);
        let pause = shortest.max(started.elapsed() * PAUSE_PER_LISTING);
        self.paused_until = self.paused_until.clamp(started, started + PAUSE_CREDIT) + pause;
        (self.not_after, self.has_changes) = (started + longest, false);
        let (store, mut retained) = (self.store.clone(), std::mem::take(&mut self.retained));
        let task = tokio::task::spawn_blocking(move || {
            let outcome = checkpoint.save(&store, &mut retained);
            (retained, outcome)
        });
        self.saving = Some(Saving { task, waiting: std::mem::take(&mut self.waiting) });
    }

    /// Waits for the one under way, if any. Safe to cancel.
    pub async fn saved(&mut self) -> Result<(), String> {
        let Some(saving) = &mut self.saving else { return Ok(()) };
        let (ended, waiting) = ((&mut saving.task).await, std::mem::take(&mut saving.waiting));
        self.saving = None;
        let outcome;
        (self.retained, outcome) = ended.map_err(super::internal_error)?;
        outcome.map_err(|error| format!("A checkpoint failed: {error}"))?;
        waiting.into_iter().for_each(|durable| _ = durable.send(()));
        Ok(())
    }
}
