//! Beam's standard encodings, shared by the runner and the Rust SDK.
//!
//! Readers are always inlined: a result returned through memory stalls behind the shuffle's scattered writes.

mod pane;
mod shape;
pub mod time;
mod timer;
mod window;
pub mod wire;

pub use pane::{Pane, Timing};
pub use shape::Shape;
pub use timer::{TimerRecord, TimerSetting};
pub use window::{Window, WindowCoder, WindowRef};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// More bytes may complete the element.
    #[error("encoded data ends in the middle of an element")]
    Truncated,
    #[error("encoded data does not match its coder: {0}")]
    Malformed(&'static str),
}

/// Starts a windowed value that is in one window.
#[inline]
pub fn put_header(output: &mut Vec<u8>, timestamp: time::Millis, window: &[u8], pane: &Pane) {
    wire::put_timestamp(output, timestamp);
    wire::put_count(output, 1);
    output.extend_from_slice(window);
    pane.put(output);
}
