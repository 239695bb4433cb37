//! Compares the shuffle with a plain in-memory grouping, on seeded random input.

use std::collections::BTreeMap;
use std::sync::Arc;

use gantry_core::coder::{Pane, Window, wire};
use gantry_core::plan::Plan;
use gantry_core::shuffle::{self, Router};
use gantry_core::store::{Block, Store};
use gantry_core::task::{Clocks, KeyedWork, ShardId, ShardWork};
use gantry_core::time::{END, MIN_TIMESTAMP};
use gantry_proto::pipeline::output_time::Enum as OutputTime;
use gantry_proto::urn::{coder, transform};
use rand::prelude::*;

use crate::codec::{assign, group_plainly, header};
use crate::pipelines::{Builder, Windows, node, store};

/// The timestamp and sorted values of each key and window.
type Groups = BTreeMap<(Vec<u8>, Window), (i64, Vec<Vec<u8>>)>;
type Record = (Vec<u8>, i64, Vec<u8>);

fn plan(windows: Windows, output_time: OutputTime, is_bounded: bool) -> Arc<Plan> {
    let mut builder = Builder::new();
    builder.is_bounded = is_bounded;
    builder.strategy(windows).output_time = output_time.into();
    builder
        .components()
        .environments
        .get_mut("sdk")
        .unwrap()
        .capabilities
        .push(coder::STATE_BACKED_ITERABLE.into());
    builder.map("Write", &["Impulse"], "blobs", windows);
    builder.add("Group", transform::GROUP_BY_KEY, &["Write"], "group", windows);
    builder.map("Read", &["Group"], "blobs", windows);
    builder.plan()
}

fn records(random: &mut StdRng) -> Vec<Record> {
    let (keys, hot_share) = (*[1, 20, 3000].choose(random).unwrap(), *[0.0, 0.6].choose(random).unwrap());
    let record = |random: &mut StdRng| {
        let key: usize = if random.random_bool(hot_share) { 0 } else { random.random_range(0..keys) };
        // Key 0 is empty, and key 1 is larger than a block.
        let key = key.to_string().repeat([0, 70_000].get(key).copied().unwrap_or(1)).into_bytes();
        let value = (0..random.random_range(0..40)).map(|_| random.random()).collect();
        (key, random.random_range(-500..2000), value)
    };
    let mut records: Vec<Record> = (0..random.random_range(500..2500)).map(|_| record(random)).collect();
    let mut large_keys = 0;
    records.retain(|(key, ..)| {
        large_keys += usize::from(key.len() > 100);
        key.len() < 100 || large_keys < 4
    });
    records
}

fn oracle(records: &[Record], windows: Windows, output_time: OutputTime) -> Groups {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    records.iter().for_each(|(key, timestamp, value)| {
        by_key.entry(key.clone()).or_default().push((*timestamp, value.clone()))
    });
    let mut groups = Groups::new();
    for (key, values) in by_key {
        for (window, group) in group_plainly(windows, values) {
            let timestamp = match output_time {
                OutputTime::EarliestInPane => group[0].0,
                OutputTime::LatestInPane => group[group.len() - 1].0,
                _ => window.max_timestamp,
            };
            let mut values: Vec<_> = group.into_iter().map(|(_, value)| value).collect();
            values.sort();
            groups.insert((key.clone(), window), (timestamp, values));
        }
    }
    groups
}

/// Writes the records in chunks that cut through elements, then groups them.
fn shuffled(
    records: &[Record],
    plan: &Arc<Plan>,
    windows: Windows,
    store: &Store,
    random: &mut StdRng,
) -> Vec<Block> {
    let mut stream = Vec::new();
    for (key, timestamp, value) in records {
        stream.extend(header(*timestamp, &assign(windows, *timestamp)));
        [key, value].into_iter().for_each(|part| wire::put_prefixed(&mut stream, part));
    }
    let mut router = Router::new(plan.clone(), node(plan, "Write"), store.clone());
    stream.chunks(random.random_range(50..20_000)).for_each(|chunk| router.write(0, chunk).unwrap());
    let mut shards = BTreeMap::<ShardId, Vec<Block>>::new();
    router
        .finish()
        .unwrap()
        .into_iter()
        .for_each(|delivery| shards.entry(delivery.label.shard).or_default().push(delivery.block));

    let mut output = Vec::new();
    for (id, blocks) in shards {
        let state = Arc::default();
        for (blocks, watermark) in [(blocks, MIN_TIMESTAMP), (Vec::new(), 700), (Vec::new(), END)] {
            let clocks = Clocks { watermark, upstream: watermark, now: 0, simulated: false, draining: false };
            let work = KeyedWork {
                shards: vec![ShardWork { id, state: Arc::clone(&state), blocks, sorted: None }],
                clocks,
            };
            let commit =
                shuffle::group(plan, node(plan, "Group"), work, store, &mut |_| panic!("no custom windows"))
                    .unwrap();
            output.extend(commit.deliveries.into_iter().map(|delivery| delivery.block));
        }
    }
    output
}

