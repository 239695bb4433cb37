use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use gantry_sdk::{
    BundleEnd, CombineFn, Context, Counter, Distribution, DoFn, Gauge, Metadata, PCollection, Pipeline, Sum,
    Tag, Uses, Windows,
};
use serde::{Deserialize, Serialize, Serializer};

pub const COUNTER: Counter = Counter::new("cases", "counter");
pub const DISTRIBUTION: Distribution = Distribution::new("cases", "distribution");
pub const GAUGE: Gauge = Gauge::new("cases", "gauge");

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Token {
    Number(i64),
    Word { text: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub name: String,
    pub floor: Option<i32>,
}

pub fn closures(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let (numbers, captured) = (pipeline.create(1..=4_i64), vec![10, 20]);
    let even = numbers.filter(|number| number % 2 == 0);
    let shifted = even.flat_map(move |number| captured.clone().into_iter().map(move |shift| number + shift));
    shifted.flatten([&even, &even, &pipeline.create([])]).assert_unordered_eq([12, 22, 14, 24, 2, 4, 2, 4]);

    let word = Token::Word { text: "one".into() };
    let tokens = pipeline.create([word.clone(), Token::Number(1), word.clone()]);
    tokens.count_per_element().assert_unordered_eq([(word, 2), (Token::Number(1), 1)]);
    Ok(())
}

#[derive(Clone, Deserialize)]
struct Unwritable(i64);

impl Serialize for Unwritable {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        panic!("a value was encoded between fused transforms")
    }
}

pub fn fusion(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let values = pipeline.create([1, 2]).map(Unwritable).filter(|_| true);
    values.map(|value| value.0).assert_unordered_eq([1, 2]);
    let long_chain = (0..500).fold(values, |values, _| values.map(|value| Unwritable(value.0 + 1)));
    long_chain.map(|value| value.0).assert_unordered_eq([501, 502]);
    Ok(())
}

const NEGATIVE: Tag<String> = Tag::new("negative");
const UNUSED: Tag<bool> = Tag::new("unused");

/// Emits one sum for each bundle.
#[derive(Clone, Default)]
struct SumBundle {
    setups: u32,
    sum: Option<(i64, Option<Metadata>)>,
}

impl DoFn for SumBundle {
    type Input = i64;
    type Output = i64;

    fn declare(&self, uses: &mut Uses) {
        uses.output(NEGATIVE).output(UNUSED);
    }

    fn setup(&mut self) -> Result<()> {
        self.setups += 1;
        Ok(())
    }

    fn start_bundle(&mut self) -> Result<()> {
        ensure!(self.setups == 1 && self.sum.replace((0, None)).is_none());
        Ok(())
    }

    fn process(&mut self, number: i64, context: &mut Context<i64>) -> Result<()> {
        self.sum = Some((self.sum.take().unwrap().0 + number, Some(context.metadata().clone())));
        context.emit_to(UNUSED, true)?;
        if number < 0 { context.emit_to(NEGATIVE, number.to_string()) } else { Ok(()) }
    }

    fn finish_bundle(&mut self, end: &mut BundleEnd<i64>) -> Result<()> {
        let (sum, metadata) = self.sum.take().unwrap();
        metadata.map_or(Ok(()), |metadata| end.emit(sum, &metadata))
    }
}

pub fn lifecycle(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let outputs = pipeline.create(-2..=100).par_do(SumBundle::default());
    outputs.main.combine_globally(Sum::new()).assert_unordered_eq([5047]);
    outputs.get(NEGATIVE).assert_unordered_eq(["-1".into(), "-2".into()]);
    Ok(())
}

pub struct Distinct;

impl CombineFn for Distinct {
    type Input = i64;
    type Accumulator = BTreeSet<i64>;
    type Output = Vec<i64>;

    fn create(&self) -> BTreeSet<i64> {
        BTreeSet::new()
    }

    fn add(&self, set: &mut BTreeSet<i64>, input: i64) {
        set.insert(input);
    }

    fn merge(&self, set: &mut BTreeSet<i64>, other: BTreeSet<i64>) {
        set.extend(other);
    }

    fn extract(&self, set: BTreeSet<i64>) -> Vec<i64> {
        set.into_iter().collect()
    }
}

