use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::paging::Table;
use crate::Result;
use crate::coder::{ElementCoder, Window};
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
    by_key: Mutex<Option<Arc<Table>>>,
}

impl ViewContents {
    pub fn new(values: Spool) -> Self {
        Self { values, by_key: Mutex::default() }
    }

    /// The first call reads all values to index them.
    pub(crate) fn by_key(&self, coder: &ElementCoder, store: &Store) -> Result<Arc<Table>> {
        let mut cached = self.by_key.lock();
        if let Some(table) = &*cached {
            return Ok(table.clone());
        }
        let mut table = Table::new();
        for page in 0..self.values.pages() {
            let page = self.values.page(page)?;
            let input = &mut &page[..];
            while !input.is_empty() {
                let (key, value) = (coder.key.take(input)?, coder.value.take(input)?);
                table.entry(key.into()).or_default().push(value, store)?;
            }
        }
        Ok(cached.insert(Arc::new(table)).clone())
    }
}
