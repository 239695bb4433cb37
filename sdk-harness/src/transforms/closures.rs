//! Transforms that take a closure.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use anyhow::{Result, ensure};

use crate::{Context, Data, DoFn, Key, Millis, PCollection, SideInput, Uses, Windows};

struct Closure<I, O, F> {
    function: Arc<F>,
    uses: Uses,
    signature: PhantomData<fn(I) -> O>,
}

impl<I, O, F> Clone for Closure<I, O, F> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), uses: self.uses.clone(), signature: PhantomData }
    }
}

impl<I: Data, O: Data, F: Fn(I, &mut Context<O>) -> Result<()> + Send + Sync + 'static> DoFn
    for Closure<I, O, F>
{
    type Input = I;
    type Output = O;

    fn declare(&self, uses: &mut Uses) {
        uses.clone_from(&self.uses);
    }

    #[inline]
    fn process(&mut self, element: I, context: &mut Context<O>) -> Result<()> {
        (self.function)(element, context)
    }
}

impl<T: Data> PCollection<T> {
    pub(crate) fn closure<O: Data>(
        &self,
        name: &str,
        uses: Uses,
        function: impl Fn(T, &mut Context<O>) -> Result<()> + Send + Sync + 'static,
    ) -> PCollection<O> {
        self.par_do_labelled(
            Some(name),
            Closure { function: Arc::new(function), uses, signature: PhantomData },
        )
        .main
    }

    /// The most general of these: it can fail, see its window, and emit what borrows from its input.
    pub fn process<O: Data>(
        &self,
        function: impl Fn(T, &mut Context<O>) -> Result<()> + Send + Sync + 'static,
    ) -> PCollection<O> {
        self.closure("Process", Uses::default(), function)
    }

    pub fn map<O: Data>(&self, function: impl Fn(T) -> O + Send + Sync + 'static) -> PCollection<O> {
        self.process(move |element, context| context.emit(function(element))).named("Map")
    }

    /// An error fails the bundle.
    pub fn try_map<O: Data>(
        &self,
        function: impl Fn(T) -> Result<O> + Send + Sync + 'static,
    ) -> PCollection<O> {
        self.process(move |element, context| context.emit(function(element)?)).named("Map")
    }

    pub fn flat_map<I: IntoIterator<Item: Data>>(
        &self,
        function: impl Fn(T) -> I + Send + Sync + 'static,
    ) -> PCollection<I::Item> {
        self.process(move |element, context| {
            function(element).into_iter().try_for_each(|item| context.emit(item))
        })
        .named("FlatMap")
    }

    pub fn filter(&self, keeps: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.flat_map(move |element| Some(element).filter(&keeps)).named("Filter")
    }

    pub fn key_by<K: Key>(&self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> PCollection<(K, T)> {
        self.map(move |element| (key(&element), element)).named("KeyBy")
    }

    pub fn with_timestamps(&self, timestamp: impl Fn(&T) -> Millis + Send + Sync + 'static) -> Self {
        self.closure("WithTimestamps", Uses::default(), move |element, context| {
            let timestamp = timestamp(&element);
            context.emit_at(element, timestamp)
        })
    }

    /// Maps each element with a side input at hand.
    ///
    /// ```
    /// let pipeline = gantry_sdk::Pipeline::new();
    /// let numbers = pipeline.create([1.0, 3.0]);
    /// let total = numbers.combine_globally(gantry_sdk::Sum::new()).as_singleton();
    /// numbers.map_with(&total, |number, total| number / total).assert_unordered_eq([0.25, 0.75]);
    /// pipeline.run()?;
    /// # anyhow::Ok(())
    /// ```
    pub fn map_with<V: Send + Sync + 'static, O: Data>(
        &self,
        side: &SideInput<V>,
        function: impl Fn(T, &V) -> O + Send + Sync + 'static,
    ) -> PCollection<O> {
        self.process_with(side, move |element, view, context| context.emit(function(element, view)))
            .named("Map")
    }

    /// Like [`Self::process`], with a side input at hand.
    pub fn process_with<V: Send + Sync + 'static, O: Data>(
        &self,
        side: &SideInput<V>,
        function: impl Fn(T, &V, &mut Context<O>) -> Result<()> + Send + Sync + 'static,
    ) -> PCollection<O> {
        let (uses, side) = (Uses::of(|uses| _ = uses.side_input(side)), side.clone());
        self.closure("Process", uses, move |element, context| {
            function(element, &*context.side_input(&side)?, context)
        })
    }

    /// The same elements, with the coder that `T` has by itself.
    pub(crate) fn recoded(&self, name: &str) -> Self {
        self.map(|element| element).named(name)
    }

    /// For tests: fails the job unless the collection, over all its windows, holds just these elements.
    pub fn assert_unordered_eq(&self, expected: impl IntoIterator<Item = T>)
    where
        T: PartialEq + Debug,
    {
        let expected: Vec<T> = expected.into_iter().collect();
        self.pipeline.scope("AssertUnorderedEq", || {
            let actual = self.window_into(Windows::global()).as_list();
            self.pipeline.impulse().process_with(&actual, move |_, actual, _: &mut Context<()>| {
                let (mut missing, mut unexpected) = (expected.clone(), Vec::new());
                for element in actual {
                    match missing.iter().position(|wanted| wanted == element) {
                        Some(index) => drop(missing.swap_remove(index)),
                        None => unexpected.push(element),
                    }
                }
                ensure!(
                    missing.is_empty() && unexpected.is_empty(),
                    "missing: {missing:?}; unexpected: {unexpected:?}"
                );
                Ok(())
            });
        });
    }
}
