use std::ops::Range;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use gantry_sdk::{Claims, Context, OffsetTracker, Pipeline, Resume, SplittableDoFn, Windows};

use crate::batch::COUNTER;
use crate::streams::seconds;

pub fn assertion(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    pipeline.create([1, 2, 2]).assert_unordered_eq([1, 2, 3]);
    Ok(())
}

pub fn error(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let text = pipeline.create(["one".to_owned()]).map(|text| text);
    text.apply("Prices", |text| {
        text.try_map(|text| text.parse::<i64>().context("bad price")).named("Parse").map(|price| price)
    });
    Ok(())
}

pub fn panic(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    pipeline.create([0]).map(|zero| zero).map(|zero| 1 / zero).named("Divide");
    Ok(())
}

/// Takes the name of a file, which notes that the panic has happened.
pub fn panic_once(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    let marker = pipeline.resolve(&values[0]);
    let numbers = pipeline.impulse().flat_map(|_| 0..100).map(move |number| {
        COUNTER.add(1);
        assert!(number != 50 || std::fs::File::create_new(&marker).is_err());
        number
    });
    numbers.assert_unordered_eq(0..100);
    Ok(())
}

#[derive(Clone)]
struct Idler;

impl SplittableDoFn for Idler {
    type Input = u64;
    type Output = u64;
    type Tracker = OffsetTracker;

    fn restriction(&self, end: &u64) -> Result<Range<u64>> {
        Ok(0..*end)
    }

    fn process(&mut self, _: &u64, _: &Claims<OffsetTracker>, _: &mut Context<u64>) -> Result<Resume> {
        Ok(Resume::Done)
    }
}

pub fn unclaimed(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    pipeline.create([5]).par_do_splittable(Idler);
    Ok(())
}

pub fn unrepeatable(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    if std::env::var_os("WORKER_ID").is_none() {
        pipeline.impulse().map(|_| 1);
    }
    pipeline.impulse().map(|_| "two".to_owned());
    Ok(())
}

pub fn mistake(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    let (numbers, minute) = (pipeline.create([1_i64]), Duration::from_secs(60));
    match values[0].as_str() {
        "empty windows" => _ = numbers.window_into(Windows::fixed(Duration::ZERO)),
        "endless group" => _ = seconds(pipeline, 1).count_per_element(),
        "endless files" => _ = seconds(pipeline, 1).map(|second| second.to_string()).write_text("never"),
        "mixed windows" => _ = numbers.flatten([&numbers.window_into(Windows::fixed(minute))]),
        "session side input" => {
            _ = numbers.map_with(&numbers.window_into(Windows::sessions(minute)).as_list(), |_, _| ())
        }
        other => bail!("no such mistake: {other}"),
    }
    Ok(())
}
