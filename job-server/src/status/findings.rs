//! Why a job is slow or stuck. Each finding names the transform at fault, not those that wait for it.

use gantry_proto::status::{Bundle, Execution, Finding, Hold, Stage, Transform};

use super::words::{duration, percent};

/// Anything that stands still for fewer seconds is taken to be busy.
const PATIENCE: f64 = 10.0;
const STRAGGLER_FACTOR: f64 = 4.0;
/// A hot key in work that takes fewer seconds than this harms nobody.
const WORTH_SPREADING: f64 = 2.0;
const NOTABLE_SHARE_OF_TIME: f64 = 0.2;

type Check = fn(&Stage, &Execution) -> Option<Finding>;

/// Gravest first.
pub fn of_stages(execution: &Execution) -> Vec<Finding> {
    let checks: [Check; 6] = [stuck, no_workers, hot_key, watermark, straggler, retries];
    let run = |check: Check| execution.stages.iter().filter_map(move |stage| check(stage, execution));
    let mut findings: Vec<_> = checks.into_iter().flat_map(run).collect();
    let on_flink = execution.flink.iter().filter_map(|flink| flink.problem.clone());
    findings.extend(on_flink.map(|text| Finding {
        kind: "flink".into(),
        is_problem: true,
        text,
        ..Finding::default()
    }));
    findings.sort_by_key(|finding| !finding.is_problem);
    findings
}

fn problem(kind: &str, stage: &Stage, transform: &str, text: String) -> Finding {
    Finding { kind: kind.into(), is_problem: true, transform: transform.into(), stage: Some(stage.id), text }
}

fn stuck_bundle(stage: &Stage) -> Option<&Bundle> {
    stage.running.iter().find(|bundle| bundle.worker.is_some() && bundle.still_seconds >= PATIENCE)
}

fn stuck(stage: &Stage, _: &Execution) -> Option<Finding> {
    let bundle = stuck_bundle(stage)?;
    let (subject, transform) = match &bundle.transform {
        Some(transform) => ("", transform),
        None => ("The stage that starts at ", &stage.name),
    };
    let (time, worker) = (duration(bundle.still_seconds), bundle.worker());
    let text = format!(
        "{subject}'{transform}' has made no progress for {time}. The stacks of {worker} show where it is."
    );
    Some(problem("stuck", stage, transform, text))
}

fn lacks_workers(stage: &Stage, execution: &Execution) -> bool {
    stage.language.as_ref().is_some_and(|own| execution.workers.iter().all(|worker| worker.language != *own))
}

fn has_lasting_backlog(stage: &Stage) -> bool {
    let backlogs = stage.plots.iter().flat_map(|plots| plots.backlog_elements.iter().rev());
    backlogs.take_while(|elements| **elements > 0.0).count() as f64 >= PATIENCE
}

fn no_workers(stage: &Stage, execution: &Execution) -> Option<Finding> {
    let has_waited = has_lasting_backlog(stage) || stalled_hold(stage).is_some();
    (execution.is_running && lacks_workers(stage, execution) && has_waited).then(|| {
        let (name, language) = (&stage.name, stage.language());
        let text = format!("'{name}' has work, but no {language} worker is connected. The log may say why.");
        problem("no_workers", stage, name, text)
    })
}

fn hot_key(stage: &Stage, execution: &Execution) -> Option<Finding> {
    let hot = stage.hot_key.as_ref()?;
    // The server groups quickly. It is the next stage that gets the key's values in one bundle.
    let is_slowed = |other: &&Stage| {
        other.id == stage.id || (stage.language.is_none() && other.inputs.contains(&stage.id))
    };
    let slowed = || execution.stages.iter().filter(is_slowed);
    (slowed().map(|stage| stage.busy_seconds).sum::<f64>() >= WORTH_SPREADING).then(|| {
        let (name, key, share) = (&stage.name, &hot.key, percent(hot.share));
        let text = format!(
            "'{name}' has a hot key: {key} has {share} of its input, and one worker gets all of a key."
        );
        // A stream that keeps up can live with one.
        let is_behind = |stage: &Stage| {
            has_lasting_backlog(stage) || stage.running.iter().any(|bundle| bundle.seconds >= PATIENCE)
        };
        Finding {
            is_problem: stage.is_bounded || slowed().any(is_behind),
            ..problem("hot_key", stage, name, text)
        }
    })
}

/// What the stage itself has long held its watermark with. Waiting for another stage does not count.
pub fn stalled_hold(stage: &Stage) -> Option<&Hold> {
    let is_blocked = stage.is_held_back && stage.elements_per_second == 0.0;
    stage.hold.as_ref().filter(|hold| hold.seconds >= PATIENCE && !is_blocked)
}

fn watermark(stage: &Stage, execution: &Execution) -> Option<Finding> {
    let hold =
        stalled_hold(stage).filter(|_| stuck_bundle(stage).is_none() && !lacks_workers(stage, execution))?;
    let (name, time) = (&stage.name, duration(hold.seconds));
    let text = format!("The watermark of '{name}' has not moved for {time}: {}.", hold.text);
    Some(Finding { is_problem: hold.cause != "windows", ..problem("watermark", stage, name, text) })
}

fn straggler(stage: &Stage, _: &Execution) -> Option<Finding> {
    let under_way: f64 = stage.running.iter().map(|bundle| bundle.seconds).sum();
    let usual =
        (stage.bundles > 0).then(|| (stage.busy_seconds - under_way).max(0.0) / stage.bundles as f64)?;
    // While others run or wait, the stage is merely busy.
    let [bundle] = &stage.running[..] else { return None };
    let is_straggler =
        bundle.seconds >= PATIENCE.max(usual * STRAGGLER_FACTOR) && stuck_bundle(stage).is_none();
    is_straggler.then(|| {
        let (name, worker) = (bundle.transform.as_ref().unwrap_or(&stage.name), bundle.worker.as_deref());
        let (time, usual, place) =
            (duration(bundle.seconds), duration(usual), worker.unwrap_or("the server"));
        let text = format!(
            "'{name}' has a straggler: a bundle on {place} has run for {time}, and others took {usual}."
        );
        problem("straggler", stage, name, text)
    })
}

fn retries(stage: &Stage, _: &Execution) -> Option<Finding> {
    let (error, name, retries) = (stage.last_error.as_ref()?, &stage.name, stage.retries);
    let attempts = if retries == 1 { "attempt" } else { "attempts" };
    let text =
        format!("The stage that starts at '{name}' has had {retries} failed {attempts}. The last: {error}");
    Some(Finding { is_problem: false, ..problem("retries", stage, name, text) })
}

/// The transforms that take the time.
pub fn of_time(transforms: &[Transform]) -> Vec<Finding> {
    let mut leaves: Vec<_> = transforms.iter().filter(|transform| !transform.is_composite).collect();
    leaves.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let total: f64 = leaves.iter().map(|leaf| leaf.seconds).sum();
    let finding = |leaf: &Transform| Finding {
        kind: "time".into(),
        is_problem: false,
        transform: leaf.name.clone(),
        stage: leaf.stages.first().copied(),
        text: format!(
            "'{}' takes {} of the time in transforms: {}.",
            leaf.name,
            percent(leaf.seconds / total),
            duration(leaf.seconds)
        ),
    };
    leaves
        .into_iter()
        .take_while(|leaf| leaf.seconds >= (total * NOTABLE_SHARE_OF_TIME).max(1.0))
        .map(finding)
        .collect()
}
