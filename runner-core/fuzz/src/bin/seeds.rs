//! Writes the first input of a target into a folder.

use std::fs;

use gantry_core::coder::{Pane, Window, put_header};
use gantry_core::store::file;
use gantry_fuzz::{sample_job, sample_pipeline};
use gantry_proto::stored;
use prost::Message;

fn main() -> std::io::Result<()> {
    let [_, target, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("give a target and a folder")
    };
    let seed = match target.as_str() {
        "planner" => {
            // The planner reads none of this, and most mutations would land in it.
            let mut pipeline = sample_pipeline();
            for transform in pipeline.components.iter_mut().flat_map(|all| all.transforms.values_mut()) {
                (transform.display_data, transform.annotations) = Default::default();
            }
            pipeline.encode_to_vec()
        }
        "stored" => {
            let mut manifest: stored::Checkpoint = file::read(&sample_job().join("checkpoint"))?;
            let contents = |block: &stored::Block| {
                let segment = fs::read(sample_job().join(format!("segment-{}", block.segment))).unwrap();
                let compressed = &segment[block.offset as usize..][..block.stored_length as usize];
                lz4_flex::block::decompress(compressed, block.length as usize).unwrap().into()
            };
            let emissions = manifest.blocks.iter().map(contents).collect();
            manifest.nodes.push(stored::Node { emissions, ..Default::default() });
            manifest.metrics.clear();
            manifest.encode_to_vec()
        }
        _ => {
            let mut seed = vec![1, 3, 2, 5, 1];
            put_header(&mut seed, 5, Window::interval(0, 10).encoded(), &Pane::UNFIRED);
            [&seed[..], b"\x01k\0\0\0\x02\x07\x08"].concat()
        }
    };
    fs::write(format!("{folder}/seed"), seed)
}
