//! The workers of one environment of one job: as many as its load calls for and the fleet grants.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::events::Event;
use super::shares::{Autoscaler, SiteId};
use super::supervisor::{Seat, Supervisor};
use crate::environments::Environment;
use crate::jobs::Importance;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// Adds up how busy an environment's workers have been.
pub struct LoadMeter {
    workers: usize,
    load: f64,
    changed: Instant,
    busy: Duration,
    connected: Duration,
}

impl Default for LoadMeter {
    fn default() -> Self {
        Self {
            workers: 0,
            load: 0.0,
            changed: Instant::now(),
            busy: Duration::ZERO,
            connected: Duration::ZERO,
        }
    }
}

impl LoadMeter {
    /// `load` is the share of their slots that is in use from now on.
    pub fn set(&mut self, (workers, load): (usize, f64)) {
        let elapsed = std::mem::replace(&mut self.changed, Instant::now()).elapsed();
        if self.workers > 0 {
            self.busy += elapsed.mul_f64(self.load);
            self.connected += elapsed;
        }
        (self.workers, self.load) = (workers, load);
    }

    /// The workers and their mean load since the last sample, if there were any.
    fn sample(&mut self) -> Option<(usize, f64)> {
        self.set((self.workers, self.load));
        let (busy, connected) = (std::mem::take(&mut self.busy), std::mem::take(&mut self.connected));
        (self.workers > 0 && !connected.is_zero()).then(|| (self.workers, busy.div_duration_f64(connected)))
    }
}

/// Returns when the job has ended and all these workers are gone.
pub async fn run(supervisor: Arc<Supervisor>, environment: Environment, meter: Arc<Mutex<LoadMeter>>) {
    let (engine, job) = (&supervisor.engine, &supervisor.assignment.job);
    let samples_kept = engine.worker_idle_timeout.div_duration_f64(SAMPLE_INTERVAL) as usize;
    let mut scaler =
        Autoscaler::new((environment.fewest, environment.at_first, environment.most), samples_kept);
    let (image, is_deferrable) = (environment.image.clone().unwrap_or_default(), environment.is_deferrable);
    let (membership, mut placements) = engine.fleet.rent(Arc::new(environment), scaler.demand());
    // Dropping a seat's guard retires its worker.
    let mut seats: BTreeMap<SiteId, Vec<DropGuard>> = BTreeMap::new();
    let mut occupants = JoinSet::new();
    let mut samples = tokio::time::interval_at(Instant::now() + SAMPLE_INTERVAL, SAMPLE_INTERVAL);
    samples.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut homeless_since = None;
    loop {
        let wanted = placements.borrow_and_update().clone();
        seats.retain(|site, _| wanted.contains_key(site));
        for (site, placement) in wanted {
            seats.entry(site).or_default().resize_with(placement.workers, || {
                let seat = Seat {
                    launcher: placement.launcher.clone(),
                    slots: placement.slots,
                    retired: CancellationToken::new(),
                };
                let guard = seat.retired.clone().drop_guard();
                occupants.spawn(supervisor.clone().keep_filled(seat));
                guard
            });
        }
        let no_pool = || {
            format!(
                "No pool serves the image '{image}'. Those that have joined serve {:?}.",
                engine.fleet.images()
            )
        };
        match (seats.is_empty(), homeless_since) {
            (false, _) => homeless_since = None,
            (true, None) if is_deferrable => {
                job.log(
                    Importance::JobMessageBasic,
                    "Waiting for workers that other jobs do not need.".into(),
                );
                homeless_since = Some(Instant::now());
            }
            (true, None) => {
                job.log(Importance::JobMessageWarning, format!("{} Waiting for one to join.", no_pool()));
                homeless_since = Some(Instant::now());
            }
            (true, Some(since))
                if since.elapsed() > engine.worker_start_timeout
                    && !is_deferrable
                    && !supervisor.waits_for_ever() =>
            {
                drop(supervisor.events.send(Event::Fatal(no_pool())))
            }
            (true, Some(_)) => {}
        }
        tokio::select! {
            _ = supervisor.job_ends() => break,
            _ = placements.changed() => {}
            Some(Err(panic)) = occupants.join_next() => drop(supervisor.events.send(Event::Fatal(super::internal_error(panic)))),
            _ = samples.tick() => {
                let before = scaler.demand();
                meter.lock().sample().into_iter().for_each(|(workers, load)| scaler.observe(workers, load));
                if scaler.demand() != before {
                    membership.set_demand(scaler.demand());
                }
            }
        }
    }
    drop(membership);
    while occupants.join_next().await.is_some() {}
}
