//! Decodes a bundle's input and feeds it to the first steps.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use gantry_coder::{Pane, Window, WindowCoder, wire};
use serde::de::IgnoredAny;

use super::bundle::Bundle;
use super::output::Output;
use super::wiring::Wiring;
use crate::coder::{Coder, CodingError, Pending};
use crate::{Data, Metadata};

pub trait Reader {
    /// Takes the elements that have arrived whole.
    fn read(&mut self, input: &mut Pending) -> Result<()>;
}

type Decode<T> = fn(&Coder, &mut &[u8]) -> Result<T, CodingError>;

struct Source<T> {
    bundle: Arc<Bundle>,
    coder: Arc<Coder>,
    window: WindowCoder,
    decode: Decode<T>,
    output: Output<T>,
    has_stopped: bool,
}

pub fn typed<T: Data>(wiring: &mut Wiring) -> Result<Box<dyn Reader>> {
    source::<T>(wiring, Coder::decode)
}

/// For a stage that runs no Rust code, and so has no type for its elements.
pub fn copying(wiring: &mut Wiring) -> Result<Box<dyn Reader>> {
    source(wiring, |coder, input| {
        let start = *input;
        coder.decode::<IgnoredAny>(input)?;
        Ok(Bytes::copy_from_slice(wire::consumed(start, input)))
    })
}

fn source<T: Data>(wiring: &mut Wiring, decode: Decode<T>) -> Result<Box<dyn Reader>> {
    let (bundle, port) = (wiring.bundle.clone(), &wiring.stage.source);
    let output = wiring.output(&port.name)?;
    Ok(Box::new(Source {
        bundle,
        coder: port.coder.clone(),
        window: port.window,
        decode,
        output,
        has_stopped: false,
    }))
}

impl<T: Data> Reader for Source<T> {
    fn read(&mut self, input: &mut Pending) -> Result<()> {
        let mut windows: Vec<Window> = Vec::new();
        while !self.has_stopped {
            let element = input.next(|input| {
                let timestamp = wire::timestamp(input)?;
                windows.clear();
                wire::iterable(input, |input, count| {
                    (0..count)
                        .try_for_each(|_| self.window.read(input).map(|window| windows.push(window.owned())))
                })?;
                Ok((timestamp, Pane::read(input)?, (self.decode)(&self.coder, input)?))
            });
            let element = element.with_context(|| format!("cannot read a {}", std::any::type_name::<T>()))?;
            let Some((timestamp, pane, value)) = element else { return Ok(()) };
            self.has_stopped = !self.bundle.cursor.lock().start_element();
            if !self.has_stopped {
                for (value, window) in std::iter::repeat_n(value, windows.len()).zip(windows.drain(..)) {
                    self.output.emit(value, &Metadata { timestamp, window, pane })?;
                }
            }
        }
        *input = Pending::default();
        Ok(())
    }
}
