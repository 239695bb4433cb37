//! Where a step's elements go: by value to fused steps, and encoded to the runner.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use gantry_proto::fn_api::Elements;
use gantry_proto::fn_api::elements::{Data as DataChunk, Timers};
use tokio::sync::mpsc;

use super::bundle::Bundle;
use super::current;
use super::stage::Port;
use super::wiring::Consumer;
use crate::coder::Coder;
use crate::{Data, Metadata};

const CHUNK_BYTES: usize = 512 << 10;

pub enum Target<T> {
    Step(usize, Rc<RefCell<dyn Consumer<T>>>),
    Sink(Arc<Coder>, Rc<RefCell<Writer>>),
    Flattened(Box<Output<T>>),
}

pub struct Output<T> {
    pub targets: Vec<Target<T>>,
    pub count: Arc<AtomicU64>,
}

impl<T: Data> Output<T> {
    #[inline]
    pub fn emit(&mut self, value: T, metadata: &Metadata) -> Result<()> {
        // Only this thread writes the count, so it needs no locked addition.
        self.count.store(self.count.load(Relaxed) + 1, Relaxed);
        match &mut self.targets[..] {
            [Target::Step(index, step)] => {
                current::in_step(*index, || step.borrow_mut().process(value, metadata))
            }
            targets => Self::fan_out(targets, value, metadata),
        }
    }

    fn fan_out(targets: &mut [Target<T>], value: T, metadata: &Metadata) -> Result<()> {
        let mut targets = targets.iter_mut().peekable();
        // Sinks come first, since they only borrow the value.
        while let Some(Target::Sink(coder, writer)) =
            targets.next_if(|target| matches!(target, Target::Sink(..)))
        {
            writer.borrow_mut().write(|output| {
                metadata.put(output);
                coder
                    .encode(&value, output)
                    .with_context(|| format!("cannot write a {}", std::any::type_name::<T>()))
            })?;
        }
        for (value, target) in std::iter::repeat_n(value, targets.len()).zip(targets) {
            match target {
                Target::Step(index, step) => {
                    current::in_step(*index, || step.borrow_mut().process(value, metadata))?
                }
                Target::Flattened(output) => output.emit(value, metadata)?,
                Target::Sink(..) => unreachable!("sinks are listed first"),
            }
        }
        Ok(())
    }
}

/// Sends one port's elements or timers, in chunks of whole ones.
pub struct Writer {
    bundle: Arc<Bundle>,
    stream: mpsc::Sender<Elements>,
    transform_id: String,
    timer_family: Option<String>,
    buffer: Vec<u8>,
}

impl Writer {
    pub fn new(bundle: &Arc<Bundle>, port: &Port, is_for_timers: bool) -> Self {
        Self {
            bundle: bundle.clone(),
            stream: bundle.worker.data_stream(&port.address),
            transform_id: port.transform_id.clone(),
            timer_family: is_for_timers.then(|| port.name.clone()),
            buffer: Vec::new(),
        }
    }

    #[inline]
    pub fn write(&mut self, put: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        // User code may carry on after an error, and must not leave half an element behind.
        let length = self.buffer.len();
        put(&mut self.buffer).inspect_err(|_| self.buffer.truncate(length))?;
        if self.buffer.len() >= CHUNK_BYTES { self.flush(false) } else { Ok(()) }
    }

    /// A terminator is an entry of its own, because some receivers ignore its bytes.
    pub fn flush(&mut self, terminate: bool) -> Result<()> {
        let rest = Some(std::mem::take(&mut self.buffer)).filter(|rest| !rest.is_empty());
        let mut message = Elements::default();
        for bytes in rest.into_iter().chain(terminate.then(Vec::new)) {
            let (instruction_id, transform_id) = (self.bundle.id.clone(), self.transform_id.clone());
            let (is_last, bytes) = (bytes.is_empty(), bytes.into());
            match self.timer_family.clone() {
                Some(timer_family_id) => message.timers.push(Timers {
                    instruction_id,
                    transform_id,
                    timer_family_id,
                    timers: bytes,
                    is_last,
                }),
                None => message.data.push(DataChunk { instruction_id, transform_id, data: bytes, is_last }),
            }
        }
        self.bundle.worker.wait(self.stream.send(message))?.ok().context("the data stream has closed")
    }
}
