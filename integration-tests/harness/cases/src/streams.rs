use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use gantry_sdk::{
    BundleEnd, Claims, Context, DoFn, KeyedContext, OffsetTracker, PCollection, Pane, Pipeline, Resume,
    SplittableDoFn, StatefulDoFn, Sum, Timing, Trigger, Uses, ValueState, Windows,
};

use crate::batch::{COUNTER, DISTRIBUTION, by_window};
use crate::keyed::{Remember, place};

/// Each number is its own timestamp in seconds.
#[derive(Clone)]
struct Seconds {
    /// Otherwise only the runner can make it commit.
    pauses: bool,
}

impl SplittableDoFn for Seconds {
    type Input = u64;
    type Output = i64;
    type Tracker = OffsetTracker;

    const IS_UNBOUNDED: bool = true;

    fn restriction(&self, end: &u64) -> Result<Range<u64>> {
        Ok(0..*end)
    }

    fn process(
        &mut self,
        _: &u64,
        claims: &Claims<OffsetTracker>,
        context: &mut Context<i64>,
    ) -> Result<Resume> {
        let mut second = claims.restriction().start as i64;
        while claims.try_claim(second as u64)? {
            context.emit_at(second, second * 1000)?;
            second += 1;
            claims.advance_watermark(second * 1000);
            if self.pauses {
                return Ok(Resume::After(Duration::from_millis(20)));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(Resume::Done)
    }
}

pub fn seconds(pipeline: &Pipeline, count: u64) -> PCollection<i64> {
    pipeline.create([count]).par_do_splittable(Seconds { pauses: true }).main
}

fn fixed(seconds: u64) -> Windows {
    Windows::fixed(Duration::from_secs(seconds))
}

pub fn windows(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    by_window(&seconds(pipeline, 7), fixed(3)).assert_unordered_eq([
        (0, vec![0, 1, 2]),
        (3, vec![3, 4, 5]),
        (6, vec![6]),
    ]);
    Ok(())
}

/// Each element is in a bundle of its own, so state passes through the runner.
pub fn running_state(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let reports = seconds(pipeline, 6).window_into(fixed(4)).key_by(place).par_do_stateful(Remember).main;
    reports.assert_unordered_eq([
        (place(&0), (2, 2, vec![(2, 4)])),
        (place(&1), (2, 2, vec![(1, 1), (3, 9)])),
        (place(&0), (1, 1, vec![(4, 16)])),
        (place(&1), (1, 1, vec![(5, 25)])),
    ]);
    Ok(())
}

const SUM: ValueState<i64> = ValueState::new("sum");

#[derive(Clone)]
struct RunningSum;

impl StatefulDoFn for RunningSum {
    type Key = bool;
    type Value = i64;
    type Output = i64;

    fn declare(&self, uses: &mut Uses) {
        uses.state(SUM);
    }

    fn process(&mut self, _: &bool, second: i64, context: &mut KeyedContext<i64>) -> Result<()> {
        let sum = SUM.get(context)?.unwrap_or(0) + second;
        SUM.set(context, &sum)?;
        context.emit(sum)
    }
}

/// Fails every third bundle at its very end, when the step before has written and cached its state.
#[derive(Clone)]
struct FailAtEnd;

impl DoFn for FailAtEnd {
    type Input = i64;
    type Output = i64;

    fn process(&mut self, sum: i64, context: &mut Context<i64>) -> Result<()> {
        context.emit(sum)
    }

    fn finish_bundle(&mut self, _: &mut BundleEnd<i64>) -> Result<()> {
        static BUNDLES: AtomicU32 = AtomicU32::new(0);
        anyhow::ensure!(BUNDLES.fetch_add(1, Relaxed) % 3 != 2, "a planned failure");
        Ok(())
    }
}

pub fn retried_state(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let sums = seconds(pipeline, 10).key_by(|_| true).par_do_stateful(RunningSum).main;
    sums.par_do(FailAtEnd).main.assert_unordered_eq((0..10).map(|second| second * (second + 1) / 2));
    Ok(())
}

pub fn side_input(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let seconds = seconds(pipeline, 6);
    let sums = seconds.window_into(fixed(3)).combine_per_window(Sum::new()).as_singleton();
    let beside = seconds.window_into(fixed(1)).map_with(&sums, |second, sum| (second, *sum));
    beside.assert_unordered_eq([(0, 3), (1, 3), (2, 3), (3, 12), (4, 12), (5, 12)]);
    Ok(())
}

pub fn triggers(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let seconds = seconds(pipeline, 20);
    let early = Trigger::after_watermark(Some(Trigger::after_count(2)), None);
    let panes = seconds.window_into(fixed(100).trigger(early).accumulating()).combine_per_window(Sum::new());
    let on_time = panes.process(|sum, context| match context.pane() {
        Pane { timing: Timing::OnTime, index, .. } => context.emit((index > 0, sum)),
        _ => Ok(()),
    });
    on_time.assert_unordered_eq([(true, 190)]);

    let often = Trigger::after_delay(Duration::from_millis(30)).or(Trigger::after_count(100)).repeatedly();
    let parts = seconds.window_into(Windows::global().trigger(often)).combine_per_window(Sum::new());
    let parts = parts.window_into(Windows::global()).as_list();
    pipeline
        .impulse()
        .map_with(&parts, |_, parts| (parts.len() > 1, parts.iter().sum()))
        .assert_unordered_eq([(true, 190_i64)]);
    Ok(())
}

/// Runs until it is drained or cancelled. Counts what is read, and what reaches the end of a window.
pub fn endless(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let seconds = pipeline.create([u64::MAX]).par_do_splittable(Seconds { pauses: false }).main;
    seconds.map(|_| DISTRIBUTION.record(1));
    seconds.window_into(fixed(7)).map(|_| 1).combine_per_window(Sum::new()).map(|count| COUNTER.add(count));
    Ok(())
}
