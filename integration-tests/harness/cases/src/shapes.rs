//! The shapes of `bench/catalog.py`. The values are a shape, its size and the file for its total.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Result, bail};
use gantry_sdk::{
    Bytes, CombineFn, KeyedContext, PCollection, Pipeline, StatefulDoFn, Sum, Timer, Uses, ValueState,
    Windows,
};

use crate::scale::record;

const PARTS: i64 = 16;

type Numbers = PCollection<i64>;

pub fn run(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    let (size, file): (i64, _) = (values[1].parse()?, values[2].clone());
    let numbers = |count| {
        let parts = pipeline.create(0..PARTS).reshuffle();
        parts.flat_map(move |first| (first..count).step_by(PARTS as usize))
    };
    let terms = match &*values[0] {
        "many_keys" => group_records(&numbers(size), move |n| n * 7919 % (size / 3)),
        "hot_key" => group_records(&numbers(size), |n| n % 2 * (n / 6 + 1)),
        "join" => join(&numbers(size), &numbers(size / 10), size / 10),
        "combine" => key_times_sum(&numbers(size).map(|n| (n % 10_000, n % 7))),
        "sessions" => sessions(&numbers(size), size / 100),
        "sliding" => {
            let events = numbers(size).with_timestamps(|n| n / 1000 * 1000).map(|n| (n % 100, 1_i64));
            events.window_into(slide(60, 10)).combine_per_key(Sum::new()).map(|(_, count)| count * count)
        }
        "state" => numbers(size).map(move |n| (n % (size / 30), 1)).par_do_stateful(CountUntilTimer).main,
        "side_input" => {
            let table = numbers(size / 10).map(|n| (n, n % 7)).as_map();
            numbers(size).map_with(&table, move |n, table| table[&(n % (size / 10))])
        }
        "stages" => (0..100).fold(numbers(size), |numbers, _| numbers.map(|n| n + 1).reshuffle()),
        "skew" => {
            let spin = move |rank: i64| (0..size / (rank + 10)).map(|step| black_box(step) % 7).sum();
            pipeline.create(0..200).reshuffle().map(spin)
        }
        "large_elements" => {
            let blob: Bytes = (0..).flat_map(record).take(10 + (1 << 20)).collect();
            numbers(size).map(move |_| blob.clone()).reshuffle().map(|blob| blob.len() as i64)
        }
        "auctions" => auctions(&numbers(size).with_timestamps(|n| n / 1000 * 1000)),
        other => bail!("no such shape: {other}"),
    };
    let total = terms.window_into(Windows::global()).combine_per_window(Sum::new());
    total.try_map(move |total: i64| Ok(std::fs::write(&file, total.to_string())?));
    Ok(())
}

fn slide(length: u64, period: u64) -> Windows {
    Windows::sliding(Duration::from_secs(length), Duration::from_secs(period))
}

fn key_times_sum(pairs: &PCollection<(i64, i64)>) -> Numbers {
    pairs.combine_per_key(Sum::new()).map(|(key, total)| key * total)
}

fn group_records(numbers: &Numbers, key: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Numbers {
    let noise: Bytes = (0..66).flat_map(record).collect();
    let records = numbers.map(move |n| (key(n), noise.slice((n % 65_000) as usize..).slice(..90)));
    records
        .group_by_key()
        .map(|(_, values)| values.iter().map(|value| value.len() as i64).sum::<i64>().pow(2))
}

/// A value is a region and an amount, of which each side knows one.
fn join(orders: &Numbers, customers: &Numbers, count: i64) -> Numbers {
    let amounts = orders.map(move |n| (n % count, (0, n % 7)));
    let joined = amounts.flatten([&customers.map(|n| (n, (n % 50, 0)))]).group_by_key();
    let add = |(region, total): (i64, i64), side: (i64, i64)| (region + side.0, total + side.1);
    key_times_sum(&joined.map(move |(_, sides)| sides.iter().fold((0, 0), add)))
}

fn sessions(numbers: &Numbers, users: i64) -> Numbers {
    let clicks = numbers.with_timestamps(move |n| n / users / 10 * 600_000 + n / users % 10 * 5000);
    let clicks = clicks.map(move |n| (n % users, 1)).window_into(Windows::sessions(Duration::from_secs(60)));
    clicks.group_by_key().map(|(_, ones)| ones.iter().sum::<i64>().pow(2))
}

fn auctions(bids: &Numbers) -> Numbers {
    let recent = bids.map(|n| n * n % 1000).window_into(slide(10, 5));
    let hottest = recent.count_per_element().map(|(_, count)| count).combine_per_window(Largest);
    let prices = bids.map(|n| n * 7919 % 1000 + n / 1000);
    let highest = prices.window_into(Windows::fixed(Duration::from_secs(10))).combine_per_window(Largest);
    hottest.window_into(Windows::global()).flatten([&highest.window_into(Windows::global())])
}

struct Largest;

impl CombineFn for Largest {
    type Input = i64;
    type Accumulator = i64;
    type Output = i64;

    fn create(&self) -> i64 {
        i64::MIN
    }

    fn add(&self, largest: &mut i64, input: i64) {
        *largest = input.max(*largest);
    }

    fn merge(&self, largest: &mut i64, other: i64) {
        self.add(largest, other);
    }

    fn extract(&self, largest: i64) -> i64 {
        largest
    }
}

const COUNT: ValueState<i64> = ValueState::new("count");
const END: Timer = Timer::event_time("end");

#[derive(Clone)]
struct CountUntilTimer;

impl StatefulDoFn for CountUntilTimer {
    type Key = i64;
    type Value = i64;
    type Output = i64;

    fn declare(&self, uses: &mut Uses) {
        uses.state(COUNT).timer(END);
    }

    fn process(&mut self, _: &i64, value: i64, context: &mut KeyedContext<i64>) -> Result<()> {
        let count = COUNT.get(context)?.unwrap_or(0) + value;
        COUNT.set(context, &count)?;
        context.set_timer(END, 1000)
    }

    fn on_timer(&mut self, _: &i64, _: Timer, context: &mut KeyedContext<i64>) -> Result<()> {
        let count = COUNT.get(context)?.unwrap_or(0);
        context.emit(count * count)
    }
}
