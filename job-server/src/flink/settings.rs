//! The pipeline options that Gantry adds, where Beam's defaults for Flink would surprise.

use anyhow::{Result, ensure};
use gantry_proto::pipeline::Pipeline;
use gantry_proto::urn::{environment, protocol};
use prost_types::Value;

use super::features;
use super::rest::Facts;
use crate::options::Options;

const CHECKPOINT_MILLIS: i64 = 10_000;
/// How Beam's options say "none".
const UNSET: i64 = -1;

pub struct Settings {
    pub options: Options,
    /// Zero if it has to wait for a slot.
    pub parallelism: usize,
    pub takes_checkpoints: bool,
}

pub fn for_job(pipeline: &Pipeline, given: &Options, facts: &Facts) -> Result<Settings> {
    let mut options = given.clone();
    let asked_for = given.count("parallelism")?;
    // A cluster on Kubernetes or YARN starts TaskManagers once a job asks for slots.
    ensure!(
        asked_for.is_some() || facts.slots > 0,
        "the Flink cluster has no TaskManagers. Start one or, if it starts them on demand, pass --parallelism"
    );
    let most = given.count("max_parallelism")?.unwrap_or(usize::MAX);
    let parallelism = asked_for.unwrap_or(most.min(facts.free_slots));
    // Python sends it as text and reads nothing else. Go reads only a number.
    match given.text("parallelism").is_some() && !given.is_from_go() {
        true => options.set("parallelism", parallelism.to_string()),
        false => options.set("parallelism", parallelism as f64),
    }

    let mut environments = pipeline.components.iter().flat_map(|all| all.environments.values());
    let has_one_core_workers = environments
        .any(|one| one.urn != environment::EXTERNAL && !one.supports(protocol::MULTI_CORE_BUNDLE_PROCESSING));
    // SDKs send 1 for a number that is not set.
    if has_one_core_workers && given.count("sdk_worker_parallelism")?.is_none_or(|count| count == 1) {
        options.set("sdk_worker_parallelism", facts.most_slots_on_one.min(parallelism).to_string());
    }

    let is_streaming = features::is_streaming(pipeline, given);
    // Flink's source for a test stream has no state to save.
    let usual = if is_streaming && !features::has_test_stream(pipeline) { CHECKPOINT_MILLIS } else { UNSET };
    let interval = given.number("checkpointing_interval")?.unwrap_or(usual);
    let takes_checkpoints = is_streaming && interval > 0;
    // Otherwise they are in the JobManager's memory, and fail from 5 MB on.
    ensure!(
        !takes_checkpoints || facts.checkpoint_folder.is_some(),
        "a streaming job takes checkpoints, and the Flink cluster has nowhere to keep them. Set its \
         execution.checkpointing.dir to storage that all its hosts share, or pass --checkpointing_interval=-1"
    );
    options.set("streaming", is_streaming);
    options.set("checkpointing_interval", if takes_checkpoints { interval } else { UNSET }.to_string());
    // Otherwise the output of a bundle that a checkpoint ends can fall behind the watermark, and be lost.
    options.set("finish_bundle_before_checkpointing", true);
    if let Some(path) = given.setting("savepoint_path") {
        options.set("savepoint_path", path);
    }
    let defaults: [(_, Value); 3] = [
        ("externalized_checkpoints_enabled", true.into()),
        ("retain_externalized_checkpoints_on_cancellation", true.into()),
        // Stages then need not all run at once, so a batch job goes on with the slots that are left.
        ("execution_mode_for_batch", "BATCH_FORCED".into()),
    ];
    for (name, value) in defaults.into_iter().filter(|(name, _)| given.setting(name).is_none()) {
        options.set(name, value);
    }
    Ok(Settings { options, parallelism, takes_checkpoints })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(given: &[(&str, &str)], facts: &Facts) -> Result<Settings> {
        let mut options = Options::default();
        given.iter().for_each(|(name, value)| options.set(name, *value));
        for_job(&Pipeline::default(), &options, facts)
    }

    #[test]
    fn a_job_takes_the_free_slots_unless_it_says_otherwise() {
        let facts = Facts { slots: 8, free_slots: 5, ..Facts::default() };
        let parallelism = |given| chosen(&[given], &facts).unwrap().parallelism;
        let given = [("parallelism", "-1"), ("parallelism", "7"), ("max_parallelism", "2")];
        assert_eq!(given.map(parallelism), [5, 7, 2]);
        assert!(
            chosen(&[], &Facts::default()).is_err_and(|error| error.to_string().contains("no TaskManagers"))
        );
        assert!(chosen(&[("parallelism", "3")], &Facts::default()).is_ok());
    }

    #[test]
    fn a_stream_needs_a_place_for_checkpoints_unless_it_turns_them_off() {
        let (bare, streaming) = (Facts { slots: 1, ..Facts::default() }, ("streaming", "true"));
        assert!(
            chosen(&[streaming], &bare).is_err_and(|error| error.to_string().contains("checkpointing.dir"))
        );
        assert!(!chosen(&[streaming, ("checkpointing_interval", "-1")], &bare).unwrap().takes_checkpoints);
        let ready = Facts { checkpoint_folder: Some("file:///shared".into()), ..bare };
        assert_eq!(
            chosen(&[streaming], &ready).unwrap().options.setting("checkpointing_interval").as_deref(),
            Some("10000")
        );
        assert!(!chosen(&[], &ready).unwrap().takes_checkpoints);
    }
}
