//! Spares Java's `waitUntilFinish` its sleeps, by holding the answer until the job ends.
//!
//! `getState` sends the same request and should not wait. Only their timing tells them apart: a
//! client that waits asks straight after Run, and then one sleep after each answer.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use tonic::metadata::MetadataMap;

use crate::jobs::{Job, feed};

const SLEEP: Duration = Duration::from_secs(3);
/// How late a JVM that is busy starting its worker may be.
const LEEWAY: Duration = Duration::from_millis(500);
/// A `getState` that is mistaken for a wait blocks this long, so a stream gets less.
const BOUNDED_HOLD: Duration = Duration::from_secs(10);
const UNBOUNDED_HOLD: Duration = SLEEP;

pub fn note_run(job: &Job, headers: &MetadataMap) {
    if is_java(headers) {
        *job.next_java_poll.lock() = Some(Instant::now());
    }
}

pub async fn hold_if_waiting(job: &Job, headers: &MetadataMap) {
    if !is_java(headers) {
        return;
    }
    let expected = *job.next_java_poll.lock();
    if expected.is_some_and(|at| (at..at + LEEWAY).contains(&Instant::now())) {
        let hold = if job.pipeline.is_bounded() { BOUNDED_HOLD } else { UNBOUNDED_HOLD };
        let hold = deadline(headers).map_or(hold, |deadline| hold.min(deadline / 2));
        let _ = timeout(hold, feed::ended(job.subscribe())).await;
    }
    *job.next_java_poll.lock() = Some(Instant::now() + SLEEP);
}

fn is_java(headers: &MetadataMap) -> bool {
    headers.get("user-agent").is_some_and(|agent| agent.as_bytes().starts_with(b"grpc-java"))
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
