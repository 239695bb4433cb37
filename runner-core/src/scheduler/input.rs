//! Input that waits or runs at a node, with its watermark hold and its record of failures.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::store::Slice;
use crate::time::Millis;

pub const MOST_ATTEMPTS: u32 = 4;

/// Holds a node's input watermark for as long as it, or a clone of it, exists.
#[derive(Clone, Debug)]
pub struct Hold(Arc<Millis>);

impl Hold {
    pub fn at(&self) -> Millis {
        *self.0
    }
}

#[derive(Default)]
pub struct Holds {
    by_time: BTreeMap<Millis, Hold>,
    prune_above: usize,
}

impl Holds {
    pub fn at(&mut self, time: Millis) -> Hold {
        if self.by_time.len() > self.prune_above {
            self.by_time.retain(|_, hold| Arc::strong_count(&hold.0) > 1);
            self.prune_above = self.by_time.len() * 2 + 64;
        }
        self.by_time.entry(time).or_insert_with(|| Hold(Arc::new(time))).clone()
    }

    pub fn earliest(&mut self) -> Option<Millis> {
        while let Some(first) = self.by_time.first_entry() {
            if Arc::strong_count(&first.get().0) > 1 {
                return Some(*first.key());
            }
            first.remove();
        }
        None
    }
}

#[derive(Clone, Debug, Default)]
pub struct Failures {
    count: u32,
    first: Option<Arc<str>>,
}

impl Failures {
    /// Returns the first error if no attempt is left. A failure without an error is not counted.
    pub fn record(&mut self, error: Option<&str>) -> Option<Arc<str>> {
        let error = error?;
        self.count += 1;
        let first = self.first.get_or_insert_with(|| error.into());
        (self.count >= MOST_ATTEMPTS).then(|| first.clone())
    }
}

#[derive(Clone, Debug)]
pub struct Input {
    pub slice: Slice,
    pub hold: Hold,
    pub arrived: Millis,
    /// A drain has already cut this restriction short.
    pub truncated: bool,
    pub failures: Failures,
}

impl Input {
    pub fn new(slice: impl Into<Slice>, hold: Hold, arrived: Millis) -> Self {
        Self { slice: slice.into(), hold, arrived, truncated: false, failures: Failures::default() }
    }

    /// Keeps the first `count` elements and returns the rest.
    fn split_off(&mut self, count: usize) -> Self {
        let mut rest = self.clone();
        rest.slice.elements.start += count;
        self.slice.elements.end = rest.slice.elements.start;
        rest
    }
}

/// Inputs in order, with their total size.
#[derive(Debug, Default)]
pub struct Inputs {
    queue: VecDeque<Input>,
    count: usize,
    bytes: usize,
}

impl Inputs {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Input> {
        self.queue.iter()
    }

    pub fn front(&self) -> Option<&Input> {
        self.queue.front()
    }

    pub fn push_back(&mut self, input: Input) {
        self.count += input.slice.count();
        self.bytes += input.slice.estimated_bytes();
        self.queue.push_back(input);
    }

    fn push_front(&mut self, input: Input) {
        self.push_back(input);
        self.queue.rotate_right(1);
    }

    pub fn pop_front(&mut self) -> Option<Input> {
        let input = self.queue.pop_front()?;
        self.count -= input.slice.count();
        self.bytes -= input.slice.estimated_bytes();
        Some(input)
    }

    pub fn prepend(&mut self, earlier: Inputs) {
        earlier.queue.into_iter().rev().for_each(|input| self.push_front(input));
    }

    /// Takes up to `count` elements from the front, while `accept` agrees and `bytes` is not reached.
    pub fn take(&mut self, count: usize, bytes: usize, accept: impl Fn(&Input) -> bool) -> Inputs {
        let mut taken = Inputs::default();
        while taken.count < count && taken.bytes < bytes && self.front().is_some_and(&accept) {
            let Some(mut input) = self.pop_front() else { break };
            if input.slice.count() > count - taken.count {
                self.push_front(input.split_off(count - taken.count));
            }
            taken.push_back(input);
        }
        taken
    }

    pub fn take_count(&mut self, count: usize) -> Inputs {
        self.take(count, usize::MAX, |_| true)
    }

    /// Returns the first error of an input that has no attempt left.
    pub fn record_failure(&mut self, error: Option<&str>) -> Option<Arc<str>> {
        self.queue.iter_mut().fold(None, |fatal, input| input.failures.record(error).or(fatal))
    }
}
