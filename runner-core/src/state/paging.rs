//! Cuts lists and maps into the pages of the state API, always between values.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use gantry_proto::fn_api::StateGetResponse;

use crate::coder::wire;
use crate::store::{PAGE_BYTES, Spool};
use crate::{Error, Result};

/// Lists of values under ordered byte keys.
pub type Table = BTreeMap<Box<[u8]>, Spool>;

pub fn spool_page(spool: Option<&Spool>, mut token: &[u8]) -> Result<StateGetResponse> {
    let Some(spool) = spool else { return Ok(StateGetResponse::default()) };
    let mut next = if token.is_empty() { 0 } else { u64::from_be_bytes(wire::array(&mut token)?) as usize };
    let mut data = Vec::new();
    while next < spool.pages() && data.len() < PAGE_BYTES {
        data.extend_from_slice(&spool.page(next)?);
        next += 1;
    }
    let continuation_token =
        if next < spool.pages() { (next as u64).to_be_bytes().to_vec().into() } else { Bytes::new() };
    Ok(StateGetResponse { continuation_token, data: data.into() })
}

/// A page of the rows whose keys are from `start` up to `end`, each written by `put`.
pub fn table_page(
    table: &Table,
    (start, end): (&[u8], Option<&[u8]>),
    token: &[u8],
    mut put: impl FnMut(&[u8], &Spool, &mut Vec<u8>) -> Result<()>,
) -> Result<StateGetResponse> {
    // A token is the next key behind one extra byte, because an empty token ends the list.
    let start = match token.get(1..) {
        Some(next) if next < start => return Err(Error::Malformed("a continuation token is out of range")),
        next => next.unwrap_or(start),
    };
    let mut data = Vec::new();
    let rows = table.range::<[u8], _>((Bound::Included(start), Bound::Unbounded));
    for (key, values) in rows.take_while(|(key, _)| end.is_none_or(|end| &***key < end)) {
        if data.len() >= PAGE_BYTES {
            return Ok(StateGetResponse {
                continuation_token: [&[1], &**key].concat().into(),
                data: data.into(),
            });
        }
        put(key, values, &mut data)?;
    }
    Ok(StateGetResponse { continuation_token: Bytes::new(), data: data.into() })
}

/// Writes a key and an iterable of its values.
pub fn put_entry(key: &[u8], values: &Spool, output: &mut Vec<u8>) -> Result<()> {
    output.extend_from_slice(key);
    wire::put_count(output, values.count());
    values.put_all(output)
}
