//! Spares Java's `waitUntilFinish` its sleeps, by holding the answer until the job ends.
//!
//! `getState` sends the same request and should not wait. Only their timing tells them apart: a
//! client that waits asks straight after Run, and then one sleep after each answer.

use std::collections::BTreeMap;
use std::time::Duration;

use gantry_proto::pipeline::is_bounded;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tonic::metadata::MetadataMap;

use crate::jobs::{Job, feed};

const SLEEP: Duration = Duration::from_secs(3);
/// How late a JVM that is busy starting its worker may be.
const LEEWAY: Duration = Duration::from_millis(500);
/// A `getState` that is mistaken for a wait blocks this long, so a stream gets less.
const BOUNDED_HOLD: Duration = Duration::from_secs(10);
const UNBOUNDED_HOLD: Duration = SLEEP;

/// When a waiting client would next ask about each job.
static EXPECTED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

pub fn note_run(job_id: &str, headers: &MetadataMap) {
    if is_java(headers) {
        expect(job_id, Duration::ZERO);
    }
}

pub async fn hold_if_waiting(job: &Job, headers: &MetadataMap) {
    if !is_java(headers) {
        return;
    }
    let expected = EXPECTED.lock().get(&job.id).copied();
    if expected.is_some_and(|at| (at..at + LEEWAY).contains(&Instant::now())) {
        let hold = if is_bounded(job) { BOUNDED_HOLD } else { UNBOUNDED_HOLD };
        let hold = deadline(headers).map_or(hold, |deadline| hold.min(deadline / 2));
        let _ = timeout(hold, feed::ended(job.subscribe())).await;
    }
    expect(&job.id, SLEEP);
}

fn expect(job_id: &str, after: Duration) {
    let (mut expected, now) = (EXPECTED.lock(), Instant::now());
    expected.retain(|_, at| now < *at + LEEWAY);
    expected.insert(job_id.into(), now + after);
}

fn is_java(headers: &MetadataMap) -> bool {
    headers.get("user-agent").is_some_and(|agent| agent.as_bytes().starts_with(b"grpc-java"))
}

fn is_bounded(job: &Job) -> bool {
    let mut collections = job.pipeline.components.iter().flat_map(|all| all.pcollections.values());
    collections.all(|collection| collection.is_bounded() != is_bounded::Enum::Unbounded)
}

/// The client's `--jobServerTimeout`. Minutes and hours are longer than any hold.
fn deadline(headers: &MetadataMap) -> Option<Duration> {
    let text = headers.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let count = count.parse().ok()?;
    match unit {
        "n" => Some(Duration::from_nanos(count)),
        "u" => Some(Duration::from_micros(count)),
        "m" => Some(Duration::from_millis(count)),
        "S" => Some(Duration::from_secs(count)),
        _ => None,
    }
}
