//! Input that must be durable before its node may see it.
//!
//! Beam's sinks rely on it: what comes out of a reshuffle or a grouping, and what a side input
//! shows, is never computed again in another way, even after a restart.

use std::collections::VecDeque;

use crate::store::Block;
use crate::task::Label;
use crate::time::{MIN_TIMESTAMP, Millis};

pub struct Unsaved {
    pub arrivals: VecDeque<(Label, Block)>,
    pub bytes: usize,
    /// The producers' watermark, and how much of it the node may see.
    latest: Millis,
    visible: Millis,
    /// For a side input, where having no more values is content too.
    holds_back_watermark: bool,
    /// How many arrivals the checkpoint under way has, and its watermark.
    saving: Option<(usize, Millis)>,
}

impl Unsaved {
    pub fn new(holds_back_watermark: bool) -> Self {
        let (latest, visible) = (MIN_TIMESTAMP, MIN_TIMESTAMP);
        Self { arrivals: VecDeque::new(), bytes: 0, latest, visible, holds_back_watermark, saving: None }
    }

    pub fn push(&mut self, label: Label, block: Block) {
        self.bytes += block.bytes();
        self.arrivals.push_back((label, block));
    }

    /// Takes the producers' watermark, and returns the one that the node sees.
    pub fn watermark(&mut self, latest: Millis) -> Millis {
        self.latest = latest;
        if self.arrivals.is_empty() && !self.holds_back_watermark {
            self.visible = latest;
        }
        self.visible
    }

    pub fn is_waiting(&self) -> bool {
        !self.arrivals.is_empty() || self.visible < self.latest
    }

    pub fn start_saving(&mut self) {
        self.saving = Some((self.arrivals.len(), self.latest));
    }

    pub fn saved(&mut self) -> Vec<(Label, Block)> {
        let (count, watermark) = self.saving.take().unwrap_or((0, self.visible));
        self.visible = self.visible.max(watermark);
        self.arrivals.drain(..count).inspect(|(_, block)| self.bytes -= block.bytes()).collect()
    }
}
