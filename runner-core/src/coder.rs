//! Finds an element's boundaries, key, windows and time.
//!
//! Values are never decoded. The planner wraps every coder that has no [`Shape`] in a length prefix,
//! so all of them can be skipped.

pub use gantry_coder::{
    Pane, Shape, TimerRecord, TimerSetting, Timing, Window, WindowCoder, WindowRef, put_header, wire,
};

use crate::time::{MAX_TIMESTAMP, Millis};
use crate::{Error, Result};

/// Reads the windowed values that cross the data plane.
#[derive(Clone, Debug, PartialEq)]
pub struct ElementCoder {
    pub window: WindowCoder,
    /// Takes no bytes unless elements are pairs.
    pub key: Shape,
    pub value: Shape,
}

/// One windowed value, borrowed from its block.
#[derive(Debug)]
pub struct Element<'data, 'scratch> {
    pub encoded: &'data [u8],
    pub timestamp: Millis,
    pub windows: &'scratch [WindowRef<'data>],
    pub pane: Pane,
    pub key: &'data [u8],
    pub value: &'data [u8],
}

impl<'data> Element<'data, '_> {
    /// The key and value, without the header.
    pub fn payload(&self) -> &'data [u8] {
        &self.encoded[self.encoded.len() - self.key.len() - self.value.len()..]
    }

    /// How far a watermark may go while this element waits. SDKs can emit an element after the end
    /// of its own window, which must stay open for it.
    #[inline]
    pub fn hold(&self) -> Millis {
        self.windows
            .iter()
            .fold(self.timestamp.min(MAX_TIMESTAMP), |hold, window| hold.min(window.max_timestamp))
    }

    /// Writes this element in just one of its windows.
    pub fn put_in(&self, window: WindowRef, output: &mut Vec<u8>) {
        put_header(output, self.timestamp, window.encoded, &self.pane);
        output.extend_from_slice(self.payload());
    }
}

impl ElementCoder {
    pub fn new(window: WindowCoder, payload: Shape) -> Self {
        match payload {
            Shape::Pair(key, value) => Self { window, key: *key, value: *value },
            value => Self { window, key: Shape::Fixed(0), value },
        }
    }

    #[inline(always)]
    pub fn read<'data, 'scratch>(
        &self,
        input: &mut &'data [u8],
        windows: &'scratch mut Vec<WindowRef<'data>>,
    ) -> Result<Element<'data, 'scratch>> {
        let start = *input;
        let timestamp = wire::timestamp(input)?;
        windows.clear();
        self.window.read_all(input, windows)?;
        let pane = Pane::read(input)?;
        let key = self.key.take(input)?;
        let value = self.value.take(input)?;
        Ok(Element { encoded: wire::consumed(start, input), timestamp, windows, pane, key, value })
    }

    /// Visits each whole element, and returns what is left: the start of an unfinished one.
    #[inline]
    pub fn scan_prefix<'data>(
        &self,
        mut input: &'data [u8],
        mut visit: impl FnMut(&Element<'data, '_>) -> Result<()>,
    ) -> Result<&'data [u8]> {
        let mut windows = Vec::new();
        while !input.is_empty() {
            let start = input;
            match self.read(&mut input, &mut windows) {
                Ok(ref element) => visit(element)?,
                Err(Error::Truncated) => return Ok(start),
                Err(error) => return Err(error),
            }
        }
        Ok(input)
    }

    /// Visits each element of a block.
    #[inline]
    pub fn scan<'data>(
        &self,
        input: &'data [u8],
        visit: impl FnMut(&Element<'data, '_>) -> Result<()>,
    ) -> Result<()> {
        if self.scan_prefix(input, visit)?.is_empty() { Ok(()) } else { Err(Error::Truncated) }
    }

    /// The length in bytes of the first `count` elements.
    pub fn length_of(&self, block: &[u8], count: usize) -> Result<usize> {
        let (mut rest, mut windows) = (block, Vec::new());
        for _ in 0..count {
            self.read(&mut rest, &mut windows)?;
        }
        Ok(block.len() - rest.len())
    }
}
