//! Adds up two payloads of one metric, for each of Beam's metric types.

use std::collections::BTreeSet;

use gantry_coder::{Error, Result, wire};
use gantry_proto::pipeline::{BoundedTrie, HistogramValue};
use gantry_proto::urn::metric_type as kind;
use prost::Message;

use super::trie;

/// SDKs stop adding to a string set at this size too.
const LARGEST_STRING_SET: usize = 1_000_000;

pub(super) trait Number: Copy + PartialOrd {
    fn read(input: &mut &[u8]) -> Result<Self>;
    fn put(self, output: &mut Vec<u8>);
    fn plus(self, other: Self) -> Self;
}

impl Number for i64 {
    fn read(input: &mut &[u8]) -> Result<Self> {
        wire::varint(input)
    }

    fn put(self, output: &mut Vec<u8>) {
        wire::put_varint(output, self);
    }

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

impl Number for f64 {
    fn read(input: &mut &[u8]) -> Result<Self> {
        wire::array(input).map(f64::from_be_bytes)
    }

    fn put(self, output: &mut Vec<u8>) {
        output.extend_from_slice(&self.to_be_bytes());
    }

    fn plus(self, other: Self) -> Self {
        self + other
    }
}

pub fn combine(metric_type: &str, mut old: &[u8], mut new: &[u8]) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    match metric_type {
        kind::SUM_INT64 => i64::read(&mut old)?.plus(i64::read(&mut new)?).put(&mut output),
        kind::SUM_DOUBLE => f64::read(&mut old)?.plus(f64::read(&mut new)?).put(&mut output),
        kind::DISTRIBUTION_INT64 => distribution::<i64>([old, new], &mut output)?,
        kind::DISTRIBUTION_DOUBLE => distribution::<f64>([old, new], &mut output)?,
        kind::LATEST_INT64 | kind::LATEST_DOUBLE => {
            output.extend_from_slice(if wire::varint(&mut &*old)? > wire::varint(&mut &*new)? {
                old
            } else {
                new
            });
        }
        kind::TOP_N_INT64 | kind::BOTTOM_N_INT64 => {
            extremes::<i64>([old, new], metric_type == kind::TOP_N_INT64, &mut output)?
        }
        kind::TOP_N_DOUBLE | kind::BOTTOM_N_DOUBLE => {
            extremes::<f64>([old, new], metric_type == kind::TOP_N_DOUBLE, &mut output)?
        }
        kind::SET_STRING if old.len() > LARGEST_STRING_SET => output.extend_from_slice(old),
        kind::SET_STRING => {
            let strings: BTreeSet<_> =
                [list(old, wire::prefixed)?, list(new, wire::prefixed)?].into_iter().flatten().collect();
            wire::put_count(&mut output, strings.len());
            strings.into_iter().for_each(|string| wire::put_prefixed(&mut output, string));
        }
        kind::BOUNDED_TRIE => output = trie::merge(decode::<BoundedTrie>(old)?, decode(new)?).encode_to_vec(),
        kind::HISTOGRAM_INT64 => output = histogram(decode(old)?, decode(new)?).encode_to_vec(),
        _ => output.extend_from_slice(new),
    }
    Ok(output)
}

pub(super) fn decode<M: Message + Default>(payload: &[u8]) -> Result<M> {
    M::decode(payload).map_err(|_| Error::Malformed("a metric is not the message that its type names"))
}

pub(super) fn list<'a, T>(mut input: &'a [u8], read: impl Fn(&mut &'a [u8]) -> Result<T>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    wire::iterable(&mut input, |input, count| {
        (0..count).try_for_each(|_| read(input).map(|item| items.push(item)))
    })?;
    Ok(items)
}

/// Its count, sum, least and greatest.
pub(super) fn read_distribution<N: Number>(mut input: &[u8]) -> Result<(i64, N, N, N)> {
    Ok((wire::varint(&mut input)?, N::read(&mut input)?, N::read(&mut input)?, N::read(&mut input)?))
}

fn distribution<N: Number>(payloads: [&[u8]; 2], output: &mut Vec<u8>) -> Result<()> {
    let [a, b] = payloads.map(read_distribution::<N>);
    let (count, sum, min, max) = match (a?, b?) {
        // The bounds of an empty distribution mean nothing.
        ((0, ..), only) | (only, (0, ..)) => only,
        (a, b) => (
            a.0.plus(b.0),
            a.1.plus(b.1),
            if b.2 < a.2 { b.2 } else { a.2 },
            if b.3 > a.3 { b.3 } else { a.3 },
        ),
    };
    count.put(output);
    [sum, min, max].into_iter().for_each(|number| number.put(output));
    Ok(())
}

/// The payload does not say what N is, so it is taken to be the longer list's length.
fn extremes<N: Number>([a, b]: [&[u8]; 2], largest_first: bool, output: &mut Vec<u8>) -> Result<()> {
    let (a, b) = (list(a, N::read)?, list(b, N::read)?);
    let count = a.len().max(b.len());
    let mut all: Vec<N> =
        a.into_iter().chain(b).filter(|number| number.partial_cmp(number).is_some()).collect();
    all.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    if largest_first {
        all.reverse();
    }
    all.truncate(count);
    wire::put_count(output, all.len());
    all.into_iter().for_each(|number| number.put(output));
    Ok(())
}

fn histogram(mut total: HistogramValue, new: HistogramValue) -> HistogramValue {
    total.count = Some(total.count().plus(new.count()));
    total.bucket_options = total.bucket_options.or(new.bucket_options);
    total.bucket_counts.resize(total.bucket_counts.len().max(new.bucket_counts.len()), 0);
    total.bucket_counts.iter_mut().zip(new.bucket_counts).for_each(|(total, new)| *total = total.plus(new));
    total
}
