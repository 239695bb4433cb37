//! A stateful stream: watches simulated sensors, and reports each one that falls silent.

use std::ops::Range;
use std::time::Duration;

use gantry_sdk::{
    Claims, Context, KeyedContext, Millis, OffsetTracker, Pipeline, Program, Result, Resume, SplittableDoFn,
    StatefulDoFn, Timer, Uses, ValueState,
};
use serde::{Deserialize, Serialize};

const TICK: Millis = 10;
const SILENCE: Millis = 5 * TICK;

/// Watches simulated sensors
#[derive(clap::Args, Clone, Serialize, Deserialize)]
struct Simulation {
    #[arg(long, default_value_t = 3)]
    sensors: u64,
    /// How many ticks of 10 ms to run for. By default, until Ctrl-C
    #[arg(long)]
    ticks: Option<u64>,
}

/// In every hundred ticks, sensor `n` reports during the first `10 * (n + 1)`.
impl SplittableDoFn for Simulation {
    type Input = u64;
    type Output = (u64, u64);
    type Tracker = OffsetTracker;

    const IS_UNBOUNDED: bool = true;

    fn restriction(&self, _: &u64) -> Result<Range<u64>> {
        Ok(0..self.ticks.unwrap_or(u64::MAX))
    }

    fn process(
        &mut self,
        sensor: &u64,
        claims: &Claims<OffsetTracker>,
        context: &mut Context<(u64, u64)>,
    ) -> Result<Resume> {
        let tick = claims.restriction().start;
        if !claims.try_claim(tick)? {
            return Ok(Resume::Done);
        }
        let time = tick as Millis * TICK;
        if tick % 100 < 10 * (sensor + 1) {
            context.emit_at((*sensor, tick), time)?;
        }
        claims.advance_watermark(time);
        Ok(Resume::After(Duration::from_millis(TICK as u64)))
    }
}

const READINGS: ValueState<u64> = ValueState::new("readings");
const SILENT: Timer = Timer::event_time("silent");

#[derive(Clone)]
struct Watchdog;

impl StatefulDoFn for Watchdog {
    type Key = u64;
    type Value = u64;
    type Output = String;

    fn declare(&self, uses: &mut Uses) {
        uses.state(READINGS).timer(SILENT);
    }

    fn process(&mut self, _: &u64, _: u64, context: &mut KeyedContext<String>) -> Result<()> {
        let readings = READINGS.get(context)?.unwrap_or(0);
        READINGS.set(context, &(readings + 1))?;
        context.set_timer(SILENT, context.timestamp() + SILENCE)
    }

    fn on_timer(&mut self, sensor: &u64, _: Timer, context: &mut KeyedContext<String>) -> Result<()> {
        let readings = READINGS.get(context)?.unwrap_or(0);
        READINGS.clear(context)?;
        context.emit(format!("sensor {sensor} fell silent after {readings} readings"))
    }
}

fn build(pipeline: &Pipeline, simulation: Simulation) -> Result<()> {
    let readings = pipeline.create(0..simulation.sensors).par_do_splittable(simulation).main;
    readings.par_do_stateful(Watchdog).main.map(|alert| println!("{alert}"));
    Ok(())
}

fn main() -> Result<()> {
    Program::new().pipeline(build).run().map(drop)
}
