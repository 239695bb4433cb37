//! The transforms that a runner executes itself.

use anyhow::{Result, ensure};
use bytes::Bytes;
use gantry_coder::{Pane, WindowRef};
use gantry_proto::pipeline::{self as pb, FunctionSpec, is_bounded, trigger::Trigger as TriggerProto};
use gantry_proto::urn::{transform as urn, window_fn};

use crate::coder::Coder;
use crate::pipeline::graph::{Graph, MAIN, numbered};
use crate::{Data, Key, Metadata, Millis, PCollection, Trigger, Values, Windows};

impl<K: Key, V: Data> PCollection<(K, V)> {
    /// Collects the values of each key and window.
    ///
    /// ```
    /// let pipeline = gantry_sdk::Pipeline::new();
    /// let groups = pipeline.create(1..=5).key_by(|number: &i64| number % 2 == 0).group_by_key();
    /// groups.map(|(is_even, numbers)| (is_even, numbers.into_iter().max())).assert_unordered_eq([
    ///     (true, Some(4)),
    ///     (false, Some(5)),
    /// ]);
    /// pipeline.run()?;
    /// # anyhow::Ok(())
    /// ```
    pub fn group_by_key(&self) -> PCollection<(K, Values<V>)> {
        let graph = &mut *self.pipeline.graph();
        let output = grouped(graph, &self.id);
        let output = graph.note("GroupByKey", output);
        let spec = FunctionSpec::new(urn::GROUP_BY_KEY, Vec::new());
        let producer = graph.add_transform(
            "GroupByKey",
            spec,
            [(MAIN.into(), self.id.clone())],
            [(MAIN.into(), output.clone())],
        );
        PCollection::new(&self.pipeline, output, producer)
    }
}

fn grouped(graph: &mut Graph, input: &str) -> Result<String> {
    let strategy = graph.strategy(input);
    let is_global = strategy.window_fn.is_some_and(|function| function.urn == window_fn::GLOBAL_WINDOWS);
    let fires_at_end =
        matches!(strategy.trigger.and_then(|trigger| trigger.trigger), Some(TriggerProto::Default(_)));
    ensure!(
        graph.is_bounded(input) || !is_global || !fires_at_end,
        "an unbounded collection needs windows or a trigger before it is grouped; see `window_into`"
    );
    let pairs = graph.collection(input).coder_id.clone();
    let pairs = Coder::from_proto(&pairs, &graph.components.coders)?;
    let (key, value) = pairs.as_pair()?;
    Ok(graph.add_collection(&Coder::pair(key.clone(), Coder::iterable(value.clone())), input))
}

/// An element's timestamp, the end and the bytes of its window, and its pane.
type Place = (Millis, Millis, Bytes, Bytes);

impl<T: Data> PCollection<T> {
    /// The elements of this collection and of others that have the same windows.
    pub fn flatten<'a>(&'a self, others: impl IntoIterator<Item = &'a Self>) -> Self {
        let inputs: Vec<String> = [self].into_iter().chain(others).map(|input| input.id.clone()).collect();
        let graph = &mut *self.pipeline.graph();
        let output = flattened(graph, &inputs);
        let output = graph.note("Flatten", output);
        let spec = FunctionSpec::new(urn::FLATTEN, Vec::new());
        let producer =
            graph.add_transform("Flatten", spec, numbered(inputs), [(MAIN.into(), output.clone())]);
        PCollection::new(&self.pipeline, output, producer)
    }

    /// Spreads the elements over the workers, so that what follows is not fused with what came before.
    pub fn reshuffle(&self) -> Self {
        // Gantry replaces all this. It is for runners that do not know the transform.
        self.pipeline.composite("Reshuffle", Some(FunctionSpec::new(urn::RESHUFFLE, Vec::new())), || {
            let keyed = self.process(|element, context| {
                let (Metadata { timestamp, window, pane }, mut pane_bytes) = (context.metadata(), Vec::new());
                pane.put(&mut pane_bytes);
                let place: Place =
                    (*timestamp, window.max_timestamp, window.encoded().to_vec().into(), pane_bytes.into());
                context.emit((fastrand::u16(..), (element, place)))
            });
            let mut windows = Windows::global();
            if !self.pipeline.graph().is_bounded(&self.id) {
                windows = windows.trigger(Trigger::after_count(1).repeatedly());
            }
            let restored = keyed.window_into(windows).group_by_key().process(|(_, elements), context| {
                elements.into_iter().try_for_each(|(element, (timestamp, max_timestamp, window, pane))| {
                    let window = WindowRef { max_timestamp, encoded: &window }.owned();
                    context
                        .links
                        .main
                        .emit(element, &Metadata { timestamp, window, pane: Pane::read(&mut &pane[..])? })
                })
            });
            let graph = &mut *self.pipeline.graph();
            let pb::PCollection { coder_id, windowing_strategy_id, .. } = graph.collection(&self.id).clone();
            let output = graph.collection(&restored.id);
            (output.coder_id, output.windowing_strategy_id) = (coder_id, windowing_strategy_id);
            restored
        })
    }
}

fn flattened(graph: &mut Graph, inputs: &[String]) -> Result<String> {
    let coder = graph.collection(&inputs[0]).coder_id.clone();
    let output = graph.add_collection(&Coder::from_proto(&coder, &graph.components.coders)?, &inputs[0]);
    for input in inputs {
        let (theirs, ours) = (graph.strategy(input), graph.strategy(&output));
        ensure!(
            graph.is_on_worker || (theirs.window_fn, theirs.trigger) == (ours.window_fn, ours.trigger),
            "its inputs have different windows or triggers"
        );
        if !graph.is_bounded(input) {
            graph.collection(&output).set_is_bounded(is_bounded::Enum::Unbounded);
        }
    }
    Ok(output)
}
