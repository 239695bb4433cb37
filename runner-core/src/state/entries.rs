//! A multimap's entries: each key, the number of its values, and the values.
//!
//! Appends are not counted as they come, since one may hold many values or, from Go, part of one.

use crate::coder::{ElementCoder, Shape, WindowCoder, wire};
use crate::plan::MapValues;
use crate::store::Spool;
use crate::{Error, Result};

/// Opaque values are left for [`uncounted`] to read back.
pub(super) fn put(
    key: &[u8],
    appended: &Spool,
    kind: &Option<MapValues>,
    output: &mut Vec<u8>,
) -> Result<()> {
    let mut values = Vec::new();
    appended.put_all(&mut values)?;
    match kind {
        Some(MapValues::Skippable(shape)) => put_counted(key, count(shape, &values)?, &values, output),
        Some(MapValues::Opaque(_)) => [key, &values].iter().for_each(|part| wire::put_prefixed(output, part)),
        None => return Err(Error::Worker("this state has no entries to list".into())),
    }
    Ok(())
}

fn put_counted(key: &[u8], count: usize, values: &[u8], output: &mut Vec<u8>) {
    output.extend_from_slice(key);
    wire::put_count(output, count);
    output.extend_from_slice(values);
}

fn count(shape: &Shape, mut values: &[u8]) -> Result<usize> {
    let mut count = 0;
    while !values.is_empty() {
        if shape.take(&mut values)?.is_empty() {
            return Err(Error::Malformed("state has bytes that its coder does not account for"));
        }
        count += 1;
    }
    Ok(count)
}

/// An entry whose values the SDK must split.
pub struct Uncounted<'a> {
    key: &'a [u8],
    pub values: &'a [u8],
}

pub fn uncounted(mut page: &[u8]) -> Result<Vec<Uncounted<'_>>> {
    let mut entries = Vec::new();
    while !page.is_empty() {
        entries.push(Uncounted { key: wire::prefixed(&mut page)?, values: wire::prefixed(&mut page)? });
    }
    Ok(entries)
}

impl Uncounted<'_> {
    /// `split` is what the SDK made of the values.
    pub fn put(&self, split: &[u8], output: &mut Vec<u8>) -> Result<()> {
        let mut count = 0;
        ElementCoder::new(WindowCoder::Global, Shape::Prefixed).scan(split, |_| -> Result<()> {
            count += 1;
            Ok(())
        })?;
        put_counted(self.key, count, self.values, output);
        Ok(())
    }
}
