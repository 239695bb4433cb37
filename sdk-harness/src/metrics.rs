//! Metrics that any code within a bundle can update, and their totals when a job has ended.

use gantry_coder::wire;
use gantry_proto::pipeline::MonitoringInfo;
use gantry_proto::urn::{metric, metric_type};
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::worker::current;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Counter,
    Distribution,
    Gauge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Name(Kind, &'static str, &'static str);

/// The numbers of a metric's payload, in order.
type Numbers = [i64; 4];

impl Name {
    /// The metric's URN, its type's, and how many numbers it has.
    fn format(self) -> (&'static str, &'static str, usize) {
        match self.0 {
            Kind::Counter => (metric::SUM_INT64, metric_type::SUM_INT64, 1),
            Kind::Distribution => (metric::DISTRIBUTION_INT64, metric_type::DISTRIBUTION_INT64, 4),
            Kind::Gauge => (metric::LATEST_INT64, metric_type::LATEST_INT64, 2),
        }
    }

    fn merge(self, old: Numbers, new: Numbers) -> Numbers {
        match self.0 {
            Kind::Gauge if new[0] < old[0] => old,
            Kind::Gauge => new,
            _ => [
                old[0].wrapping_add(new[0]),
                old[1].wrapping_add(new[1]),
                old[2].min(new[2]),
                old[3].max(new[3]),
            ],
        }
    }

    /// Outside a bundle, as in a unit test, this does nothing.
    fn record(self, update: Numbers) {
        if let (Ok(bundle), Some(step)) = (current::bundle(), current::step()) {
            let mut recorded = bundle.metrics.0.lock();
            recorded
                .entry((step, self))
                .and_modify(|total| *total = self.merge(*total, update))
                .or_insert(update);
        }
    }

    fn total(self, report: &[MonitoringInfo]) -> Option<Numbers> {
        let (urn, _, length) = self.format();
        let has = |info: &MonitoringInfo, label: &str, value: &str| {
            info.labels.get(label).is_some_and(|found| found == value)
        };
        let read = |info: &MonitoringInfo| {
            let (mut numbers, input) = ([0; 4], &mut &info.payload[..]);
            numbers[..length]
                .iter_mut()
                .try_for_each(|number| wire::varint(input).map(|read| *number = read))
                .ok()?;
            Some(numbers)
        };
        let ours = report
            .iter()
            .filter(|info| info.urn == urn && has(info, "NAMESPACE", self.1) && has(info, "NAME", self.2));
        ours.filter_map(read).reduce(|old, new| self.merge(old, new))
    }
}

/// A sum.
///
/// ```
/// use gantry_sdk::{Counter, Pipeline};
///
/// const ODD: Counter = Counter::new("numbers", "odd");
///
/// let pipeline = Pipeline::new();
/// pipeline.create([1, 2, 3]).map(|number: i64| ODD.add(number % 2));
/// assert_eq!(pipeline.run()?.counter(ODD), 2);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Counter(Name);

impl Counter {
    pub const fn new(namespace: &'static str, name: &'static str) -> Self {
        Self(Name(Kind::Counter, namespace, name))
    }

    pub fn add(self, amount: i64) {
        self.0.record([amount, 0, 0, 0]);
    }
}

/// The count, sum and extremes of some numbers.
#[derive(Clone, Copy, Debug)]
pub struct Distribution(Name);

impl Distribution {
    pub const fn new(namespace: &'static str, name: &'static str) -> Self {
        Self(Name(Kind::Distribution, namespace, name))
    }

    pub fn record(self, value: i64) {
        self.0.record([1, value, value, value]);
    }
}

/// The total of a [`Distribution`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub count: i64,
    pub sum: i64,
    pub min: i64,
    pub max: i64,
}

/// The value that was set last.
#[derive(Clone, Copy, Debug)]
pub struct Gauge(Name);

impl Gauge {
    pub const fn new(namespace: &'static str, name: &'static str) -> Self {
        Self(Name(Kind::Gauge, namespace, name))
    }

    pub fn set(self, value: i64) {
        self.0.record([crate::now(), value, 0, 0]);
    }
}

/// A job that has succeeded. Its metrics are totals over all the steps that updated them.
#[derive(Debug)]
pub struct JobResult {
    pub id: String,
    pub(crate) metrics: Vec<MonitoringInfo>,
}

impl JobResult {
    pub fn counter(&self, counter: Counter) -> i64 {
        counter.0.total(&self.metrics).map_or(0, |[sum, ..]| sum)
    }

    pub fn distribution(&self, distribution: Distribution) -> Option<Summary> {
        distribution.0.total(&self.metrics).map(|[count, sum, min, max]| Summary { count, sum, min, max })
    }

    pub fn gauge(&self, gauge: Gauge) -> Option<i64> {
        gauge.0.total(&self.metrics).map(|[_, value, ..]| value)
    }
}

/// One bundle's metrics, by the index of their step.
#[derive(Default)]
pub(crate) struct Recorded(Mutex<HashMap<(usize, Name), Numbers>>);

impl Recorded {
    pub fn report<'a>(&self, transform_id: impl Fn(usize) -> &'a String) -> Vec<MonitoringInfo> {
        let describe = |(&(step, name), numbers): (&(usize, Name), &Numbers)| {
            let (urn, kind, length) = name.format();
            info(
                urn,
                kind,
                &[("PTRANSFORM", transform_id(step)), ("NAMESPACE", name.1), ("NAME", name.2)],
                &numbers[..length],
            )
        };
        self.0.lock().iter().map(describe).collect()
    }
}

pub(crate) fn info(urn: &str, kind: &str, labels: &[(&str, &str)], numbers: &[i64]) -> MonitoringInfo {
    let mut payload = Vec::new();
    numbers.iter().for_each(|number| wire::put_varint(&mut payload, *number));
    MonitoringInfo {
        urn: urn.into(),
        r#type: kind.into(),
        payload: payload.into(),
        labels: labels.iter().map(|(label, value)| (label.to_string(), value.to_string())).collect(),
        start_time: None,
    }
}
