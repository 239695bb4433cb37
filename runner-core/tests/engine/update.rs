//! Checkpoints under plans that fuse otherwise.

use std::sync::Arc;

use gantry_core::plan::{EnvironmentId, NodeId, Plan};
use gantry_core::scheduler::{Action, Limits, Renames, Scheduler};
use gantry_core::shuffle::{self, Router};
use gantry_core::store::Checkpoint;
use gantry_core::task::{Commit, Work, WorkerId};
use gantry_proto::urn::transform;

use crate::codec::{assign, header, varints};
use crate::pipelines::{Builder, Windows, store};

const LIMITS: Limits =
    Limits { native_tasks: 1, bundle_bytes: 1000, stateful_elements: 10, is_durable: false };

fn pipeline(reshuffles: bool, readers: &[&str]) -> Builder {
    let mut builder = Builder::new();
    builder.map("Write", &["Impulse"], "pair", Windows::Global);
    if reshuffles {
        builder.add("Reshuffle", transform::RESHUFFLE, &["Write"], "pair", Windows::Global);
    }
    let input = if reshuffles { "Reshuffle" } else { "Write" };
    readers.iter().for_each(|name| builder.map(name, &[input], "pair", Windows::Global));
    builder
}

/// "Write" has ended, and its one element waits for "A" and "B/Inner", which share a stage.
fn checkpoint() -> Checkpoint {
    let (plan, store) = (pipeline(true, &["A", "B/Inner"]).plan(), store(1 << 20));
    let mut scheduler = Scheduler::new(plan.clone(), LIMITS);
    scheduler.add_worker(WorkerId(0), EnvironmentId(0), 1);
    for _ in 0..2 {
        let Some(Action::Run(task)) = scheduler.poll(0).pop() else { panic!("nothing to run") };
        let commit = if let Work::Emit(elements) = task.work {
            shuffle::emit(&plan, task.node, &elements, &store).unwrap()
        } else {
            let mut router = Router::new(plan.clone(), task.node, store.clone());
            router.write(0, &[header(0, &assign(Windows::Global, 0)), varints(&[1, 2])].concat()).unwrap();
            Commit { deliveries: router.finish().unwrap(), ..Commit::default() }
        };
        scheduler.commit(task.id, commit, 0);
    }
    scheduler.poll(0);
    scheduler.checkpoint()
}

/// The transforms that get the waiting element.
fn heirs(new: Builder, renames: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let (checkpoint, renames) = (
        checkpoint(),
        Renames(renames.iter().map(|(old, new)| (old.to_string(), new.to_string())).collect()),
    );
    let plan = Arc::new(Plan::pinned(&new.pipeline, false, &renames.pins(&checkpoint)).unwrap());
    let restored = Scheduler::restore(plan.clone(), LIMITS, (&checkpoint, &renames), &store(1 << 20), 0);
    let mut scheduler = restored.map_err(|error| error.to_string())?;
    scheduler.add_worker(WorkerId(0), EnvironmentId(0), 9);
    let node = |action| if let Action::Run(task) = action { task.node } else { NodeId(0) };
    Ok(scheduler
        .poll(0)
        .into_iter()
        .flat_map(|action| plan[node(action)].stage().unwrap().transforms.clone())
        .collect())
}

#[test]
fn waiting_input_reaches_its_old_readers_once_however_the_new_pipeline_would_fuse() {
    assert_eq!(heirs(pipeline(false, &["New", "A", "B/Inner"]), &[]).unwrap(), ["A", "B/Inner"]);
    assert_eq!(heirs(pipeline(true, &["C/Inner"]), &[("B", "C")]).unwrap(), ["C/Inner"]);
    assert!(heirs(pipeline(true, &["New"]), &[("A", ""), ("B", "")]).unwrap().is_empty());
}

#[test]
fn an_update_that_would_lose_or_miss_data_is_refused_by_name() {
    assert!(heirs(pipeline(true, &["New"]), &[]).unwrap_err().starts_with("transform 'A' has data"));
    let mut with_side_input = pipeline(true, &["A"]);
    with_side_input.map("New", &["A", "Write"], "pair", Windows::Global);
    let refusal = heirs(with_side_input, &[]).unwrap_err();
    assert!(refusal.starts_with("the side input of 'New' from 'Write' is new"), "{refusal}");
}