pub fn combines(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let place = |number: i64| Place { name: "hall".into(), floor: (number % 2 == 0).then_some(-1) };
    let by_place = pipeline.create(0..100).map(move |number| (place(number), number % 4));
    by_place.combine_per_key(Distinct).assert_unordered_eq([(place(0), vec![0, 2]), (place(1), vec![1, 3])]);
    pipeline.create([]).combine_globally(Distinct).assert_unordered_eq([vec![]]);

    // More keys than one bundle combines at a time.
    let counts =
        pipeline.impulse().flat_map(|_| (0..500_000).map(|number| number % 250_000)).count_per_element();
    counts.map(|(_, count)| count).count_per_element().assert_unordered_eq([(2, 250_000)]);
    Ok(())
}

pub fn large_group(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let values =
        pipeline.impulse().flat_map(|_| (0..20_000_i64).map(|number| (true, (number, "x".repeat(1000)))));
    let sums = |(_, values): (bool, gantry_sdk::Values<(i64, String)>)| {
        (values.iter().count(), values.into_iter().map(|value| value.0).sum())
    };
    values.group_by_key().map(sums).assert_unordered_eq([(20_000, 199_990_000_i64)]);
    values
        .group_by_key()
        .map(|group| group)
        .reshuffle()
        .map(sums)
        .assert_unordered_eq([(20_000, 199_990_000)]);
    pipeline
        .impulse()
        .map_with(&values.as_values(), |_, values| values.iter().count())
        .assert_unordered_eq([20_000]);
    Ok(())
}

pub fn side_inputs(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let keys = pipeline.create(['a', 'z']);
    keys.map_with(&pipeline.create([7]).as_singleton(), |_, seven| *seven).assert_unordered_eq([7, 7]);
    keys.map_with(&keys.as_list(), |_, keys| keys.len()).assert_unordered_eq([2, 2]);
    let map = pipeline.create([('a', 1), ('b', 2)]).as_map();
    keys.map_with(&map, |key, map| map.get(&key).copied()).assert_unordered_eq([Some(1), None]);
    let lookup = pipeline.create([('a', 1), ('a', 2), ('b', 4)]).as_lookup();
    keys.process_with(&lookup, |key, lookup, context| {
        context.emit(lookup.get(&key)?.into_iter().sum::<i32>())
    })
    .assert_unordered_eq([3, 0]);
    Ok(())
}

/// Each window's start in seconds, and its distinct elements.
pub fn by_window(seconds: &PCollection<i64>, windows: Windows) -> PCollection<(i64, Vec<i64>)> {
    let groups = seconds.window_into(windows).reshuffle().combine_per_window(Distinct);
    groups.process(|group, context| context.emit((context.window().bounds()?.0 / 1000, group)))
}

pub fn windows(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let (seconds, span) =
        (pipeline.create([-1, 1, 4, 12]).with_timestamps(|second| second * 1000), Duration::from_secs);
    by_window(&seconds, Windows::fixed(span(10))).assert_unordered_eq([
        (-10, vec![-1]),
        (0, vec![1, 4]),
        (10, vec![12]),
    ]);
    by_window(&seconds, Windows::sliding(span(20), span(10))).assert_unordered_eq([
        (-20, vec![-1]),
        (-10, vec![-1, 1, 4]),
        (0, vec![1, 4, 12]),
        (10, vec![12]),
    ]);
    by_window(&seconds, Windows::sessions(span(5)))
        .assert_unordered_eq([(-1, vec![-1, 1, 4]), (12, vec![12])]);

    let side = seconds.window_into(Windows::fixed(span(10))).as_list();
    let neighbours =
        seconds.window_into(Windows::fixed(span(2))).map_with(&side, |second, side| (second, side.len()));
    neighbours.assert_unordered_eq([(-1, 1), (1, 2), (4, 2), (12, 1)]);
    Ok(())
}

pub fn metrics(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let measured = pipeline.create(1..=4).map(|number| {
        COUNTER.add(number);
        DISTRIBUTION.record(number);
        GAUGE.set(7);
        log::warn!("measured {number}");
    });
    measured.named("Measure").map(|()| COUNTER.add(100)).named("Afterwards");
    Ok(())
}
