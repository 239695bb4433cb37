use anyhow::{Result, ensure};
use gantry_sdk::{BagState, KeyedContext, MapState, Pipeline, StatefulDoFn, Timer, Uses, ValueState};

use crate::batch::{Place, Token};

const COUNT: ValueState<u32> = ValueState::new("count");
const SEEN: BagState<Token> = BagState::new("seen");
const SQUARES: MapState<i64, i64> = MapState::new("squares");
const END: Timer = Timer::event_time("end");

/// Uses each kind of state, and reports what is in them when the window ends.
#[derive(Clone)]
pub struct Remember;

type Report = (Place, (u32, usize, Vec<(i64, i64)>));

impl StatefulDoFn for Remember {
    type Key = Place;
    type Value = i64;
    type Output = Report;

    fn declare(&self, uses: &mut Uses) {
        uses.state(COUNT).state(SEEN).state(SQUARES).timer(END);
    }

    fn process(&mut self, _: &Place, number: i64, context: &mut KeyedContext<Report>) -> Result<()> {
        let count = COUNT.get(context)?.unwrap_or(0) + 1;
        COUNT.set(context, &count)?;
        SEEN.add(context, &Token::Number(number))?;
        ensure!(SEEN.read(context)?.len() == count as usize);
        SQUARES.insert(context, &number, &(number * number))?;
        SQUARES.remove(context, &0)?;
        context.set_timer(END, context.window().max_timestamp)
    }

    fn on_timer(&mut self, key: &Place, _: Timer, context: &mut KeyedContext<Report>) -> Result<()> {
        let mut squares = Vec::new();
        for number in SQUARES.keys(context)? {
            squares.extend(SQUARES.get(context, &number)?.map(|square| (number, square)));
        }
        squares.sort();
        let report = (COUNT.get(context)?.unwrap_or(0), SEEN.read(context)?.len(), squares);
        COUNT.clear(context)?;
        SEEN.clear(context)?;
        SQUARES.clear(context)?;
        ensure!(SQUARES.keys(context)?.is_empty() && SQUARES.get(context, &1)?.is_none());
        ensure!(COUNT.get(context)?.is_none() && SEEN.read(context)?.is_empty());
        context.emit((key.clone(), report))
    }
}

pub fn place(number: &i64) -> Place {
    Place { name: "floor".into(), floor: Some(*number as i32 % 2) }
}

pub fn state(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let reports = pipeline.create([0, 1, 2, 3, 3]).key_by(place).par_do_stateful(Remember).main;
    reports
        .assert_unordered_eq([(place(&0), (2, 2, vec![(2, 4)])), (place(&1), (3, 3, vec![(1, 1), (3, 9)]))]);
    Ok(())
}

const LOOP: Timer = Timer::event_time("loop");
const CLEARED: Timer = Timer::event_time("cleared");
const CLOCK: Timer = Timer::processing_time("clock");

#[derive(Clone)]
struct Alarms;

impl StatefulDoFn for Alarms {
    type Key = String;
    type Value = ();
    type Output = (String, i64);

    fn declare(&self, uses: &mut Uses) {
        uses.timer(LOOP).timer(CLEARED).timer(CLOCK);
    }

    fn process(&mut self, _: &String, (): (), context: &mut KeyedContext<(String, i64)>) -> Result<()> {
        context.set_timer(LOOP, 999)?;
        context.set_timer(LOOP, 10)?;
        context.set_timer(CLEARED, 15)?;
        context.clear_timer(CLEARED)?;
        context.set_timer(CLOCK, gantry_sdk::now() + 20)
    }

    fn on_timer(
        &mut self,
        key: &String,
        timer: Timer,
        context: &mut KeyedContext<(String, i64)>,
    ) -> Result<()> {
        let time = context.timestamp();
        if timer == LOOP && time < 30 {
            context.set_timer(LOOP, time + 10)?;
        }
        context.emit((key.clone(), time))
    }
}

pub fn timers(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    let fired = pipeline.create([("key".to_owned(), ())]).with_timestamps(|_| 5).par_do_stateful(Alarms).main;
    fired.assert_unordered_eq([5, 10, 20, 30].map(|time| ("key".to_owned(), time)));
    Ok(())
}
