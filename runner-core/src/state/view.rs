use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::paging::Table;
use crate::Result;
use crate::coder::{ElementCoder, Window};
use crate::cold::{Row, Rows};
use crate::store::{Spool, Store};
use crate::time::Millis;

/// A side input as one bundle sees it from start to finish.
#[derive(Clone, Debug, Default)]
pub struct ViewSnapshot {
    /// Changes with the contents. It is the side input's cache token.
    pub version: u64,
    /// Windows that end before this have been freed.
    pub horizon: Option<Millis>,
    pub windows: BTreeMap<Window, Arc<ViewContents>>,
}

impl ViewSnapshot {
    pub fn has_freed(&self, window: &Window) -> bool {
        self.horizon.is_some_and(|horizon| window.max_timestamp < horizon)
    }
}

/// One window of a side input.
#[derive(Debug)]
pub struct ViewContents {
    pub values: Spool,
    by_key: Mutex<Option<ByKey>>,
}

/// A cell for each key, with a row for each part of the side input that has values for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct ByKey(Rows);

impl ViewContents {
    pub fn new(values: Spool) -> Self {
        Self { values, by_key: Mutex::default() }
    }

    /// The first call reads all values to index them.
    pub(crate) fn by_key(&self, coder: &ElementCoder, store: &Store) -> Result<ByKey> {
        const KEY_BYTES: usize = 400;
        let mut cached = self.by_key.lock();
        if let Some(index) = &*cached {
            return Ok(index.clone());
        }
        let (mut index, mut part, mut part_bytes, mut parts) = (ByKey::default(), Table::new(), 0, 0);
        for page in self.values.pages() {
            let page = page?;
            let input = &mut &page[..];
            while !input.is_empty() {
                let (key, value) = (coder.key.take(input)?, coder.value.take(input)?);
                part.entry(key.into()).or_default().push(value, store)?;
                part_bytes += key.len() + value.len();
                if 2 * part_bytes + part.len() * KEY_BYTES > store.task_bytes() {
                    index.add(parts, std::mem::take(&mut part), store)?;
                    (parts, part_bytes) = (parts + 1, 0);
                }
            }
        }
        index.add(parts, part, store)?;
        Ok(cached.insert(index).clone())
    }
}

impl ByKey {
    fn add(&mut self, number: u32, part: Table, store: &Store) -> Result<()> {
        let name = number.to_be_bytes();
        let rows =
            part.into_iter().map(|(key, mut values)| values.write_row((&key, &name), Vec::new(), store));
        self.0.apply(rows.collect::<Result<_>>()?, 0, store)
    }

    pub fn get(&self, key: &[u8], store: &Store) -> Result<Spool> {
        joined(&self.0.cell(key)?, store)
    }

    pub fn entries_from(
        &self,
        key: &[u8],
        store: &Store,
    ) -> Result<impl Iterator<Item = Result<(Vec<u8>, Spool)>>> {
        Ok(self
            .0
            .cells_from(key)?
            .map(|rows| rows.and_then(|rows| Ok((rows[0].cell().into(), joined(&rows, store)?)))))
    }
}

/// Each request for a page joins them anew, and must find the values in the same order.
fn joined(rows: &[Row], store: &Store) -> Result<Spool> {
    let mut all = Spool::default();
    for row in rows {
        all.absorb(Spool::from_row(row.value(), row)?, store)?;
    }
    Ok(all)
}
