//! Writes what the scheduler and the ledger know into the job's status.

use std::time::Duration;

use gantry_core::plan::{Node, Plan};
use gantry_core::scheduler::{Holder, NodeReport};
use gantry_core::time::{GLOBAL_WINDOW_END, MIN_TIMESTAMP, Millis};
use gantry_proto::status::{self, Bundle, Hold, HotKey, Stage};
use tokio::time::Instant;

use super::{NodeRecord, TaskRecord};
use crate::engine::driver::Driver;
use crate::engine::wall_clock;
use crate::status::{planned, words};

const PLOTTED_POINTS: usize = 120;
const POINTS_IN_A_RATE: usize = 5;
const LONGEST_KEY: usize = 200;
const LONGEST_ERROR: usize = 500;

impl Driver {
    pub(in crate::engine) fn publish(&mut self) {
        let (now, clock) = (Instant::now(), wall_clock());
        let elapsed = now - std::mem::replace(&mut self.ledger.published, now);
        let (reports, mut execution) = (self.scheduler.report(clock), self.job.execution.lock());
        let Some(execution) = &mut *execution else { return };
        let shown = |text: &str, longest| words::clip(&self.job.options.redact(text.into()), longest);

        for (id, report) in self.plan.ids().zip(reports) {
            let (node, record) = (&self.plan[id], &mut self.ledger.nodes[id.0]);
            let (earlier, [stage, ..]) = execution.stages.split_at_mut(id.0) else { continue };
            let running: Vec<_> = report
                .running
                .iter()
                .filter_map(|(id, size)| Some((self.ledger.tasks.get(id)?, *size)))
                .collect();
            let before = stage.elements;
            count(stage, node, record, &report, &running);
            stage.progress = node.is_batch.then(|| progress(node, &report, &running, earlier));
            follow_watermark(stage, record, (&report, &self.plan), (now, clock));
            stage.last_error = record.last_error.as_ref().map(|error| shown(error, LONGEST_ERROR));

            if !node.is_batch {
                record.keys.fade(elapsed);
            }
            let hot_key = record.keys.hot_key(if node.waits_for_end { report.waiting_elements } else { 0 });
            stage.hot_key = hot_key.map(|(key, share)| HotKey { key: shown(key, LONGEST_KEY), share });
            let bundle = |(task, elements): &(&TaskRecord, u64)| Bundle {
                worker: task.worker.and_then(|id| self.workers.get(&id)).map(|worker| worker.name.clone()),
                elements: *elements,
                seconds: (now - task.started).as_secs_f64(),
                still_seconds: (now - task.moved).as_secs_f64(),
                transform: task.is_in.clone(),
            };
            stage.running = running.iter().map(bundle).collect();
            if !stage.is_done {
                plot(stage, stage.elements.saturating_sub(before), elapsed);
            }
            stage.is_done = report.holder.is_none();
            if stage.is_done {
                stage.elements_per_second = 0.0;
            }
        }

        let of_sdks = || execution.stages.iter().filter(|stage| stage.language.is_some());
        if !execution.is_streaming {
            let mean =
                of_sdks().filter_map(|stage| stage.progress).sum::<f64>() / of_sdks().count().max(1) as f64;
            // Splits add to the work that is known, and a bar should not move back.
            execution.progress = Some(mean.max(execution.progress()));
        }
        let workers = self.ledger.workers.iter().filter_map(|(id, record)| {
            let (worker, tasks) = (self.workers.get(id)?, self.ledger.tasks.values());
            let mut running_stages: Vec<_> =
                tasks.filter(|task| task.worker == Some(*id)).map(|task| task.node.0 as u32).collect();
            running_stages.sort();
            Some(status::Worker {
                name: worker.name.clone(),
                language: planned::language(worker.environment()).into(),
                environment: worker.environment().urn.split(':').nth(2).unwrap_or_default().into(),
                seconds: (now - record.connected).as_secs_f64(),
                bundles: record.bundles,
                running_stages,
            })
        });
        execution.workers = workers.collect();
    }

    /// What the history keeps: the totals, and nothing that runs.
    pub(in crate::engine) fn publish_last(&mut self) {
        self.ledger.tasks.clear();
        self.ledger.workers.clear();
        self.publish();
        let Some(execution) = &mut *self.job.execution.lock() else { return };
        execution.is_running = false;
        for stage in &mut execution.stages {
            (stage.hold, stage.lag_seconds, stage.elements_per_second) = (None, None, 0.0);
        }
    }
}

