//! What a DoFn needs besides its main input and output.

use std::any::Any;
use std::marker::PhantomData;

use anyhow::Result;

use super::side_input::SideSource;
use super::state::{State, StateSpec};
use crate::coder::Coder;
use crate::worker::stage::Step;
use crate::worker::wiring::Wiring;
use crate::{Data, SideInput, Timer};

/// The name and type of an additional output.
pub struct Tag<T> {
    pub(crate) name: &'static str,
    element: PhantomData<T>,
}

impl<T> Tag<T> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, element: PhantomData }
    }
}

impl<T> Clone for Tag<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Tag<T> {}

#[derive(Clone)]
pub(crate) struct TaggedOutput {
    pub name: &'static str,
    pub coder: Coder,
    pub connect: fn(&mut Wiring, &Step, &str) -> Result<Box<dyn Any>>,
}

/// The list that a DoFn fills in its `declare` method.
#[derive(Clone, Default)]
pub struct Uses {
    pub(crate) outputs: Vec<TaggedOutput>,
    pub(crate) side_inputs: Vec<SideSource>,
    pub(crate) states: Vec<StateSpec>,
    pub(crate) timers: Vec<Timer>,
}

impl Uses {
    pub(crate) fn of(declare: impl FnOnce(&mut Self)) -> Self {
        let mut uses = Self::default();
        declare(&mut uses);
        uses
    }

    pub fn output<T: Data>(&mut self, tag: Tag<T>) -> &mut Self {
        self.outputs.push(TaggedOutput {
            name: tag.name,
            coder: Coder::of::<T>(),
            connect: |wiring, step, name| Ok(Box::new(wiring.output_of::<T>(step, Some(name))?)),
        });
        self
    }

    pub fn side_input<V>(&mut self, side: &SideInput<V>) -> &mut Self {
        self.side_inputs.push(side.source.clone());
        self
    }

    /// For a [`StatefulDoFn`](crate::StatefulDoFn) only.
    pub fn state(&mut self, state: impl State) -> &mut Self {
        self.states.push(state.spec());
        self
    }

    /// For a [`StatefulDoFn`](crate::StatefulDoFn) only.
    pub fn timer(&mut self, timer: Timer) -> &mut Self {
        self.timers.push(timer);
        self
    }
}
