//! Partitions and groups 100-byte records in memory on one thread, and prints the records a second.

#[allow(dead_code)]
#[path = "../tests/engine/pipelines.rs"]
mod pipelines;

use std::collections::BTreeMap;
use std::time::Instant;

use gantry_core::Result;
use gantry_core::coder::{Pane, put_header, wire};
use gantry_core::shuffle::{self, Router};
use gantry_core::store::{Block, PAGE_BYTES};
use gantry_core::task::{Clocks, KeyedWork, ShardId, ShardWork};
use gantry_core::time::END;
use gantry_proto::urn::transform;
use pipelines::{Builder, Windows, node, store};

const RECORDS: usize = 3_000_000;

fn main() -> Result<()> {
    let mut builder = Builder::new();
    builder.map("Write", &["Impulse"], "blobs", Windows::Global);
    builder.add("Group", transform::GROUP_BY_KEY, &["Write"], "group", Windows::Global);
    builder.map("Read", &["Group"], "blobs", Windows::Global);
    let (plan, store) = (builder.plan(), store(2 << 30));
    let clocks = Clocks { watermark: END, upstream: END, now: 0, simulated: false, draining: false };
    for keys in [RECORDS / 30, RECORDS / 3] {
        let mut stream = Vec::new();
        for number in 0..RECORDS {
            put_header(&mut stream, 0, &[], &Pane::UNFIRED);
            wire::put_prefixed(&mut stream, format!("{:010}", number * 7919 % keys).as_bytes());
            wire::put_prefixed(&mut stream, &[number as u8; 90]);
        }
        let mut rates = Vec::new();
        for _ in 0..5 {
            let started = Instant::now();
            let mut router = Router::new(plan.clone(), node(&plan, "Write"), store.clone());
            stream.chunks(PAGE_BYTES).try_for_each(|chunk| router.write(0, chunk))?;
            let (mut shards, mut groups) = (BTreeMap::<ShardId, Vec<Block>>::new(), 0);
            for delivery in router.finish()? {
                shards.entry(delivery.label.shard).or_default().push(delivery.block);
            }
            for (id, blocks) in shards {
                let shards = vec![ShardWork { id, state: Default::default(), blocks, sorted: None }];
                let work = KeyedWork { shards, clocks };
                let commit =
                    shuffle::group(&plan, node(&plan, "Group"), work, &store, &mut |_| Ok(Vec::new()))?;
                groups += commit.deliveries.iter().map(|delivery| delivery.block.count()).sum::<usize>();
            }
            assert_eq!(groups, keys);
            rates.push(RECORDS as f64 / started.elapsed().as_secs_f64() / 1e6);
        }
        rates.sort_by(f64::total_cmp);
        let [slowest, _, median, _, fastest] = rates[..] else { unreachable!() };
        println!("Shuffle over {keys} keys: {median:.1} million a second ({slowest:.1} to {fastest:.1})");
    }
    Ok(())
}
