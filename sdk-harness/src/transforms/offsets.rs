use std::ops::Range;

use anyhow::{Result, ensure};

use crate::{Progress, Tracker};

/// Tracks a range whose offsets are claimed in rising order. Offsets may be skipped.
///
/// ```
/// use gantry_sdk::{OffsetTracker, Tracker};
///
/// let mut tracker = OffsetTracker::new(0..100);
/// assert!(tracker.try_claim(19)?);
/// assert_eq!(tracker.try_split(0.5), Some(60..100));
/// assert!(!tracker.try_claim(60)?);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct OffsetTracker {
    range: Range<u64>,
    /// Everything before this has been claimed or skipped.
    next: u64,
}

impl OffsetTracker {
    fn remaining(&self) -> u64 {
        self.range.end.saturating_sub(self.next)
    }
}

impl Tracker for OffsetTracker {
    type Restriction = Range<u64>;
    type Position = u64;

    fn new(range: Range<u64>) -> Self {
        Self { next: range.start, range }
    }

    fn restriction(&self) -> Range<u64> {
        self.range.clone()
    }

    fn try_claim(&mut self, offset: u64) -> Result<bool> {
        ensure!(
            offset >= self.next,
            "offset {offset} was claimed, but the next that can be is {}",
            self.next
        );
        let is_within = offset < self.range.end;
        self.next = offset + u64::from(is_within);
        Ok(is_within)
    }

    fn try_split(&mut self, fraction: f64) -> Option<Range<u64>> {
        let kept = (self.remaining() as f64 * fraction).ceil() as u64;
        (kept < self.remaining())
            .then(|| self.next + kept..std::mem::replace(&mut self.range.end, self.next + kept))
    }

    fn progress(&self) -> Progress {
        Progress {
            done: self.next.min(self.range.end).saturating_sub(self.range.start) as f64,
            remaining: self.remaining() as f64,
        }
    }

    fn check_done(&self) -> Result<()> {
        ensure!(
            self.remaining() == 0,
            "it returned without claiming the offsets {:?}",
            self.next..self.range.end
        );
        Ok(())
    }
}
