//! The operator for a step that is only a function of each element.

use anyhow::Result;

use crate::worker::output::Output;
use crate::worker::stage::Step;
use crate::worker::wiring::{Consumer, Node, Operator, Wiring};
use crate::{Data, Metadata};

struct Stateless<O, F> {
    output: Output<O>,
    function: F,
}

pub fn node<I: Data, O: Data>(
    wiring: &mut Wiring,
    step: &Step,
    function: impl FnMut(I, &Metadata, &mut Output<O>) -> Result<()> + 'static,
) -> Result<Node> {
    Ok(Node::new(Stateless { output: wiring.output_of(step, None)?, function }))
}

impl<O, F> Operator for Stateless<O, F> {}

impl<I, O, F: FnMut(I, &Metadata, &mut Output<O>) -> Result<()>> Consumer<I> for Stateless<O, F> {
    fn process(&mut self, element: I, metadata: &Metadata) -> Result<()> {
        (self.function)(element, metadata, &mut self.output)
    }
}
