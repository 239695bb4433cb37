//! Cuts lists and maps into the pages of the state API, always between values.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use gantry_proto::fn_api::StateGetResponse;

use crate::Result;
use crate::coder::wire;
use crate::store::{PAGE_BYTES, Spool};

/// Lists of values under ordered byte keys.
pub type Table = BTreeMap<Box<[u8]>, Spool>;

pub fn spool_page(spool: Option<&Spool>, mut token: &[u8]) -> Result<StateGetResponse> {
    let Some(spool) = spool else { return Ok(StateGetResponse::default()) };
    // Java keeps tokens from bundle to bundle, while pages are joined. A byte offset stays true.
    let mut next = if token.is_empty() { 0 } else { u64::from_be_bytes(wire::array(&mut token)?) as usize };
    let (mut data, end) = (Vec::new(), spool.bytes());
    while next < end && data.len() < PAGE_BYTES {
        let page = spool.bytes_from(next)?;
        data.extend_from_slice(&page);
        next += page.len();
    }
    let continuation_token =
        if next < end { (next as u64).to_be_bytes().to_vec().into() } else { Bytes::new() };
    Ok(StateGetResponse { continuation_token, data: data.into() })
}

/// The key that a page starts at. A token is that key behind one extra byte, because an empty token ends the list.
pub fn first_key(token: &[u8]) -> &[u8] {
    token.get(1..).unwrap_or_default()
}

/// A page of the rows whose keys are from `start` up to `end`, each written by `put`.
pub fn table_page(
    table: &Table,
    (start, end): (&[u8], &[u8]),
    token: &[u8],
    put: impl FnMut(&[u8], &Spool, &mut Vec<u8>) -> Result<()>,
) -> Result<StateGetResponse> {
    let rows = table.range::<[u8], _>((Bound::Included(start.max(first_key(token))), Bound::Unbounded));
    entries_page(rows.take_while(|(key, _)| &***key < end).map(Ok), put)
}

pub fn entries_page(
    entries: impl Iterator<Item = Result<(impl AsRef<[u8]>, impl Borrow<Spool>)>>,
    mut put: impl FnMut(&[u8], &Spool, &mut Vec<u8>) -> Result<()>,
) -> Result<StateGetResponse> {
    let mut data = Vec::new();
    for entry in entries {
        let (key, values) = entry?;
        if data.len() >= PAGE_BYTES {
            return Ok(StateGetResponse {
                continuation_token: [&[1], key.as_ref()].concat().into(),
                data: data.into(),
            });
        }
        put(key.as_ref(), values.borrow(), &mut data)?;
    }
    Ok(StateGetResponse { continuation_token: Bytes::new(), data: data.into() })
}

/// Writes a key and an iterable of its values.
pub fn put_entry(key: &[u8], values: &Spool, output: &mut Vec<u8>) -> Result<()> {
    output.extend_from_slice(key);
    wire::put_count(output, values.count());
    values.put_all(output)
}
