//! What user code sees of its element, and its ways out.

use std::any::Any;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use gantry_coder::{Pane, Window, put_header};

use super::side_input::SideReader;
use super::uses::Uses;
use crate::pipeline::graph::MAIN;
use crate::worker::output::Output;
use crate::worker::stage::Step;
use crate::worker::wiring::Wiring;
use crate::{Data, Millis, SideInput, Tag};

/// An element's place in time.
#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub timestamp: Millis,
    pub window: Window,
    pub pane: Pane,
}

impl Metadata {
    #[inline]
    pub(crate) fn put(&self, output: &mut Vec<u8>) {
        put_header(output, self.timestamp, self.window.encoded(), &self.pane);
    }
}

/// A step's outputs and side inputs, for one bundle.
pub(crate) struct Links<O> {
    pub main: Output<O>,
    tagged: Vec<(&'static str, Box<dyn Any>)>,
    sides: Vec<SideReader>,
}

impl<O: Data> Links<O> {
    pub fn connect(wiring: &mut Wiring, step: &Step, uses: &Uses) -> Result<Self> {
        let tagged =
            uses.outputs.iter().map(|output| Ok((output.name, (output.connect)(wiring, step, output.name)?)));
        Ok(Self {
            tagged: tagged.collect::<Result<_>>()?,
            sides: step
                .pardo
                .side_inputs
                .keys()
                .map(|name| SideReader::new(wiring, step, name))
                .collect::<Result<_>>()?,
            main: wiring.output_of(step, Some(MAIN))?,
        })
    }
}

/// The element that is being processed. What is emitted goes straight into the next fused transform,
/// so an error from `emit` should be passed on.
pub struct Context<'a, O> {
    pub(crate) metadata: &'a Metadata,
    pub(crate) links: &'a mut Links<O>,
}

impl<O: Data> Context<'_, O> {
    pub fn metadata(&self) -> &Metadata {
        self.metadata
    }

    pub fn timestamp(&self) -> Millis {
        self.metadata.timestamp
    }

    pub fn window(&self) -> &Window {
        &self.metadata.window
    }

    pub fn pane(&self) -> Pane {
        self.metadata.pane
    }

    #[inline]
    pub fn emit(&mut self, value: O) -> Result<()> {
        self.links.main.emit(value, self.metadata)
    }

    /// In a stream, an element whose timestamp moves backwards may arrive late.
    pub fn emit_at(&mut self, value: O, timestamp: Millis) -> Result<()> {
        let range = crate::MIN_TIMESTAMP..=crate::MAX_TIMESTAMP;
        anyhow::ensure!(
            range.contains(&timestamp),
            "{timestamp} ms is beyond the timestamps that Beam allows"
        );
        self.links.main.emit(value, &Metadata { timestamp, ..self.metadata.clone() })
    }

    pub fn emit_to<T: Data>(&mut self, tag: Tag<T>, value: T) -> Result<()> {
        let output = self.links.tagged.iter_mut().find(|(name, _)| *name == tag.name);
        let output = output.and_then(|(_, output)| output.downcast_mut::<Output<T>>());
        output
            .with_context(|| format!("the output '{}' is not listed in `declare`", tag.name))?
            .emit(value, self.metadata)
    }

    /// The side input's contents for this element's window. They are fetched once, and shared.
    pub fn side_input<V: Send + Sync + 'static>(&mut self, side: &SideInput<V>) -> Result<Arc<V>> {
        let reader = self.links.sides.iter().find(|reader| reader.is_for(side));
        reader.context("a side input is not listed in `declare`")?.read(side, &self.metadata.window)
    }
}

/// The main output at the end of a bundle, when there is no current element.
pub struct BundleEnd<'a, O>(pub(crate) &'a mut Output<O>);

impl<O: Data> BundleEnd<'_, O> {
    /// `metadata` is usually that of an element of this bundle.
    pub fn emit(&mut self, value: O, metadata: &Metadata) -> Result<()> {
        self.0.emit(value, metadata)
    }
}
