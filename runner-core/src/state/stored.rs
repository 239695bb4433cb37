//! User state as rows. A cell is named by its key behind its length, and then its window.
//!
//! A state's rows start with its id, whose first bit is clear. A timer's start with `TIMER` and its
//! family's id. `FLAGS` holds how far the window has come in ending.

use super::cell::{Cell, StateCells, Timer, TimerId};
use crate::agenda::{Address, Wake};
use crate::coder::{Pane, TimerSetting, wire};
use crate::cold::{CELL_BYTES, Cells, Row, Shard, encoding};
use crate::plan::{Node, Stateful};
use crate::store::{Spool, Store};
use crate::{Error, Result};

pub type StateShard = Shard<StateCells>;

const TIMER: u8 = 0x80;
const FLAGS: u8 = 0x81;
/// What each further row of a cell takes in memory.
pub const ROW_BYTES: usize = 250;

/// One row of a cell.
pub enum Part {
    Values(Box<[u8]>),
    Timer(TimerId),
    Flags,
}

pub fn cell_name(address: &Address) -> Vec<u8> {
    encoding::to_bytes(|name| {
        wire::put_prefixed(name, &address.key);
        encoding::put_window(name, &address.window);
    })
}

fn address(mut name: &[u8]) -> Result<Address> {
    Ok(Address { key: wire::prefixed(&mut name)?.into(), window: encoding::window(name)? })
}

impl Cell {
    pub(super) fn parts(&self) -> impl Iterator<Item = Part> {
        let values = self.values.keys().cloned().map(Part::Values);
        values.chain(self.timers.keys().cloned().map(Part::Timer)).chain([Part::Flags])
    }
}

/// The row as it is now, which may be its deletion.
pub fn row(name: &[u8], cell: Option<&mut Cell>, part: &Part, store: &Store) -> Result<Row> {
    Ok(match part {
        Part::Values(row) => match cell.and_then(|cell| cell.values.get_mut(row)) {
            Some(values) => values.write_row((name, row), Vec::new(), store)?,
            None => Row::new(name, row, None, Vec::new()),
        },
        Part::Timer(id) => {
            let value =
                cell.and_then(|cell| cell.timers.get(id)).map(|Timer { setting, due, hold, .. }| {
                    encoding::to_bytes(|value| {
                        [setting.fire, setting.hold, *due, *hold]
                            .into_iter()
                            .for_each(|time| wire::put_timestamp(value, time));
                        setting.pane.put(value);
                    })
                });
            Row::new(
                name,
                &[&[TIMER], &id.family.to_be_bytes()[..], &id.tag].concat(),
                value.as_deref(),
                Vec::new(),
            )
        }
        Part::Flags => {
            let flags = cell.map(|cell| [cell.is_closing, cell.expiry_announced].map(u8::from));
            Row::new(name, &[FLAGS], flags.as_ref().map(|flags| &flags[..]), Vec::new())
        }
    })
}

fn read_cell(rows: &[Row], stateful: &Stateful) -> Result<Cell> {
    let mut cell = Cell::default();
    for row in rows {
        let value = &mut row.value();
        match row.name() {
            [FLAGS] => {
                (cell.is_closing, cell.expiry_announced) = (encoding::flag(value)?, encoding::flag(value)?)
            }
            [TIMER, name @ ..] => {
                let tag = &mut &*name;
                let family = u32::from_be_bytes(wire::array(tag)?);
                let (_, planned) =
                    stateful.timer_family(family).ok_or(Error::Malformed("a stored timer has no family"))?;
                let [fire, hold, due, held] = std::array::from_fn(|_| wire::timestamp(value));
                let setting = TimerSetting { fire: fire?, hold: hold?, pane: Pane::read(value)? };
                let timer = Timer { setting, in_event_time: planned.in_event_time, due: due?, hold: held? };
                cell.set_timer(TimerId { family, tag: (*tag).into() }, Some(timer));
            }
            name => drop(cell.values.insert(name.into(), Spool::from_row(value, row)?)),
        }
    }
    Ok(cell)
}

impl Cells for StateCells {
    fn contains(&self, name: &[u8]) -> Result<bool> {
        Ok(self.by_address.contains_key(&address(name)?))
    }

    fn admit(&mut self, rows: Vec<Row>, node: &Node) -> Result<Wake> {
        let (address, stateful) = (address(rows[0].cell())?, node.keyed_stage()?);
        let mut cell = read_cell(&rows, stateful)?;
        let wake =
            cell.wake(node.windowing.expiry(address.window.max_timestamp), stateful.expiry_family.is_some());
        cell.scheduled = wake;
        self.agenda.reschedule(&address, Wake::default(), wake);
        self.by_address.insert(address, cell);
        Ok(wake)
    }

    fn all_rows(&mut self, store: &Store) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (address, cell) in &mut self.by_address {
            let name = cell_name(address);
            // Other cells can be told from their values and timers.
            let has_flags = cell.is_empty() || cell.is_closing || cell.expiry_announced;
            for part in
                cell.parts().filter(|part| has_flags || !matches!(part, Part::Flags)).collect::<Vec<_>>()
            {
                rows.push(row(&name, Some(cell), &part, store)?);
            }
        }
        Ok(rows)
    }

    fn wakes(&self) -> Vec<(Vec<u8>, Wake)> {
        self.by_address.iter().map(|(address, cell)| (cell_name(address), cell.scheduled)).collect()
    }

    fn wake(&self) -> Wake {
        self.agenda.wake()
    }

    fn footprint(&self) -> usize {
        let footprint = |(address, cell): (&Address, &Cell)| {
            let values = cell.values.iter().map(|(name, values)| ROW_BYTES + name.len() + values.footprint());
            CELL_BYTES + address.key.len() + cell.timers.len() * ROW_BYTES + values.sum::<usize>()
        };
        self.by_address.iter().map(footprint).sum()
    }
}
