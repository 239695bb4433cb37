//! What Flink's exception history says about a job.

use anyhow::Result;
use serde::Deserialize;

use super::pool;
use super::rest::Cluster;

/// As many as the native engine gives a bundle.
const ATTEMPTS: usize = 4;
const FROM_USER_CODE: &str = "Error received from SDK harness";
/// The class that asks a pool for a worker.
const FROM_POOL: &str = "ExternalEnvironmentFactory";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub timestamp: i64,
    stacktrace: String,
    task_name: Option<String>,
}

/// Newest first.
pub async fn history(cluster: &Cluster, id: &str) -> Result<Vec<Failure>> {
    cluster.get(&format!("jobs/{id}/exceptions"), "/exceptionHistory/entries").await
}

impl Failure {
    /// Another TaskManager would fare no better.
    fn is_jobs_own(&self) -> bool {
        [FROM_USER_CODE, FROM_POOL].iter().any(|sign| self.stacktrace.contains(sign))
    }

    fn task(&self) -> Option<&str> {
        self.task_name.as_deref()?.split(" - execution #").next()
    }

    /// The user's own traceback if there is one, and otherwise Java's causes without their frames.
    pub fn explain(&self) -> String {
        let trace = &self.stacktrace;
        if let Some((_, theirs)) = trace.rsplit_once(FROM_USER_CODE) {
            let theirs = theirs.split_once(": ").map_or(theirs, |(_, rest)| rest);
            // The runner's own frames follow after an empty line.
            return theirs.rsplit_once("\n\n\tat ").map_or(theirs, |(start, _)| start).trim_end().into();
        }
        let causes = trace.lines().filter(|line| !line.starts_with('\t'));
        let mut text = causes.collect::<Vec<_>>().join("\n");
        if trace.contains(FROM_POOL) && trace.contains("Connection refused") && trace.contains(pool::ADDRESS)
        {
            text += "\nA TaskManager has no worker pool beside it. Run `gantry flink-pool` on its host or in its pod.";
        }
        text
    }
}

/// The failure to end a job with, because it keeps coming back. Flink would retry a stream for ever.
pub fn hopeless(history: &[Failure], is_streaming: bool, last_checkpoint: i64) -> Option<&Failure> {
    let own = || history.iter().filter(|one| one.timestamp > last_checkpoint && one.is_jobs_own());
    // Any failure restarts all of a stream, and only part of a batch job.
    own().find(|one| own().filter(|other| is_streaming || other.task() == one.task()).count() >= ATTEMPTS)
}

#[test]
fn only_repeats_of_the_jobs_own_failures_since_its_last_checkpoint_are_hopeless() {
    let history = |stacktrace: &str, tasks: [u8; 4]| {
        let failure = |(task, timestamp)| Failure {
            timestamp,
            stacktrace: stacktrace.into(),
            task_name: Some(format!("Map ({task}/4) - execution #{timestamp}")),
        };
        tasks.into_iter().zip(1..).map(failure).collect::<Vec<_>>()
    };
    let (same, scattered) = (history(FROM_USER_CODE, [1; 4]), history(FROM_USER_CODE, [1, 2, 3, 4]));
    assert!(hopeless(&same, false, 0).is_some());
    assert!(hopeless(&scattered, false, 0).is_none());
    assert!(hopeless(&scattered, true, 0).is_some());
    assert!(hopeless(&same, true, 1).is_none());
    assert!(hopeless(&history("Heartbeat of TaskManager timed out", [1; 4]), true, 0).is_none());
}
