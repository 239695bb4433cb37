use smallvec::SmallVec;

use super::wire;
use crate::time::{GLOBAL_WINDOW_END, Millis};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WindowCoder {
    Global,
    Interval,
    /// The maximum timestamp, then length-prefixed bytes that only the SDK understands.
    Custom,
}

impl WindowCoder {
    #[inline(always)]
    pub fn read<'a>(self, input: &mut &'a [u8]) -> Result<WindowRef<'a>> {
        let start = *input;
        let max_timestamp = match self {
            Self::Global => GLOBAL_WINDOW_END,
            Self::Interval => {
                let end = wire::timestamp(input)?;
                wire::varint(input)?;
                end.saturating_sub(1)
            }
            Self::Custom => {
                let max_timestamp = wire::timestamp(input)?;
                wire::prefixed(input)?;
                max_timestamp
            }
        };
        Ok(WindowRef { max_timestamp, encoded: wire::consumed(start, input) })
    }

    /// Appends an iterable of windows to `windows`.
    #[inline(always)]
    pub fn read_all<'a>(self, input: &mut &'a [u8], windows: &mut Vec<WindowRef<'a>>) -> Result<()> {
        // Global windows take no bytes, so nothing else bounds what a damaged count would allocate.
        const MOST_GLOBAL_WINDOWS: usize = 1 << 16;
        wire::iterable(
            input,
            #[inline(always)]
            |input, count| {
                if self == Self::Global && count > MOST_GLOBAL_WINDOWS.saturating_sub(windows.len()) {
                    return Err(Error::Malformed(
                        "an element is in the global window more than 65,536 times",
                    ));
                }
                for _ in 0..count {
                    windows.push(self.read(input)?);
                }
                Ok(())
            },
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowRef<'a> {
    pub max_timestamp: Millis,
    pub encoded: &'a [u8],
}

impl WindowRef<'_> {
    pub fn owned(self) -> Window {
        Window { max_timestamp: self.max_timestamp, encoded: self.encoded.into() }
    }
}

/// Windows are equal when their encodings are, and sort by their ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    pub max_timestamp: Millis,
    encoded: SmallVec<u8, 16>,
}

impl Window {
    pub fn global() -> Self {
        Self::first_ending_at(GLOBAL_WINDOW_END)
    }

    /// The window `[start, end)`.
    pub fn interval(start: Millis, end: Millis) -> Self {
        let mut encoded = Vec::with_capacity(18);
        wire::put_timestamp(&mut encoded, end);
        wire::put_varint(&mut encoded, end.wrapping_sub(start));
        WindowRef { max_timestamp: end.saturating_sub(1), encoded: &encoded }.owned()
    }

    /// A bound for range queries: it sorts before every other window with this maximum timestamp.
    pub fn first_ending_at(max_timestamp: Millis) -> Self {
        Self { max_timestamp, encoded: SmallVec::new() }
    }

    /// The start and end of a window that [`WindowCoder::Interval`] read.
    pub fn bounds(&self) -> Result<(Millis, Millis)> {
        let input = &mut self.encoded();
        let end = wire::timestamp(input)?;
        Ok((end.wrapping_sub(wire::varint(input)?), end))
    }

    pub fn is_global(&self) -> bool {
        self.encoded.is_empty()
    }

    pub fn encoded(&self) -> &[u8] {
        &self.encoded
    }
}
