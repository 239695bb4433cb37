//! Compares stored rows with a plain ordered map, on seeded random changes.

use std::collections::BTreeMap;

use gantry_core::cold::{Row, Rows};
use gantry_core::store::BlockBuilder;
use rand::prelude::*;

use crate::pipelines::store;

/// A cell and a name, and then a value and the contents of its attached blocks.
type Entry = ((Vec<u8>, Vec<u8>), (Vec<u8>, Vec<Vec<u8>>));

fn entry(row: &Row) -> Entry {
    let attached = row.attached.iter().map(|block| block.load().unwrap().to_vec());
    ((row.cell().into(), row.name().into()), (row.value().into(), attached.collect()))
}

#[test]
fn rows_equal_a_plain_map_and_a_clone_does_not_change() {
    for seed in 0..6 {
        let (random, store) = (&mut StdRng::seed_from_u64(seed), store([0, 1 << 30][seed as usize % 2]));
        // Cell 0 is empty, and cell 1 has rows on many pages.
        let cell = |number: usize| number.to_string().repeat(number.min(1)).into_bytes();
        let (mut rows, mut oracle, mut snapshots) = (Rows::default(), BTreeMap::new(), Vec::new());
        for _ in 0..40 {
            let mut changes = BTreeMap::new();
            for _ in 0..*[1, 20, 400].choose(random).unwrap() {
                let number = if random.random_bool(0.2) { 1 } else { random.random_range(0..600) };
                let name = vec![random.random::<u8>() % if number == 1 { 200 } else { 2 }];
                let value = vec![random.random(); random.random_range(0..300)];
                let mut block = BlockBuilder::default();
                block.add(1, 0).extend_from_slice(&value);
                let attached = Vec::from_iter(random.random_bool(0.1).then(|| block.seal(&store).unwrap()));
                let row = match random.random_bool(0.3) {
                    true => Row::new(&cell(number), &name, None, Vec::new()),
                    false => Row::new(&cell(number), &name, Some(&value), attached),
                };
                let (key, value) = entry(&row);
                _ = if row.is_deletion() { oracle.remove(&key) } else { oracle.insert(key.clone(), value) };
                changes.insert(key, row);
            }
            rows.apply(changes.into_values().collect(), 0, &store).unwrap();
            assert!(rows.runs.len() < 12);
            snapshots.push((rows.clone(), oracle.clone()));
        }
        for (rows, oracle) in snapshots {
            let first = cell(random.random_range(0..20));
            let later: Vec<Entry> = oracle.into_iter().filter(|((cell, _), _)| *cell >= first).collect();
            let scanned: Vec<Row> = rows.cells_from(&first).unwrap().flat_map(Result::unwrap).collect();
            assert!(scanned.iter().map(entry).eq(later.iter().cloned()), "seed {seed} scans wrongly");
            let expected = later.into_iter().take_while(|((cell, _), _)| *cell == first);
            assert!(rows.cell(&first).unwrap().iter().map(entry).eq(expected), "seed {seed} finds wrongly");
        }
    }
}
