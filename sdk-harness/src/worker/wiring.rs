//! Turns a stage into one bundle's operators, each holding the next by its element type.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::bundle::Bundle;
use super::current;
use super::input::{self, Reader};
use super::output::{Output, Target, Writer};
use super::stage::{Port, Stage, Step};
use crate::coder::{Coder, Pending};
use crate::{Data, Metadata};

/// A step, for the length of one bundle.
pub trait Operator {
    fn start(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes the timers that have arrived whole.
    fn fire(&mut self, port: &Port, _timers: &mut Pending) -> Result<()> {
        bail!("it has no timer '{}'", port.name)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

pub trait Consumer<T>: Operator {
    fn process(&mut self, element: T, metadata: &Metadata) -> Result<()>;
}

/// An operator whose input type is hidden.
pub struct Node {
    operator: Rc<RefCell<dyn Operator>>,
    consumer: Box<dyn Any>,
    reader: fn(&mut Wiring) -> Result<Box<dyn Reader>>,
}

impl Node {
    pub fn new<T: Data>(operator: impl Consumer<T> + 'static) -> Self {
        let operator = Rc::new(RefCell::new(operator));
        let consumer: Rc<RefCell<dyn Consumer<T>>> = operator.clone();
        Self { operator, consumer: Box::new(consumer), reader: input::typed::<T> }
    }
}

/// Holds a transform's Rust code, and makes its operator for each bundle.
pub type Factory = Arc<dyn Fn(&mut Wiring, &Step) -> Result<Node> + Send + Sync>;

pub struct Wiring<'a> {
    pub bundle: &'a Arc<Bundle>,
    pub stage: &'a Stage,
    /// With the index of each one's step. Consumers come before their producers.
    nodes: Vec<(usize, Node)>,
    sinks: Vec<Rc<RefCell<Writer>>>,
    pub timers: Vec<Rc<RefCell<Writer>>>,
    is_copying: bool,
}

impl<'a> Wiring<'a> {
    pub fn new(bundle: &'a Arc<Bundle>, stage: &'a Stage) -> Self {
        let writers = |ports: &[Port], is_for_timers| {
            ports.iter().map(|port| Rc::new(RefCell::new(Writer::new(bundle, port, is_for_timers)))).collect()
        };
        let (sinks, timers) = (writers(&stage.sinks, false), writers(&stage.timers, true));
        Self { bundle, stage, nodes: Vec::new(), sinks, timers, is_copying: false }
    }

    /// Builds everything. The source's elements get the type of the first step that takes them.
    pub fn reader(&mut self) -> Result<Box<dyn Reader>> {
        let mut unvisited = self.stage.readers(&self.stage.source.name);
        while let Some(index) = unvisited.pop() {
            let step = &self.stage.steps[index];
            match &step.factory {
                Some(factory) => return (self.node(index, factory)?.reader)(self),
                None => unvisited
                    .extend(step.transform.outputs.values().flat_map(|output| self.stage.readers(output))),
            }
        }
        self.is_copying = true;
        input::copying(self)
    }

    fn node(&mut self, index: usize, factory: &Factory) -> Result<&Node> {
        if !self.nodes.iter().any(|(built, _)| *built == index) {
            current::in_step(index, || {
                factory(self, &self.stage.steps[index]).map(|node| self.nodes.push((index, node)))
            })?;
        }
        self.nodes
            .iter()
            .find(|(built, _)| *built == index)
            .map(|(_, node)| node)
            .context("a step was not built")
    }

    /// A step's output by its local name. Runners rename the only output of a part of a transform.
    pub fn output_of<T: Data>(&mut self, step: &Step, name: Option<&str>) -> Result<Output<T>> {
        let outputs = &step.transform.outputs;
        match name.map_or(outputs.values().next(), |name| outputs.get(name)) {
            Some(collection) => self.output(collection),
            None => Ok(Output { targets: Vec::new(), count: Default::default() }),
        }
    }

    pub fn output<T: Data>(&mut self, collection: &str) -> Result<Output<T>> {
        let (stage, mut targets) = (self.stage, Vec::new());
        for (port, writer) in stage.sinks.iter().zip(&self.sinks).filter(|(port, _)| port.name == collection)
        {
            ensure!(
                !self.is_copying || port.coder == stage.source.coder,
                "cannot flatten elements that are encoded as {:?} into {:?}",
                stage.source.coder,
                port.coder
            );
            let coder = if self.is_copying { Arc::new(Coder::BareBytes) } else { port.coder.clone() };
            targets.push(Target::Sink(coder, writer.clone()));
        }
        for index in stage.readers(collection) {
            let step = &stage.steps[index];
            targets.push(match &step.factory {
                None => Target::Flattened(Box::new(self.output_of(step, None)?)),
                Some(factory) => {
                    let consumer =
                        self.node(index, factory)?.consumer.downcast_ref::<Rc<RefCell<dyn Consumer<T>>>>();
                    let mismatch =
                        || format!("'{}' does not take a {}", step.name(), std::any::type_name::<T>());
                    Target::Step(index, consumer.with_context(mismatch)?.clone())
                }
            });
        }
        let count = self.bundle.element_counts.lock().entry(collection.into()).or_default().clone();
        Ok(Output { targets, count })
    }

    pub fn start(&self) -> Result<()> {
        self.nodes
            .iter()
            .try_for_each(|(index, node)| current::in_step(*index, || node.operator.borrow_mut().start()))
    }

    pub fn fire(&self, port: &Port, timers: &mut Pending) -> Result<()> {
        let owner = self.nodes.iter().find(|(index, _)| self.stage.steps[*index].id == port.transform_id);
        let (index, node) = owner.context("a timer's transform has no input")?;
        current::in_step(*index, || node.operator.borrow_mut().fire(port, timers))
    }

    pub fn finish(self) -> Result<()> {
        for (index, node) in self.nodes.iter().rev() {
            current::in_step(*index, || node.operator.borrow_mut().finish())?;
        }
        self.sinks.iter().chain(&self.timers).try_for_each(|writer| writer.borrow_mut().flush(true))
    }
}
