//! When cells that are not in memory next need attention. An alarm may be out of date: all that it
//! does is bring its cell back.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::Result;
use crate::agenda::Wake;
use crate::coder::wire;
use crate::store::{Block, BlockBuilder, Store};
use crate::time::{Millis, earliest};

const PAGE_BYTES: usize = 16 << 10;

/// A cell's time in each list: event, processing, hold, and event and hold where they are equal,
/// as they mostly are.
pub type Times = [Option<Millis>; 4];

pub fn times(Wake { event, processing, hold }: Wake) -> Times {
    if event == hold { [None, processing, None, event] } else { [event, processing, hold, None] }
}

/// For each list, the latest time at which an alarm is due or earlier than all of `known`.
pub fn bounds(known: Wake) -> [Millis; 4] {
    let before = |time: Option<Millis>| time.map_or(Millis::MAX, |time| time.saturating_sub(1));
    let [event, processing, hold] = [known.event, known.processing, known.hold].map(before);
    [event, processing, hold, event.max(hold)]
}

#[derive(Debug, Default)]
pub struct Alarms {
    /// Sorted pages of a time and a cell, by their next time, with the offset of that entry.
    lists: [BTreeMap<(Millis, u64), (Block, usize)>; 4],
    pages_made: u64,
    pub count: usize,
}

impl Alarms {
    pub fn add(&mut self, cells: &[(Vec<u8>, Times)], store: &Store) -> Result<()> {
        for (at, list) in self.lists.iter_mut().enumerate() {
            let mut alarms: Vec<_> =
                cells.iter().filter_map(|(cell, times)| Some((times[at]?, cell))).collect();
            alarms.sort_unstable();
            self.count += alarms.len();
            let (mut page, mut first) = (BlockBuilder::default(), None);
            for (index, (time, cell)) in alarms.iter().enumerate() {
                first = earliest(first, Some(*time));
                let output = page.add(1, *time);
                wire::put_timestamp(output, *time);
                wire::put_prefixed(output, cell);
                if let Some(first) =
                    first.take_if(|_| output.len() >= PAGE_BYTES || index + 1 == alarms.len())
                {
                    self.pages_made += 1;
                    list.insert((first, self.pages_made), (page.seal(store)?, 0));
                }
            }
        }
        Ok(())
    }

    /// Removes alarms up to each list's bound, `most` at most, and returns their cells.
    pub fn take(&mut self, bounds: [Millis; 4], most: usize) -> Result<Vec<Bytes>> {
        let mut cells = Vec::new();
        for (list, bound) in self.lists.iter_mut().zip(bounds) {
            while let Some(page) =
                list.first_entry().filter(|page| page.key().0 <= bound && cells.len() < most)
            {
                let ((_, number), (block, offset)) = page.remove_entry();
                let page = block.load()?;
                let rest = &mut &page[offset..];
                while !rest.is_empty() {
                    let (offset, time) = (page.len() - rest.len(), wire::timestamp(rest)?);
                    if time > bound || cells.len() == most {
                        list.insert((time, number), (block, offset));
                        break;
                    }
                    cells.push(page.slice_ref(wire::prefixed(rest)?));
                }
            }
        }
        self.count -= cells.len();
        Ok(cells)
    }
}
