//! Encodes the output of a grouping: one key, with the values of one pane.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use super::router::{LARGEST_ELEMENT, Router};
use crate::coder::{Pane, put_header, wire};
use crate::plan::{Node, NodeKind};
use crate::store::Store;
use crate::task::Delivery;
use crate::time::Millis;
use crate::windowing::Firing;
use crate::{Error, Result};

const FLUSH_BYTES: usize = 64 << 10;

/// It starts at the time, so that no token equals one in a checkpoint of an earlier run.
static NEXT_TOKEN: LazyLock<AtomicU64> =
    LazyLock::new(|| AtomicU64::new(UNIX_EPOCH.elapsed().map_or(1, |age| age.as_nanos() as u64)));

pub struct PaneWriter {
    router: Router,
    store: Store,
    buffer: Vec<u8>,
    /// Groups above this size stay in the store, and the SDK pages through them.
    state_backed_above: usize,
}

impl PaneWriter {
    pub fn new(router: Router, grouping: &Node, store: &Store) -> Self {
        let state_backed = matches!(&grouping.kind, NodeKind::Group(group) if group.state_backed);
        let state_backed_above = if state_backed { store.task_bytes() } else { usize::MAX };
        Self { router, store: store.clone(), buffer: Vec::new(), state_backed_above }
    }

    /// Starts a pane. The caller appends `count` values to the returned buffer.
    #[inline]
    pub fn start(
        &mut self,
        key: &[u8],
        window: &[u8],
        timestamp: Millis,
        pane: &Pane,
        count: usize,
    ) -> Result<&mut Vec<u8>> {
        if self.buffer.len() >= FLUSH_BYTES {
            self.router.write(0, &self.buffer)?;
            self.buffer.clear();
        }
        put_header(&mut self.buffer, timestamp, window, pane);
        self.buffer.extend_from_slice(key);
        wire::put_count(&mut self.buffer, count);
        Ok(&mut self.buffer)
    }

    pub fn write(&mut self, key: &[u8], window: &[u8], firing: Firing) -> Result<()> {
        let Firing { timestamp, pane, values } = firing;
        let bytes = values.bytes();
        if bytes > self.state_backed_above {
            self.router.write(0, &std::mem::take(&mut self.buffer))?;
            let token = NEXT_TOKEN.fetch_add(1, Relaxed);
            let mut element = Vec::new();
            put_header(&mut element, timestamp, window, &pane);
            element.extend_from_slice(key);
            wire::put_state_backed(&mut element, &token.to_be_bytes());
            return self.router.write_large_group(&element, (token, values.into_pages(&self.store)?));
        }
        if bytes > LARGEST_ELEMENT {
            return Err(Error::Refused(format!(
                "one key has {bytes} bytes of values. A group of about 2 GiB or more must go straight to a \
                 stateless DoFn, in an SDK that reads state-backed iterables"
            )));
        }
        values.put_all(self.start(key, window, timestamp, &pane, values.count())?)
    }

    pub fn finish(mut self) -> Result<Vec<Delivery>> {
        self.router.write(0, &self.buffer)?;
        self.router.finish()
    }
}
