//! Work that starts as one bundle. Each case passes only if it was split, and ran on two threads at once.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use gantry_sdk::{Claims, Context, OffsetTracker, PCollection, Pipeline, Resume, SplittableDoFn};

const COUNT: u64 = 1000;

/// Is slow until two threads of this process have been here together, and says whether they have.
fn has_had_company() -> bool {
    static PRESENT: AtomicU32 = AtomicU32::new(0);
    static HAS_HAD: AtomicBool = AtomicBool::new(false);
    if !HAS_HAD.fetch_or(PRESENT.fetch_add(1, SeqCst) > 0, SeqCst) {
        std::thread::sleep(Duration::from_millis(30));
    }
    PRESENT.fetch_sub(1, SeqCst);
    HAS_HAD.load(SeqCst)
}

fn check(numbers: &PCollection<u64>) {
    let seen = numbers.map(|number| (number, has_had_company()));
    seen.map(|(number, _)| number).assert_unordered_eq(0..COUNT);
    seen.filter(|(_, had_company)| *had_company)
        .map(|_| ())
        .count_per_element()
        .map(|_| ())
        .assert_unordered_eq([()]);
}

#[derive(Clone)]
struct CountUpTo;

impl SplittableDoFn for CountUpTo {
    type Input = u64;
    type Output = u64;
    type Tracker = OffsetTracker;

    fn restriction(&self, end: &u64) -> Result<Range<u64>> {
        Ok(0..*end)
    }

    fn process(
        &mut self,
        _: &u64,
        claims: &Claims<OffsetTracker>,
        context: &mut Context<u64>,
    ) -> Result<Resume> {
        for number in claims.restriction().start.. {
            if !claims.try_claim(number)? {
                break;
            }
            context.emit(number)?;
        }
        Ok(Resume::Done)
    }
}

pub fn within_an_element(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    check(&pipeline.create([COUNT]).par_do_splittable(CountUpTo).main);
    Ok(())
}

pub fn between_elements(pipeline: &Pipeline, _: &[String]) -> Result<()> {
    check(&pipeline.create(0..COUNT));
    Ok(())
}