/// Also counts the groups that came as state-backed iterables.
fn read(blocks: &[Block], plan: &Plan, state_backed: &mut usize) -> Groups {
    let mut groups = Groups::new();
    for block in blocks {
        let visit = |element: &gantry_core::coder::Element| {
            let mut encoded = element.value[4..].to_vec();
            if element.value[0] == 0xff {
                *state_backed += 1;
                let token = u64::from_be_bytes(*element.value.last_chunk().unwrap());
                encoded.clear();
                block.large_group(token).unwrap().put_all(&mut encoded)?;
            }
            let input = &mut &encoded[..];
            let mut values: Vec<_> =
                std::iter::from_fn(|| wire::prefixed(input).ok().map(<[u8]>::to_vec)).collect();
            values.sort();
            let address = (wire::prefixed(&mut &*element.key)?.to_vec(), element.windows[0].owned());
            assert_eq!((element.pane, element.windows.len()), (Pane::ONLY, 1));
            assert!(groups.insert(address, (element.timestamp, values)).is_none(), "a group came twice");
            Ok(())
        };
        plan[node(plan, "Read")].input.scan(&block.load().unwrap(), visit).unwrap();
    }
    groups
}

fn compare(budget: usize) -> (Store, usize) {
    let (store, mut state_backed) = (store(budget), 0);
    for seed in 0..72 {
        let random = &mut StdRng::seed_from_u64(seed);
        let windows =
            [Windows::Global, Windows::Fixed, Windows::Sliding, Windows::Sessions][seed as usize % 4];
        let output_time = [OutputTime::EndOfWindow, OutputTime::EarliestInPane, OutputTime::LatestInPane]
            [seed as usize % 3];
        let (plan, records) = (plan(windows, output_time, seed % 24 < 12), records(random));
        let blocks = shuffled(&records, &plan, windows, &store, random);
        assert!(
            read(&blocks, &plan, &mut state_backed) == oracle(&records, windows, output_time),
            "seed {seed} groups wrongly"
        );
        assert!(store.reserved_bytes() <= budget);
        drop(blocks);
        assert_eq!(store.reserved_bytes(), 0);
    }
    (store, state_backed)
}

#[test]
fn in_memory_it_equals_a_plain_grouping() {
    let (store, state_backed) = compare(1 << 30);
    assert_eq!((store.spilled_bytes(), state_backed), (0, 0));
}

#[test]
fn spilled_it_equals_a_plain_grouping() {
    let (store, state_backed) = compare(16 << 10);
    assert!(store.spilled_bytes() > 1 << 20 && state_backed > 10);
}

#[test]
fn random_bytes_are_an_error_or_elements_but_never_a_panic() {
    let (plan, random, mut errors) =
        (plan(Windows::Fixed, OutputTime::EndOfWindow, true), &mut StdRng::seed_from_u64(0), 0);
    for _ in 0..3000 {
        let mut element = [header(5, &assign(Windows::Sliding, 5)), b"\x01k\x01v".to_vec()].concat();
        for _ in 0..3 {
            *element.choose_mut(random).unwrap() = *[0, 1, 0x7f, 0x80, 0xff].choose(random).unwrap();
        }
        let mut router = Router::new(plan.clone(), node(&plan, "Write"), store(1 << 20));
        errors += usize::from(router.write(0, &element).and_then(|()| router.finish()).is_err());
    }
    assert!(errors > 500);
}

#[test]
fn a_missing_spill_folder_is_an_error() {
    let plan = plan(Windows::Global, OutputTime::EndOfWindow, true);
    let mut router = Router::new(plan.clone(), node(&plan, "Write"), Store::new(0, "/no/such/folder".into()));
    router.write(0, &[header(0, &[Window::global()]), vec![0, 0]].concat()).unwrap();
    assert!(router.finish().unwrap_err().to_string().contains("data folder"));
}

#[test]
fn an_element_past_the_limit_is_refused() {
    let (plan, mut start) =
        (plan(Windows::Global, OutputTime::EndOfWindow, true), header(0, &[Window::global()]));
    wire::put_varint(&mut start, 3 << 30);
    // These pages are never touched, so they take no memory.
    let mut chunk = vec![0; 2 << 30];
    chunk[..start.len()].copy_from_slice(&start);
    let error = Router::new(plan.clone(), node(&plan, "Write"), store(1 << 20)).write(0, &chunk).unwrap_err();
    assert!(error.to_string().contains("larger than the limit of 2080374784 bytes"), "{error}");
}
