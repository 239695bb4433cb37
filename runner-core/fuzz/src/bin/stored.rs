//! Opens a checkpoint, and runs the tasks that read its blocks.
//!
//! The input is a manifest whose last node holds the blocks' contents. They are written with the
//! right checksums, or no mutation would get past those.
#![no_main]

use std::fs;
use std::sync::{Arc, LazyLock};

use gantry_core::bundle::Bundle;
use gantry_core::plan::{EnvironmentId, Plan};
use gantry_core::scheduler::{Action, Limits, Renames, Scheduler};
use gantry_core::store::{Checkpoint, Store, file};
use gantry_core::task::{Work, WorkerId};
use gantry_core::{Result, shuffle};
use gantry_proto::stored;
use prost::Message;

static PLAN: LazyLock<Arc<Plan>> =
    LazyLock::new(|| Arc::new(Plan::new(&gantry_fuzz::sample_pipeline(), true).unwrap()));

fn open(store: &Store) -> Result<()> {
    let (Some(checkpoint), _retained) = Checkpoint::load(store)? else { return Ok(()) };
    let limits =
        Limits { native_tasks: 2, bundle_bytes: 1 << 20, stateful_elements: 1000, is_durable: false };
    let mut scheduler =
        Scheduler::restore(PLAN.clone(), limits, (&checkpoint, &Renames::default()), store, 0)?;
    scheduler.add_worker(WorkerId(0), EnvironmentId(0), 1);
    // Every window and timer comes due.
    scheduler.drain(0);
    for now in 0..12 {
        for action in scheduler.poll(now) {
            let Action::Run(task) = action else { continue };
            let commit = match task.work {
                Work::Group(work) => shuffle::group(&PLAN, task.node, work, store, &mut |_| Ok(Vec::new()))?,
                Work::Emit(elements) => shuffle::emit(&PLAN, task.node, &elements, store)?,
                Work::MapWindows { .. } => Default::default(),
                Work::Bundle(work) => {
                    let (bundle, input) = Bundle::open(&PLAN, task.node, work, store)?;
                    input
                        .elements
                        .iter()
                        .try_for_each(|slice| slice.load(&PLAN[task.node].input).map(drop))?;
                    bundle.commit(&[], now)?
                }
            };
            scheduler.commit(task.id, commit, now);
        }
        scheduler.next_deadline(now);
        scheduler.checkpoint();
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let manifest = stored::Checkpoint::decode(data).map(|mut manifest| {
        let mut segment = Vec::new();
        let contents = manifest.nodes.pop().unwrap_or_default().emissions;
        for (block, contents) in manifest.blocks.iter_mut().zip(contents) {
            let compressed = lz4_flex::block::compress(&contents);
            (block.segment, block.offset, block.length) = (0, segment.len() as u64, contents.len() as u32);
            (block.stored_length, block.checksum) =
                (compressed.len() as u32, xxhash_rust::xxh3::xxh3_64(&compressed));
            segment.extend(compressed);
        }
        fs::write(folder.path().join("segment-0"), segment).unwrap();
        file::encode(&manifest)
    });
    fs::write(folder.path().join("checkpoint"), manifest.as_deref().unwrap_or(data)).unwrap();
    let budget = if data.len().is_multiple_of(2) { 20_000 } else { 1 << 28 };
    let _ = open(&Store::new(budget, folder.path().into()).durable_in(folder.path().into()));
});
