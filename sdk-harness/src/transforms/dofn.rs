use anyhow::Result;

use super::context::Links;
use super::instances::{Instances, Lease};
use super::par_do::Kind;
use crate::worker::wiring::{Consumer, Node, Operator};
use crate::{BundleEnd, Context, Data, Metadata, Outputs, PCollection, Uses};

/// Code that runs on each element, and needs more than a closure.
///
/// A worker clones it for each bundle that runs at the same time, and reuses the clones. Put teardown in `Drop`.
///
/// ```
/// use gantry_sdk::{Context, DoFn, Pipeline, Result, Tag, Uses};
///
/// const REJECTED: Tag<String> = Tag::new("rejected");
///
/// #[derive(Clone)]
/// struct Parse;
///
/// impl DoFn for Parse {
///     type Input = String;
///     type Output = i64;
///
///     fn declare(&self, uses: &mut Uses) {
///         uses.output(REJECTED);
///     }
///
///     fn process(&mut self, text: String, context: &mut Context<i64>) -> Result<()> {
///         match text.parse() {
///             Ok(number) => context.emit(number),
///             Err(_) => context.emit_to(REJECTED, text),
///         }
///     }
/// }
///
/// let pipeline = Pipeline::new();
/// let parsed = pipeline.create(["1", "two", "3"].map(String::from)).par_do(Parse);
/// parsed.main.assert_unordered_eq([1, 3]);
/// parsed.get(REJECTED).assert_unordered_eq(["two".into()]);
/// pipeline.run()?;
/// # anyhow::Ok(())
/// ```
pub trait DoFn: Clone + Send + 'static {
    type Input: Data;
    type Output: Data;

    /// Lists its side inputs and additional outputs.
    fn declare(&self, _uses: &mut Uses) {}

    /// Runs once on each clone, on the worker.
    fn setup(&mut self) -> Result<()> {
        Ok(())
    }

    fn start_bundle(&mut self) -> Result<()> {
        Ok(())
    }

    /// An error or a panic fails the bundle, which the runner may retry.
    fn process(&mut self, element: Self::Input, context: &mut Context<Self::Output>) -> Result<()>;

    fn finish_bundle(&mut self, _end: &mut BundleEnd<Self::Output>) -> Result<()> {
        Ok(())
    }
}

impl<T: Data> PCollection<T> {
    pub fn par_do<D: DoFn<Input = T>>(&self, dofn: D) -> Outputs<D::Output> {
        self.par_do_labelled(None, dofn)
    }

    pub(super) fn par_do_labelled<D: DoFn<Input = T>>(
        &self,
        label: Option<&str>,
        dofn: D,
    ) -> Outputs<D::Output> {
        let uses = Uses::of(|uses| dofn.declare(uses));
        let instances = Instances::new(dofn, D::setup);
        self.add_par_do::<D, _>(label, Kind::Plain, uses, move |wiring, step, uses| {
            Ok(Node::new(ParDo { dofn: instances.lease()?, links: Links::connect(wiring, step, uses)? }))
        })
    }
}

struct ParDo<D: DoFn> {
    dofn: Lease<D>,
    links: Links<D::Output>,
}

impl<D: DoFn> Operator for ParDo<D> {
    fn start(&mut self) -> Result<()> {
        self.dofn.get().start_bundle()
    }

    fn finish(&mut self) -> Result<()> {
        self.dofn.get().finish_bundle(&mut BundleEnd(&mut self.links.main))?;
        self.dofn.give_back();
        Ok(())
    }
}

impl<D: DoFn> Consumer<D::Input> for ParDo<D> {
    fn process(&mut self, element: D::Input, metadata: &Metadata) -> Result<()> {
        self.dofn.get().process(element, &mut Context { metadata, links: &mut self.links })
    }
}
