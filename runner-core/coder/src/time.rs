//! Event time and processing time, both in milliseconds since the Unix epoch.
//!
//! A watermark `w` promises that nothing earlier than `w` is still to come, so an instant `t` has
//! passed once `w > t`.

pub type Millis = i64;

pub const MIN_TIMESTAMP: Millis = -MAX_TIMESTAMP;
pub const MAX_TIMESTAMP: Millis = i64::MAX / 1000;
pub const GLOBAL_WINDOW_END: Millis = MAX_TIMESTAMP - 24 * 60 * 60 * 1000;

/// The watermark of a collection that is complete. No hold can reach it.
pub const END: Millis = i64::MAX;

pub fn earliest(a: Option<Millis>, b: Option<Millis>) -> Option<Millis> {
    a.into_iter().chain(b).min()
}
