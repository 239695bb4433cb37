//! An ordered map of rows, as a stack of runs in which the newest row wins. A clone is a snapshot.

use std::sync::Arc;

use super::run::{Row, Run};
use crate::Result;
use crate::store::Store;

type Source<'a> = Box<dyn Iterator<Item = Result<Row>> + 'a>;

#[derive(Clone, Debug, Default)]
pub struct Rows {
    /// Oldest first. Each is more than twice the size of the next, so there are few.
    pub runs: Vec<Arc<Run>>,
}

impl Rows {
    /// Counts replaced and deleted rows too, until their runs merge.
    pub fn count(&self) -> usize {
        self.runs.iter().map(|run| run.count).sum()
    }

    /// `freed` is the size of the values that the changes replace. Old runs keep those alive, so
    /// it counts toward merging them.
    pub fn apply(&mut self, mut changes: Vec<Row>, freed: usize, store: &Store) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        changes.sort_unstable_by(Row::order);
        changes.dedup_by(|a, b| a.order(b).is_eq());
        let (mut bytes, mut merged) = (freed + changes.iter().map(Row::bytes).sum::<usize>(), Vec::new());
        while let Some(run) = self.runs.pop_if(|run| run.bytes <= 2 * bytes) {
            bytes += run.bytes;
            merged.push(run);
        }
        let mut sources: Vec<Source> = vec![Box::new(changes.into_iter().map(Ok))];
        for run in &merged {
            sources.push(Box::new(run.rows_from(&[])?));
        }
        let keeps_deletions = !self.runs.is_empty();
        let rows = merge(sources)?.filter(|row| keeps_deletions || is_present(row));
        let run = Run::write(rows, store)?;
        self.runs.extend((run.count > 0).then(|| Arc::new(run)));
        Ok(())
    }

    /// The rows of one cell, in order.
    pub fn cell(&self, cell: &[u8]) -> Result<Vec<Row>> {
        let mut sources: Vec<Source> = Vec::new();
        for run in self.runs.iter().rev() {
            if run.may_have(cell)? {
                let is_wanted = move |row: &Result<Row>| row.as_ref().map_or(true, |row| row.cell() == cell);
                sources.push(Box::new(run.rows_from(cell)?.take_while(is_wanted)));
            }
        }
        merge(sources)?.filter(is_present).collect()
    }

    /// The rows of each cell from `first` on.
    pub fn cells_from(&self, first: &[u8]) -> Result<impl Iterator<Item = Result<Vec<Row>>> + use<'_>> {
        let sources = self.runs.iter().rev().map(|run| Ok(Box::new(run.rows_from(first)?) as Source));
        let mut rows = merge(sources.collect::<Result<_>>()?)?.filter(is_present).peekable();
        Ok(std::iter::from_fn(move || {
            Some(rows.next()?.map(|first| {
                let mut cell = vec![first];
                while let Some(Ok(row)) =
                    rows.next_if(|row| row.as_ref().is_ok_and(|row| row.cell() == cell[0].cell()))
                {
                    cell.push(row);
                }
                cell
            }))
        }))
    }
}

fn is_present(row: &Result<Row>) -> bool {
    !row.as_ref().is_ok_and(Row::is_deletion)
}

/// `sources` are sorted, and the newest comes first.
fn merge(mut sources: Vec<Source>) -> Result<impl Iterator<Item = Result<Row>>> {
    let mut heads = sources.iter_mut().map(|source| source.next().transpose()).collect::<Result<Vec<_>>>()?;
    let mut next = move || {
        let rows = heads.iter().enumerate().filter_map(|(at, head)| Some((at, head.as_ref()?)));
        let Some((at, _)) = rows.min_by(|(_, a), (_, b)| a.order(b)) else { return Ok(None) };
        let least = std::mem::replace(&mut heads[at], sources[at].next().transpose()?);
        for (head, source) in heads.iter_mut().zip(&mut sources).skip(at + 1) {
            if head.as_ref().zip(least.as_ref()).is_some_and(|(older, least)| older.order(least).is_eq()) {
                *head = source.next().transpose()?;
            }
        }
        Ok(least)
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