type Running<'a> = [(&'a TaskRecord, u64)];

fn under_way(running: &Running) -> f64 {
    running.iter().map(|(task, size)| task.position.min(*size as f64)).sum()
}

fn count(stage: &mut Stage, node: &Node, record: &NodeRecord, report: &NodeReport, running: &Running) {
    stage.elements = match node.splittable() {
        Some(_) => running.iter().map(|(task, _)| task.put_out).fold(record.put_out, u64::saturating_add),
        None => report.consumed + under_way(running) as u64,
    };
    // What waits at a source is its own bookmark.
    if !node.is_unbounded_source() {
        (stage.backlog_elements, stage.backlog_bytes) = (report.waiting_elements, report.waiting_bytes);
    }
    (stage.bundles, stage.retries, stage.is_held_back) =
        (record.bundles, record.retries, report.is_held_back);
    let busy = record.busy + running.iter().map(|(task, _)| task.started.elapsed()).sum::<Duration>();
    stage.busy_seconds = busy.as_secs_f64();
}

/// The share that is done of what has arrived, times how far its producers are.
fn progress(node: &Node, report: &NodeReport, running: &Running, earlier: &[Stage]) -> f64 {
    if report.holder.is_none() {
        return 1.0;
    }
    let arrived =
        report.consumed + report.waiting_elements + running.iter().map(|(_, size)| size).sum::<u64>();
    let producers = node.producers.iter().map(|id| earlier[id.0].progress()).fold(1.0, f64::min);
    producers * (report.consumed as f64 + under_way(running)) / arrived.max(1) as f64
}

fn follow_watermark(
    stage: &mut Stage,
    record: &mut NodeRecord,
    (report, plan): (&NodeReport, &Plan),
    (now, clock): (Instant, Millis),
) {
    stage.watermark =
        Some(report.watermark).filter(|time| (MIN_TIMESTAMP + 1..GLOBAL_WINDOW_END).contains(time));
    stage.lag_seconds = stage.watermark.map(|time| (clock - time).max(0) as f64 / 1000.0);
    let is_own = !matches!(report.holder, None | Some(Holder::Upstream(_)));
    let since = record.held.filter(|(time, _)| *time == report.watermark).map_or(now, |(_, since)| since);
    record.held = is_own.then_some((report.watermark, since));
    stage.hold = report.holder.filter(|_| !stage.is_bounded).map(|holder| {
        let (cause, text) = match holder {
            Holder::Upstream(id) => ("upstream", format!("it waits for '{}'", plan[id].name)),
            Holder::Source => ("source", "this source reports nothing later".into()),
            Holder::SideInput(view) => {
                let producer = plan[view].producers.first().map_or("", |id| &plan[*id].name);
                ("side_input", format!("its input waits for a side input from '{producer}'"))
            }
            Holder::Bundle => ("bundle", "a bundle is still running".into()),
            Holder::Backlog => ("backlog", "its input waits to be processed".into()),
            Holder::Timers => ("timers", "a timer that has not fired holds its output time".into()),
            Holder::Windows => ("windows", "a window that is still open holds its output time".into()),
            Holder::Checkpoint => ("checkpoint", "its input waits for a checkpoint".into()),
        };
        Hold { cause: cause.into(), text, seconds: if is_own { (now - since).as_secs_f64() } else { 0.0 } }
    });
}

fn plot(stage: &mut Stage, gained: u64, elapsed: Duration) {
    let (lag, plots) = (stage.lag_seconds, stage.plots.get_or_insert_default());
    let series = [
        (&mut plots.elements_per_second, Some(gained as f64 / elapsed.as_secs_f64().max(0.001))),
        (&mut plots.backlog_elements, Some(stage.backlog_elements as f64)),
        (&mut plots.lag_seconds, lag),
    ];
    for (points, value) in series {
        points.extend(value.map(|value| ((value * 10.0).round() / 10.0) as f32));
        points.drain(..points.len().saturating_sub(PLOTTED_POINTS));
    }
    let recent = plots.elements_per_second.iter().rev().take(POINTS_IN_A_RATE);
    stage.elements_per_second = f64::from(recent.clone().sum::<f32>()) / recent.len() as f64;
}
