//! Reads numbers out of metric reports. What is malformed is left out.

use gantry_coder::wire;
use gantry_proto::pipeline::{BoundedTrie, HistogramValue, MonitoringInfo};
use gantry_proto::urn::{metric, metric_type as kind};

use super::combine::{Number, decode, list, read_distribution};
use super::{COLLECTION_LABEL, TRANSFORM_LABEL};

#[derive(Debug, PartialEq)]
pub enum Value {
    Counter(f64),
    Gauge(f64),
    Distribution {
        count: i64,
        sum: f64,
        min: f64,
        max: f64,
    },
    /// A description of a metric that is not a number.
    Other(String),
}

fn value(info: &MonitoringInfo) -> gantry_coder::Result<Value> {
    let input = &mut &info.payload[..];
    Ok(match info.r#type.as_str() {
        kind::SUM_INT64 => Value::Counter(i64::read(input)? as f64),
        kind::SUM_DOUBLE => Value::Counter(f64::read(input)?),
        kind::LATEST_INT64 => Value::Gauge(wire::varint(input).and_then(|_| i64::read(input))? as f64),
        kind::LATEST_DOUBLE => Value::Gauge(wire::varint(input).and_then(|_| f64::read(input))?),
        kind::DISTRIBUTION_INT64 => {
            let (count, sum, min, max) = read_distribution::<i64>(input)?;
            Value::Distribution { count, sum: sum as f64, min: min as f64, max: max as f64 }
        }
        kind::DISTRIBUTION_DOUBLE => {
            let (count, sum, min, max) = read_distribution(input)?;
            Value::Distribution { count, sum, min, max }
        }
        kind::SET_STRING => {
            let strings: Vec<_> =
                list(input, wire::prefixed)?.into_iter().map(String::from_utf8_lossy).collect();
            Value::Other(strings.join(", "))
        }
        kind::TOP_N_INT64 | kind::BOTTOM_N_INT64 => Value::Other(format!("{:?}", list(input, i64::read)?)),
        kind::TOP_N_DOUBLE | kind::BOTTOM_N_DOUBLE => Value::Other(format!("{:?}", list(input, f64::read)?)),
        kind::HISTOGRAM_INT64 => {
            Value::Other(format!("a histogram of {} values", decode::<HistogramValue>(input)?.count()))
        }
        kind::BOUNDED_TRIE => {
            Value::Other(format!("a trie of up to {} paths", decode::<BoundedTrie>(input)?.bound))
        }
        other => Value::Other(format!("a value of type {other}")),
    })
}

/// Its transform, namespace and name, and its value.
pub fn user_metric(info: &MonitoringInfo) -> Option<([&str; 3], Value)> {
    info.urn.strip_prefix(metric::USER_PREFIX)?;
    let names =
        [TRANSFORM_LABEL, "NAMESPACE", "NAME"].map(|label| info.labels.get(label).map_or("", |text| text));
    Some((names, value(info).ok()?))
}

fn sums<'a>(
    report: &'a [MonitoringInfo],
    urn_prefix: &'static str,
    label: &'static str,
) -> impl Iterator<Item = (&'a str, u64)> {
    report.iter().filter(move |info| info.urn.starts_with(urn_prefix)).filter_map(move |info| {
        Some((info.labels.get(label)?.as_str(), i64::read(&mut &info.payload[..]).ok()?.try_into().ok()?))
    })
}

/// By collection id.
pub fn element_counts(report: &[MonitoringInfo]) -> impl Iterator<Item = (&str, u64)> {
    sums(report, metric::ELEMENT_COUNT, COLLECTION_LABEL)
}

/// Milliseconds by transform name. A transform comes once for each phase of a bundle.
pub fn execution_times(report: &[MonitoringInfo]) -> impl Iterator<Item = (&str, u64)> {
    sums(report, metric::EXECUTION_TIME_PREFIX, TRANSFORM_LABEL)
}

/// How many of its input elements a running bundle has processed, by the worker's own report.
pub fn position(report: &[MonitoringInfo]) -> f64 {
    let whole = sums(report, metric::DATA_CHANNEL_READ_INDEX, TRANSFORM_LABEL).map(|(_, index)| index).max();
    let [done, left] = [metric::WORK_COMPLETED, metric::WORK_REMAINING].map(|urn| {
        let payload = &report.iter().find(|info| info.urn == urn)?.payload;
        list(payload, f64::read).ok()?.first().copied()
    });
    let part =
        done.zip(left).map(|(done, left)| done / (done + left)).filter(|part| (0.0..=1.0).contains(part));
    whole.unwrap_or(0) as f64 + part.unwrap_or(0.0)
}
