//! Data far beyond a server's memory, for `make bench`. Each case takes a count of 1000-byte records or of keys.

use anyhow::Result;
use gantry_sdk::{Bytes, KeyedContext, PCollection, Pipeline, StatefulDoFn, Timer, Uses, ValueState, Values};

const PART: u64 = 1000;

fn numbers(pipeline: &Pipeline, values: &[String]) -> Result<(u64, PCollection<u64>)> {
    let count: u64 = values[0].parse()?;
    let parts = pipeline.impulse().flat_map(move |_| 0..count / PART).reshuffle();
    Ok((count, parts.flat_map(|part| part * PART..(part + 1) * PART)))
}

/// It does not compress.
pub fn record(number: u64) -> Bytes {
    let mut state = number;
    let word = |_| {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (state ^ state >> 29).to_be_bytes()
    };
    (0..125).flat_map(word).collect()
}

fn check_total(counts: &PCollection<u64>, expected: u64) {
    let partial = counts.count_per_element().map(|(count, times)| ((), count * times as u64));
    partial.group_by_key().map(|(_, parts)| parts.iter().sum::<u64>()).assert_unordered_eq([expected]);
}

fn group(pipeline: &Pipeline, values: &[String], key: fn(u64) -> u64) -> Result<()> {
    let (count, numbers) = numbers(pipeline, values)?;
    let groups = numbers.map(move |number| (key(number), record(number))).group_by_key();
    let bytes = |(_, records): (u64, Values<Bytes>)| records.iter().map(|record| record.len() as u64).sum();
    check_total(&groups.map(bytes), count * 1000);
    Ok(())
}

pub fn shuffle(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    group(pipeline, values, |number| number / 10)
}

pub fn hot_key(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    group(pipeline, values, |_| 0)
}

/// Reads it once from end to end, and once by a hundredth of its keys.
pub fn side_input(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    let (count, numbers) = numbers(pipeline, values)?;
    let pairs = numbers.map(|number| (number, record(number)));
    let length = pipeline.impulse().map_with(&pairs.as_values(), |_, pairs| pairs.iter().count() as u64);
    length.assert_unordered_eq([count]);
    let keys = numbers.filter(|number| number % 100 == 0);
    let found = keys.process_with(&pairs.as_lookup(), |key, lookup, context| {
        context.emit(u64::from(lookup.get(&key)?.into_iter().eq([record(key)])))
    });
    check_total(&found, count / 100);
    Ok(())
}

const KEPT: ValueState<u64> = ValueState::new("kept");
const CHECK: Timer = Timer::event_time("check");

#[derive(Clone)]
struct KeepUntilTimer;

impl StatefulDoFn for KeepUntilTimer {
    type Key = u64;
    type Value = u64;
    type Output = u64;

    fn declare(&self, uses: &mut Uses) {
        uses.state(KEPT).timer(CHECK);
    }

    fn process(&mut self, key: &u64, value: u64, context: &mut KeyedContext<u64>) -> Result<()> {
        KEPT.set(context, &value)?;
        context.set_timer(CHECK, (key % 1000) as i64)
    }

    fn on_timer(&mut self, key: &u64, _: Timer, context: &mut KeyedContext<u64>) -> Result<()> {
        // A read waits for the server, so only a sample is checked.
        let is_right = !key.is_multiple_of(16) || KEPT.get(context)? == Some(key * 3);
        context.emit(is_right.into())
    }
}

/// Every key has its state and its timer before the first timer fires.
pub fn state(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    let (count, numbers) = numbers(pipeline, values)?;
    check_total(&numbers.map(|number| (number, number * 3)).par_do_stateful(KeepUntilTimer).main, count);
    Ok(())
}
