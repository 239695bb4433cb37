//! What Flink's exception history says about a job.

use anyhow::Result;
use serde::Deserialize;

use super::pool;
use super::rest::Cluster;

/// As many as the native engine gives a bundle.
const ATTEMPTS: usize = 4;
/// For a step of a batch job, whatever the cause. Flink remembers 16 failures.
const MOST_FAILURES: usize = 12;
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

    /// Its tasks differ in a suffix such as " (1/4)".
    fn step(&self) -> Option<&str> {
        Some(self.task()?.rsplit_once(" (")?.0)
    }

    /// The user's own traceback if there is one, and otherwise Java's causes without their frames.
    pub fn explain(&self) -> String {
        let trace = &self.stacktrace;
        if let Some((_, theirs)) = trace.split_once(FROM_USER_CODE) {
            let theirs = theirs.split_once(": ").map_or(theirs, |(_, rest)| rest);
            // The runner's own frames follow after an empty line.
            return theirs.split_once("\n\n\tat ").map_or(theirs, |(start, _)| start).trim_end().into();
        }
        let start = trace.rfind(pool::CANNOT_START).unwrap_or(0);
        let causes = trace[start..].lines().filter(|line| !line.starts_with('\t'));
        let mut text = causes.collect::<Vec<_>>().join("\n");
        if trace.contains(FROM_POOL) && trace.contains("Connection refused") && trace.contains(pool::ADDRESS)
        {
            text += "\nA TaskManager has no worker pool beside it. Run `gantry flink-pool` on its host or in its pod.";
        }
        text
    }
}

/// The first of some failures that keep coming back. Flink may be set to retry for ever.
pub fn hopeless(history: &[Failure], is_streaming: bool, last_checkpoint: i64) -> Option<&Failure> {
    let recent = || history.iter().rev().filter(|one| one.timestamp > last_checkpoint);
    let own = || recent().filter(|one| one.is_jobs_own());
    // Any failure restarts all of a stream, and only part of a batch job.
    let repeats =
        |one: &&Failure| own().filter(|other| is_streaming || other.task() == one.task()).count() >= ATTEMPTS;
    let abounds =
        |one: &&Failure| recent().filter(|other| other.step() == one.step()).count() >= MOST_FAILURES;
    own().find(repeats).or_else(|| recent().find(abounds).filter(|_| !is_streaming))
}

#[test]
fn a_job_is_given_up_after_a_few_failures_of_its_own_and_in_batch_after_many_others() {
    let history = |stacktrace: &str, tasks: &[u8]| {
        let failure = |(task, timestamp)| Failure {
            timestamp,
            stacktrace: stacktrace.into(),
            task_name: Some(format!("Map ({task}/4) - execution #{timestamp}")),
        };
        tasks.iter().zip(1..).map(failure).collect::<Vec<_>>()
    };
    let (same, scattered) = (history(FROM_USER_CODE, &[1; 4]), history(FROM_USER_CODE, &[1, 2, 3, 4]));
    assert!(hopeless(&same, false, 0).is_some());
    assert!(hopeless(&scattered, false, 0).is_none());
    assert!(hopeless(&scattered, true, 0).is_some());
    assert!(hopeless(&same, true, 1).is_none());
    let lost = history("Heartbeat of TaskManager timed out", &[1; MOST_FAILURES]);
    assert!(hopeless(&lost, true, 0).is_none());
    assert!(hopeless(&lost[1..], false, 0).is_none());
    assert!(hopeless(&lost, false, 0).is_some());
}
