//! Each case is a pipeline. Most check their own results; the Python tests check the rest.

mod batch;
mod crossing;
mod failing;
mod keyed;
mod scale;
mod shapes;
mod splitting;
mod streams;

use anyhow::{Context, Result};
use gantry_sdk::{Pipeline, Program, TextSink};
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Serialize, Deserialize)]
struct Arguments {
    case: String,
    values: Vec<String>,
}

type Case = fn(&Pipeline, &[String]) -> Result<()>;

macro_rules! by_name {
    ($($case:path),* $(,)?) => { [$((stringify!($case), $case as Case)),*] };
}

fn build(pipeline: &Pipeline, Arguments { case, values }: Arguments) -> Result<()> {
    let cases = by_name![
        batch::closures,
        batch::combines,
        batch::fusion,
        batch::large_group,
        batch::lifecycle,
        batch::metrics,
        batch::side_inputs,
        batch::windows,
        crossing::calls_external,
        failing::assertion,
        failing::error,
        failing::mistake,
        failing::panic,
        failing::panic_once,
        failing::unclaimed,
        failing::unrepeatable,
        keyed::state,
        keyed::timers,
        scale::hot_key,
        scale::shuffle,
        scale::side_input,
        scale::state,
        shapes::run,
        splitting::between_elements,
        splitting::within_an_element,
        streams::endless,
        streams::retried_state,
        streams::running_state,
        streams::side_input,
        streams::triggers,
        streams::windows,
        copy,
    ];
    cases.iter().find(|(name, _)| *name == case).context("no such case")?.1(pipeline, &values)
}

/// Takes a pattern, a prefix, a suffix and perhaps a number of shards. A line `fail` fails the job.
fn copy(pipeline: &Pipeline, values: &[String]) -> Result<()> {
    let mut sink = TextSink::new(&values[1]).suffix(&values[2]);
    if let Some(shards) = values.get(3) {
        sink = sink.shards(shards.parse()?);
    }
    let lines = pipeline.read_text(&values[0]);
    lines.map(|line| if line == "fail" { panic!("told to") } else { line }).write_text(sink);
    Ok(())
}

fn main() -> Result<()> {
    let program = Program::new().pipeline(build);
    let job = program
        .transform::<crossing::Revise>()
        .transform::<crossing::Invoice>()
        .transform::<crossing::Total>()
        .run()?;
    println!(
        "{} {:?} {:?}",
        job.counter(batch::COUNTER),
        job.distribution(batch::DISTRIBUTION),
        job.gauge(batch::GAUGE)
    );
    Ok(())
}
