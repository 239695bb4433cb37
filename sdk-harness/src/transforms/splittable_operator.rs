//! The steps into which a runner divides a splittable DoFn.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Result, bail};
use gantry_proto::fn_api::{BundleApplication, DelayedBundleApplication};
use gantry_proto::pipeline::is_bounded;
use gantry_proto::urn::transform as urn;
use parking_lot::Mutex;

use super::context::Links;
use super::instances::Lease;
use super::window::instant;
use crate::coder::Coder;
use crate::worker::bundle::Bundle;
use crate::worker::output::Output;
use crate::worker::split::SplittableElement;
use crate::worker::stage::Step;
use crate::worker::wiring::{Consumer, Node, Operator, Wiring};
use crate::{
    Claims, Context, Data, Metadata, Millis, Progress, Restriction, Resume, SplittableDoFn, Tracker, Uses,
};

/// A restriction and its watermark.
pub type Work<D> = (Restriction<D>, Millis);
type Paired<D> = (<D as SplittableDoFn>::Input, Work<D>);
type WithSize<D> = (Paired<D>, f64);

fn sized<D: SplittableDoFn>(
    element: &D::Input,
    restriction: Restriction<D>,
    watermark: Millis,
) -> WithSize<D> {
    let size = D::Tracker::new(restriction.clone()).progress().remaining;
    ((element.clone(), (restriction, watermark)), size)
}

pub fn node<D: SplittableDoFn>(
    dofn: Lease<D>,
    wiring: &mut Wiring,
    step: &Step,
    uses: &Uses,
) -> Result<Node> {
    match step.transform.urn() {
        urn::SDF_PAIR_WITH_RESTRICTION => {
            Prepare::node(dofn, wiring, step, |dofn, element: D::Input, timestamp| {
                let restriction = dofn.restriction(&element)?;
                Ok(vec![(element, (restriction, timestamp))])
            })
        }
        urn::SDF_SPLIT_AND_SIZE_RESTRICTIONS => {
            Prepare::node(dofn, wiring, step, |dofn, (element, (whole, watermark)): Paired<D>, _| {
                Ok(dofn
                    .split(&element, whole)
                    .into_iter()
                    .map(|part| sized::<D>(&element, part, watermark))
                    .collect())
            })
        }
        urn::SDF_TRUNCATE_SIZED_RESTRICTIONS => {
            Prepare::node(dofn, wiring, step, |dofn, ((element, (whole, watermark)), _): WithSize<D>, _| {
                Ok(dofn
                    .truncate(&element, whole)
                    .into_iter()
                    .map(|part| sized::<D>(&element, part, watermark))
                    .collect())
            })
        }
        urn::SDF_PROCESS_SIZED_ELEMENT_AND_RESTRICTIONS => {
            let (input_id, input) = step.main_input()?;
            let root = Root {
                transform_id: step.id.clone(),
                input_id: input_id.clone(),
                output_ids: step.transform.outputs.keys().cloned().collect(),
                coder: wiring.stage.coder(input)?.clone(),
            };
            wiring.bundle.cursor.lock().has_splittable_elements = true;
            let links = Links::connect(wiring, step, uses)?;
            Ok(Node::new(Process { dofn, links, bundle: wiring.bundle.clone(), root: Arc::new(root) }))
        }
        _ => bail!("the runner did not expand this splittable DoFn"),
    }
}

type Method<D, I, O> = fn(&D, I, Millis) -> Result<Vec<O>>;

struct Prepare<D, I, O> {
    dofn: Lease<D>,
    output: Output<O>,
    method: Method<D, I, O>,
}

impl<D: 'static, I: Data, O: Data> Prepare<D, I, O> {
    fn node(dofn: Lease<D>, wiring: &mut Wiring, step: &Step, method: Method<D, I, O>) -> Result<Node> {
        Ok(Node::new(Self { dofn, output: wiring.output_of(step, None)?, method }))
    }
}

impl<D, I, O> Operator for Prepare<D, I, O> {
    fn finish(&mut self) -> Result<()> {
        self.dofn.give_back();
        Ok(())
    }
}

