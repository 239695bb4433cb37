//! The input of a stateless stage, which any worker may take in any portion.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::input::{Holds, Input, Inputs};
use crate::task::{Residual, Split};
use crate::time::Millis;

#[derive(Default)]
pub struct PlainQueue {
    pub ready: Inputs,
    /// Residuals by the wall-clock time at which they resume.
    delayed: BTreeMap<Millis, Vec<Input>>,
    /// A drain has begun, and this stage is splittable.
    pub truncating: bool,
}

/// The input of one running bundle.
pub struct PlainClaim {
    /// The whole elements that it is still responsible for.
    whole: Inputs,
    /// After them, its part of an element that was split.
    parts: Inputs,
    /// A copy of an input, which lends its hold and its history to residuals.
    origin: Input,
    /// How many of the elements that were sent the worker will process, in whole or in part.
    pub stop: usize,
    pub is_truncation: bool,
    pub started: Millis,
    /// When to consider a split. `None` while one is under way, or if none is possible.
    pub split_due: Option<Millis>,
    pub splitting: bool,
}

impl PlainClaim {
    pub fn inputs(&self) -> &Inputs {
        &self.whole
    }

    /// All that it has not given up.
    pub fn kept(&self) -> impl Iterator<Item = &Input> {
        self.whole.iter().chain(self.parts.iter())
    }

    pub fn is_truncated(&self) -> bool {
        self.origin.truncated
    }
}

impl PlainQueue {
    pub fn resume_due(&mut self, now: Millis) {
        while let Some(entry) = self.delayed.first_entry().filter(|entry| *entry.key() <= now) {
            entry
                .remove()
                .into_iter()
                .for_each(|input| self.ready.push_back(Input { arrived: now, ..input }));
        }
    }

    pub fn delay(&mut self, input: Input, until: Millis) {
        self.delayed.entry(until).or_default().push(input);
    }

    /// With the time at which each resumes, if it is delayed.
    pub fn waiting(&self) -> impl Iterator<Item = (&Input, Option<Millis>)> {
        let delayed =
            self.delayed.iter().flat_map(|(time, inputs)| inputs.iter().map(|input| (input, Some(*time))));
        self.ready.iter().map(|input| (input, None)).chain(delayed)
    }

    pub fn next_resume(&self) -> Option<Millis> {
        self.delayed.keys().next().copied()
    }

    pub fn start_truncating(&mut self) {
        if !std::mem::replace(&mut self.truncating, true) {
            self.resume_due(Millis::MAX);
        }
    }

    /// Takes one of `ways` equal shares of the input.
    pub fn take(&mut self, ways: usize, bytes: usize, now: Millis) -> Option<PlainClaim> {
        let truncated = self.ready.front()?.truncated;
        let whole =
            self.ready.take(self.ready.count().div_ceil(ways), bytes, |input| input.truncated == truncated);
        Some(PlainClaim {
            origin: whole.iter().min_by_key(|input| input.hold.at())?.clone(),
            stop: whole.count(),
            whole,
            parts: Inputs::default(),
            is_truncation: self.truncating && !truncated,
            started: now,
            split_due: None,
            splitting: false,
        })
    }

    pub fn commit(
        &mut self,
        mut claim: PlainClaim,
        residuals: Vec<Residual>,
        holds: &mut Holds,
        now: Millis,
    ) {
        claim.origin.truncated |= claim.is_truncation;
        claim.origin.failures = Default::default();
        self.add_residuals(&claim.origin, residuals, holds, now);
    }

    fn add_residuals(&mut self, origin: &Input, residuals: Vec<Residual>, holds: &mut Holds, now: Millis) {
        for residual in residuals {
            let hold =
                residual.watermark.map_or_else(|| origin.hold.clone(), |watermark| holds.at(watermark));
            let input = Input { slice: residual.block.into(), hold, arrived: now, ..origin.clone() };
            if residual.delay <= 0 || (self.truncating && !input.truncated) {
                self.ready.push_back(input);
            } else {
                self.delay(input, now.saturating_add(residual.delay));
            }
        }
    }

    /// Takes back what a bundle gave up. From here on, a retry replays only what it kept.
    pub fn split(&mut self, claim: &mut PlainClaim, split: Split, holds: &mut Holds, now: Millis) {
        if split.residual_start <= claim.whole.count() {
            // The worker has not yet reached the element that an earlier split divided.
            self.ready.prepend(std::mem::take(&mut claim.parts));
        }
        let kept = claim.whole.take_count(split.primary_end);
        claim.whole.take_count(split.residual_start.saturating_sub(split.primary_end));
        self.ready.prepend(std::mem::replace(&mut claim.whole, kept));
        claim.stop = split.residual_start;
        if split.primary_end < split.residual_start {
            claim.parts = Inputs::default();
        }
        for block in split.primaries {
            claim.parts.push_back(Input { slice: block.into(), ..claim.origin.clone() });
        }
        self.add_residuals(&claim.origin, split.residuals, holds, now);
    }

    pub fn put_back(&mut self, claim: PlainClaim, error: Option<&str>) -> Option<Arc<str>> {
        let mut inputs = claim.parts;
        inputs.prepend(claim.whole);
        let fatal = inputs.record_failure(error);
        self.ready.prepend(inputs);
        fatal
    }
}
