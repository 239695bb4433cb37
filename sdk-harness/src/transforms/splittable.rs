//! DoFns whose work on one element can be divided, paused and resumed. Sources are written this way.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use super::instances::Instances;
use super::par_do::Kind;
use super::splittable_operator;
use crate::coder::Coder;
use crate::{Context, Data, Millis, Outputs, PCollection, Uses};

/// Amounts of work, in any one unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub done: f64,
    pub remaining: f64,
}

impl Progress {
    pub(crate) fn fraction_remaining(self) -> f64 {
        if self.remaining > 0.0 { self.remaining / (self.done + self.remaining) } else { 0.0 }
    }
}

/// Tracks what has been claimed of a restriction: the part of an element's work that one call does.
pub trait Tracker: Send + 'static {
    type Restriction: Data;
    type Position;

    fn new(restriction: Self::Restriction) -> Self;
    fn restriction(&self) -> Self::Restriction;
    fn try_claim(&mut self, position: Self::Position) -> Result<bool>;
    /// Keeps what is claimed and this fraction of the rest. Returns what it gives up, if anything.
    fn try_split(&mut self, fraction: f64) -> Option<Self::Restriction>;
    fn progress(&self) -> Progress;
    /// Fails if some of the restriction was never claimed.
    fn check_done(&self) -> Result<()>;
}

/// The restriction of a [`SplittableDoFn`].
pub type Restriction<D> = <<D as SplittableDoFn>::Tracker as Tracker>::Restriction;

/// A tracker that the runner may split at any moment, and the watermark of what is left.
pub struct Claims<T> {
    pub(super) tracker: Mutex<T>,
    pub(super) watermark: AtomicI64,
}

impl<T: Tracker> Claims<T> {
    /// Its end may move closer at any time, so only a claim says whether a position is still in it.
    pub fn restriction(&self) -> T::Restriction {
        self.tracker.lock().restriction()
    }

    /// Call this before the work at each position. After `false`, return [`Resume::Done`].
    pub fn try_claim(&self, position: T::Position) -> Result<bool> {
        self.tracker.lock().try_claim(position)
    }

    /// Promises that nothing earlier will be emitted. It starts at the element's timestamp.
    pub fn advance_watermark(&self, watermark: Millis) {
        self.watermark.fetch_max(watermark.min(crate::MAX_TIMESTAMP), SeqCst);
    }
}

/// What becomes of the part of a restriction that has not been claimed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resume {
    /// There is none.
    Done,
    /// The runner commits the output so far, and calls again with the rest.
    After(Duration),
}

/// A DoFn that claims its work position by position, so that the runner can hand the rest to another worker.
///
/// ```
/// use std::ops::Range;
///
/// use gantry_sdk::{Claims, Context, OffsetTracker, Pipeline, Result, Resume, SplittableDoFn};
///
/// #[derive(Clone)]
/// struct CountUpTo;
///
/// impl SplittableDoFn for CountUpTo {
///     type Input = u64;
///     type Output = u64;
///     type Tracker = OffsetTracker;
///
///     fn restriction(&self, end: &u64) -> Result<Range<u64>> {
///         Ok(0..*end)
///     }
///
///     fn process(&mut self, _: &u64, claims: &Claims<OffsetTracker>, context: &mut Context<u64>) -> Result<Resume> {
///         let mut number = claims.restriction().start;
///         while claims.try_claim(number)? {
///             context.emit(number)?;
///             number += 1;
///         }
///         Ok(Resume::Done)
///     }
/// }
///
/// let pipeline = Pipeline::new();
/// pipeline.create([2, 3]).par_do_splittable(CountUpTo).main.assert_unordered_eq([0, 1, 0, 1, 2]);
/// pipeline.run()?;
/// # anyhow::Ok(())
/// ```
pub trait SplittableDoFn: Clone + Send + 'static {
    type Input: Data;
    type Output: Data;
    type Tracker: Tracker;

    /// Whether one element's work may never end, which makes the output a stream.
    const IS_UNBOUNDED: bool = false;

    /// Lists its side inputs and additional outputs.
    fn declare(&self, _uses: &mut Uses) {}

    /// Runs once on each clone, on the worker.
    fn setup(&mut self) -> Result<()> {
        Ok(())
    }

    /// All the work for an element.
    fn restriction(&self, element: &Self::Input) -> Result<Restriction<Self>>;

    /// Divides the work before it starts.
    fn split(&self, _element: &Self::Input, restriction: Restriction<Self>) -> Vec<Restriction<Self>> {
        vec![restriction]
    }

    /// What is still to be done when the job is drained.
    fn truncate(&self, _element: &Self::Input, restriction: Restriction<Self>) -> Option<Restriction<Self>> {
        (!Self::IS_UNBOUNDED).then_some(restriction)
    }

    fn process(
        &mut self,
        element: &Self::Input,
        claims: &Claims<Self::Tracker>,
        context: &mut Context<Self::Output>,
    ) -> Result<Resume>;
}

impl<T: Data> PCollection<T> {
    pub fn par_do_splittable<D: SplittableDoFn<Input = T>>(&self, dofn: D) -> Outputs<D::Output> {
        let uses = Uses::of(|uses| dofn.declare(uses));
        let restriction = Coder::of::<splittable_operator::Work<D>>();
        let instances = Instances::new(dofn, D::setup);
        self.add_par_do::<D, _>(
            None,
            Kind::Splittable { restriction, is_unbounded: D::IS_UNBOUNDED },
            uses,
            move |wiring, step, uses| splittable_operator::node(instances.lease()?, wiring, step, uses),
        )
    }
}