impl<D, I, O: Data> Consumer<I> for Prepare<D, I, O> {
    fn process(&mut self, element: I, metadata: &Metadata) -> Result<()> {
        let outputs = (self.method)(self.dofn.get(), element, metadata.timestamp)?;
        outputs.into_iter().try_for_each(|output| self.output.emit(output, metadata))
    }
}

/// Where the parts of a split element go back in.
struct Root {
    transform_id: String,
    input_id: String,
    output_ids: Vec<String>,
    coder: Arc<Coder>,
}

struct Running<D: SplittableDoFn> {
    root: Arc<Root>,
    element: D::Input,
    metadata: Metadata,
    first_watermark: Millis,
    claims: Claims<D::Tracker>,
}

impl<D: SplittableDoFn> Running<D> {
    fn application(&self, restriction: Restriction<D>, watermark: Millis) -> Result<BundleApplication> {
        let mut element = Vec::new();
        self.metadata.put(&mut element);
        self.root.coder.encode(&sized::<D>(&self.element, restriction, watermark), &mut element)?;
        // No watermark means the earliest, which a protobuf timestamp cannot hold.
        let held = self.root.output_ids.iter().filter(|_| watermark > crate::MIN_TIMESTAMP);
        Ok(BundleApplication {
            transform_id: self.root.transform_id.clone(),
            input_id: self.root.input_id.clone(),
            element: element.into(),
            output_watermarks: held.map(|output| (output.clone(), instant(watermark))).collect(),
            is_bounded: if D::IS_UNBOUNDED { is_bounded::Enum::Unbounded } else { is_bounded::Enum::Bounded }
                .into(),
        })
    }
}

impl<D: SplittableDoFn> SplittableElement for Running<D> {
    fn transform_id(&self) -> &str {
        &self.root.transform_id
    }

    fn progress(&self) -> Progress {
        self.claims.tracker.lock().progress()
    }

    fn split(&self, fraction: f64) -> Result<Option<(BundleApplication, DelayedBundleApplication)>> {
        // Read first, because a watermark that is set after the split says nothing about the residual.
        let watermark = self.claims.watermark.load(SeqCst);
        let mut tracker = self.claims.tracker.lock();
        let Some(residual) = tracker.try_split(fraction) else { return Ok(None) };
        let residual = DelayedBundleApplication {
            application: Some(self.application(residual, watermark)?),
            requested_time_delay: None,
        };
        Ok(Some((self.application(tracker.restriction(), self.first_watermark)?, residual)))
    }
}

struct Process<D: SplittableDoFn> {
    dofn: Lease<D>,
    links: Links<D::Output>,
    bundle: Arc<Bundle>,
    root: Arc<Root>,
}

impl<D: SplittableDoFn> Operator for Process<D> {
    fn finish(&mut self) -> Result<()> {
        self.dofn.give_back();
        Ok(())
    }
}

impl<D: SplittableDoFn> Consumer<WithSize<D>> for Process<D> {
    fn process(
        &mut self,
        ((element, (restriction, watermark)), _): WithSize<D>,
        metadata: &Metadata,
    ) -> Result<()> {
        let running = Arc::new(Running::<D> {
            root: self.root.clone(),
            element,
            metadata: metadata.clone(),
            first_watermark: watermark,
            claims: Claims { tracker: Mutex::new(D::Tracker::new(restriction)), watermark: watermark.into() },
        });
        self.bundle.cursor.lock().element = Some(running.clone());
        let resume = self.dofn.get().process(
            &running.element,
            &running.claims,
            &mut Context { metadata, links: &mut self.links },
        );
        self.bundle.cursor.lock().element = None;

        if let Resume::After(delay) = resume?
            && let Some((_, residual)) = running.split(0.0)?
        {
            let requested_time_delay = Some(delay.try_into()?);
            self.bundle.residuals.lock().push(DelayedBundleApplication { requested_time_delay, ..residual });
        }
        running.claims.tracker.lock().check_done()
    }
}
