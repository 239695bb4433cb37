//! Aggregations that can start before the shuffle.

use std::marker::PhantomData;
use std::ops::AddAssign;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use gantry_proto::pipeline::{CombinePayload, FunctionSpec};
use gantry_proto::urn::transform as urn;
use prost::Message;

use super::precombine::Precombine;
use super::stateless;
use crate::coder::Coder;
use crate::worker::stage::Step;
use crate::worker::wiring::{Node, Wiring};
use crate::{Data, Key, PCollection, Values};

/// An aggregation whose result depends neither on the order of its inputs nor on how they are divided.
///
/// ```
/// struct Mean;
///
/// impl gantry_sdk::CombineFn for Mean {
///     type Input = f64;
///     type Accumulator = (f64, u64);
///     type Output = f64;
///
///     fn create(&self) -> (f64, u64) {
///         (0.0, 0)
///     }
///
///     fn add(&self, total: &mut (f64, u64), input: f64) {
///         self.merge(total, (input, 1));
///     }
///
///     fn merge(&self, total: &mut (f64, u64), other: (f64, u64)) {
///         *total = (total.0 + other.0, total.1 + other.1);
///     }
///
///     fn extract(&self, (sum, count): (f64, u64)) -> f64 {
///         sum / count as f64
///     }
/// }
///
/// let pipeline = gantry_sdk::Pipeline::new();
/// let means = pipeline.create([('a', 1.0), ('a', 2.0), ('b', 7.0)]).combine_per_key(Mean);
/// means.assert_unordered_eq([('a', 1.5), ('b', 7.0)]);
/// pipeline.run()?;
/// # anyhow::Ok(())
/// ```
pub trait CombineFn: Send + Sync + 'static {
    type Input: Data;
    type Accumulator: Data;
    type Output: Data;

    fn create(&self) -> Self::Accumulator;
    fn add(&self, accumulator: &mut Self::Accumulator, input: Self::Input);
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator);
    fn extract(&self, accumulator: Self::Accumulator) -> Self::Output;
}

/// Adds up its inputs.
#[derive(Default)]
pub struct Sum<T>(PhantomData<T>);

impl<T> Sum<T> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Data + Default + AddAssign> CombineFn for Sum<T> {
    type Input = T;
    type Accumulator = T;
    type Output = T;

    fn create(&self) -> T {
        T::default()
    }

    fn add(&self, sum: &mut T, input: T) {
        *sum += input;
    }

    fn merge(&self, sum: &mut T, other: T) {
        *sum += other;
    }

    fn extract(&self, sum: T) -> T {
        sum
    }
}

impl<K: Key, V: Data> PCollection<(K, V)> {
    pub fn combine_per_key<C: CombineFn<Input = V>>(&self, function: C) -> PCollection<(K, C::Output)> {
        self.combine_shared(Arc::new(function))
    }

    fn combine_shared<C: CombineFn<Input = V>>(&self, function: Arc<C>) -> PCollection<(K, C::Output)> {
        let mut graph = self.pipeline.graph();
        let shared = function.clone();
        let payload = CombinePayload {
            combine_fn: Some(
                graph.add_code::<C>(Arc::new(move |wiring, step| part::<K, C>(shared.clone(), wiring, step))),
            ),
            accumulator_coder_id: graph.add_coder(&Coder::of::<C::Accumulator>()),
        };
        drop(graph);
        let spec = FunctionSpec::new(urn::COMBINE_PER_KEY, payload.encode_to_vec());
        self.pipeline.composite("CombinePerKey", Some(spec), || {
            self.group_by_key().map(move |(key, values)| {
                let mut accumulator = function.create();
                values.into_iter().for_each(|value| function.add(&mut accumulator, value));
                (key, function.extract(accumulator))
            })
        })
    }
}

/// One of the steps into which a runner divides a combine.
fn part<K: Key, C: CombineFn>(function: Arc<C>, wiring: &mut Wiring, step: &Step) -> Result<Node> {
    match step.transform.urn() {
        urn::COMBINE_PER_KEY_PRECOMBINE => Precombine::<K, C>::node(function, wiring, step),
        urn::COMBINE_PER_KEY_CONVERT_TO_ACCUMULATORS => {
            stateless::node(wiring, step, move |(key, input): (K, _), metadata, output| {
                let mut accumulator = function.create();
                function.add(&mut accumulator, input);
                output.emit((key, accumulator), metadata)
            })
        }
        urn::COMBINE_PER_KEY_MERGE_ACCUMULATORS => stateless::node(
            wiring,
            step,
            move |(key, parts): (K, Values<C::Accumulator>), metadata, output| {
                let mut parts = parts.into_iter();
                let mut merged = parts.next().unwrap_or_else(|| function.create());
                parts.for_each(|part| function.merge(&mut merged, part));
                output.emit((key, merged), metadata)
            },
        ),
        urn::COMBINE_PER_KEY_EXTRACT_OUTPUTS => {
            stateless::node(wiring, step, move |(key, merged): (K, _), metadata, output| {
                output.emit((key, function.extract(merged)), metadata)
            })
        }
        other => bail!("'{other}' is not part of a combine"),
    }
}

impl<T: Data> PCollection<T> {
    /// How often each element occurs in each window.
    pub fn count_per_element(&self) -> PCollection<(T, i64)>
    where
        T: Key,
    {
        self.apply("CountPerElement", |elements| {
            elements.map(|element| (element, 1)).combine_per_key(Sum::new())
        })
    }

    /// One result for each window that has elements.
    pub fn combine_per_window<C: CombineFn<Input = T>>(&self, function: C) -> PCollection<C::Output> {
        self.apply("CombinePerWindow", |elements| elements.combine_all(Arc::new(function)))
    }

    /// Exactly one result, even for no elements. The collection must be bounded.
    pub fn combine_globally<C: CombineFn<Input = T>>(&self, function: C) -> PCollection<C::Output> {
        self.apply("CombineGlobally", |elements| {
            if !self.pipeline.graph().is_bounded(&self.id) {
                self.pipeline
                    .graph()
                    .note::<()>("Combine", Err(anyhow!("its input is unbounded; use `combine_per_window`")));
            }
            let function = Arc::new(function);
            let result =
                elements.window_into(crate::Windows::global()).combine_all(function.clone()).as_list();
            self.pipeline.impulse().map_with(&result, move |_, result| {
                result.first().cloned().unwrap_or_else(|| function.extract(function.create()))
            })
        })
    }

    fn combine_all<C: CombineFn<Input = T>>(&self, function: Arc<C>) -> PCollection<C::Output> {
        self.key_by(|_| true).combine_shared(function).map(|(_, result)| result)
    }
}
