//! Just enough of Beam's encodings to find an element's boundaries, key, windows and time.
//!
//! Values are never decoded. The planner wraps every coder that is not described here in a length
//! prefix, so all of them can be skipped.
//!
//! Readers are always inlined: a result returned through memory stalls behind the shuffle's scattered writes.

mod element;
mod pane;
mod shape;
mod timer;
mod window;
pub mod wire;

pub use element::{Element, ElementCoder, put_header};
pub use pane::{Pane, Timing};
pub use shape::Shape;
pub use timer::{TimerRecord, TimerSetting};
pub use window::{Window, WindowCoder, WindowRef};
