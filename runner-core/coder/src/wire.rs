//! Beam's primitive encodings. Each reader advances its input past what it read.

use crate::time::Millis;
use crate::{Error, Result};

const SIGN_BIT: u64 = 1 << 63;
const UNKNOWN_COUNT: i32 = -1;
const CONTINUES_IN_STATE: i64 = -1;

#[inline(always)]
pub fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    let Some((taken, rest)) = input.split_at_checked(length) else { return Err(Error::Truncated) };
    *input = rest;
    Ok(taken)
}

#[inline(always)]
pub fn array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    let Some((taken, rest)) = input.split_first_chunk() else { return Err(Error::Truncated) };
    *input = rest;
    Ok(*taken)
}

/// The bytes that were consumed between `start` and `rest`.
#[inline(always)]
pub fn consumed<'a>(start: &'a [u8], rest: &[u8]) -> &'a [u8] {
    &start[..start.len() - rest.len()]
}

#[inline(always)]
pub fn varint(input: &mut &[u8]) -> Result<i64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let [byte] = array(input)?;
        value |= i64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Error::Malformed("a varint is longer than ten bytes"))
}

#[inline(always)]
fn length(value: i64) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::Malformed("a length is negative"))
}

#[inline(always)]
pub fn prefixed<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = length(varint(input)?)?;
    take(input, length)
}

#[inline(always)]
pub fn timestamp(input: &mut &[u8]) -> Result<Millis> {
    Ok((u64::from_be_bytes(array(input)?) ^ SIGN_BIT) as i64)
}

/// What comes next in an iterable.
pub enum Run<'a> {
    /// This many items, and no more.
    Last(usize),
    /// This many items, and then another run.
    More(usize),
    /// The remaining items are served by the state API, under this token.
    InState(&'a [u8]),
}

impl<'a> Run<'a> {
    #[inline(always)]
    pub fn first(input: &mut &'a [u8]) -> Result<Self> {
        match i32::from_be_bytes(array(input)?) {
            UNKNOWN_COUNT => Self::next(input),
            count => length(count.into()).map(Self::Last),
        }
    }

    #[inline(always)]
    pub fn next(input: &mut &'a [u8]) -> Result<Self> {
        match varint(input)? {
            0 => Ok(Self::Last(0)),
            CONTINUES_IN_STATE => prefixed(input).map(Self::InState),
            count => length(count).map(Self::More),
        }
    }
}

/// Reads an iterable, calling `read_items` with the number of items in each of its runs.
#[inline(always)]
pub fn iterable<'a>(
    input: &mut &'a [u8],
    mut read_items: impl FnMut(&mut &'a [u8], usize) -> Result<()>,
) -> Result<()> {
    let mut run = Run::first(input)?;
    loop {
        match run {
            Run::Last(count) => return read_items(input, count),
            Run::More(count) => read_items(input, count)?,
            Run::InState(_) => return Ok(()),
        }
        run = Run::next(input)?;
    }
}

#[inline]
pub fn put_varint(output: &mut Vec<u8>, value: i64) {
    prost::encoding::encode_varint(value as u64, output);
}

#[inline]
pub fn put_prefixed(output: &mut Vec<u8>, content: &[u8]) {
    put_varint(output, content.len() as i64);
    output.extend_from_slice(content);
}

#[inline(always)]
pub fn put_timestamp(output: &mut Vec<u8>, timestamp: Millis) {
    output.extend_from_slice(&(timestamp as u64 ^ SIGN_BIT).to_be_bytes());
}

/// Starts an iterable of `count` items.
#[inline(always)]
pub fn put_count(output: &mut Vec<u8>, count: usize) {
    output.extend_from_slice(&(count as i32).to_be_bytes());
}

/// Writes an iterable whose items the SDK fetches through the state API, by `token`.
pub fn put_state_backed(output: &mut Vec<u8>, token: &[u8]) {
    output.extend_from_slice(&UNKNOWN_COUNT.to_be_bytes());
    put_varint(output, CONTINUES_IN_STATE);
    put_prefixed(output, token);
}
