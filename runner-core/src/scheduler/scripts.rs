//! Plays test streams, and keeps the processing-time clock that they control.

use std::collections::VecDeque;

use gantry_proto::stored::{self, checkpoint::SimulatedClock};

use super::node::NodeState;
use crate::plan::{Script, ScriptEvent};
use crate::time::{END, Millis};

pub struct Scripts {
    /// Streams take turns, one event each.
    playing: VecDeque<Playing>,
    clock: Clock,
}

struct Playing {
    script: Script,
    next: usize,
    elapsed: Millis,
}

#[derive(Clone, Copy)]
enum Clock {
    Wall,
    /// As far as any stream has advanced it.
    Stopped(Millis),
    /// The streams have ended, and time flows again at this distance from the wall clock.
    Offset(Millis),
}

impl Scripts {
    pub fn new(scripts: &[Script]) -> Self {
        let playing = scripts.iter().map(|script| Playing { script: script.clone(), next: 0, elapsed: 0 });
        Self {
            playing: playing.collect(),
            clock: if scripts.is_empty() { Clock::Wall } else { Clock::Stopped(0) },
        }
    }

    pub fn save(&self, manifest: &mut stored::Checkpoint) {
        let save = |stream: &Playing| {
            Some(stored::Script {
                node: stream.script.outputs.first()?.0 as u32,
                next: stream.next as u64,
                elapsed: stream.elapsed,
            })
        };
        manifest.scripts = self.playing.iter().filter_map(save).collect();
        manifest.simulated_clock = match self.clock {
            Clock::Wall => None,
            Clock::Stopped(time) => Some(SimulatedClock::StoppedAt(time)),
            Clock::Offset(offset) => Some(SimulatedClock::Offset(offset)),
        };
    }

    /// `predecessors` has the index in the manifest of each node that it knows.
    pub fn restore(&mut self, manifest: &stored::Checkpoint, predecessors: &[Option<usize>]) {
        let mut turns = Vec::new();
        for stream in std::mem::take(&mut self.playing) {
            let Some(node) = stream.script.outputs.first().and_then(|node| predecessors[node.0]) else {
                turns.push((usize::MAX, stream));
                continue;
            };
            let stored = manifest.scripts.iter().enumerate().find(|(_, stored)| stored.node as usize == node);
            turns.extend(stored.map(|(turn, stored)| {
                (turn, Playing { next: stored.next as usize, elapsed: stored.elapsed, ..stream })
            }));
        }
        turns.sort_by_key(|(turn, _)| *turn);
        self.playing = turns.into_iter().map(|(_, stream)| stream).collect();
        match manifest.simulated_clock {
            Some(SimulatedClock::StoppedAt(time)) if self.is_playing() => self.clock = Clock::Stopped(time),
            Some(SimulatedClock::Offset(offset)) if !self.is_playing() => self.clock = Clock::Offset(offset),
            _ => {}
        }
    }

    pub fn is_playing(&self) -> bool {
        !self.playing.is_empty()
    }

    pub fn is_simulated(&self) -> bool {
        !matches!(self.clock, Clock::Wall)
    }

    pub fn clock(&self, now: Millis) -> Millis {
        match self.clock {
            Clock::Wall => now,
            Clock::Stopped(time) => time,
            Clock::Offset(offset) => now.saturating_add(offset),
        }
    }

    /// When the clock will show `time`, if it runs.
    pub fn to_wall_clock(&self, time: Millis) -> Option<Millis> {
        match self.clock {
            Clock::Wall => Some(time),
            Clock::Stopped(_) => None,
            Clock::Offset(offset) => Some(time.saturating_sub(offset)),
        }
    }

    pub fn play_next(&mut self, nodes: &mut [NodeState], now: Millis) {
        let Some(mut stream) = self.playing.pop_front() else { return };
        match stream.script.events.get(stream.next) {
            Some(ScriptEvent::Elements(node, elements)) => nodes[node.0].emit(elements.clone()),
            Some(ScriptEvent::Watermark(node, time)) => {
                nodes[node.0].upstream = nodes[node.0].upstream.max(*time)
            }
            Some(ScriptEvent::AdvanceClock(duration)) => {
                stream.elapsed = stream.elapsed.saturating_add(*duration).min(Millis::MAX / 2);
                self.clock = Clock::Stopped(self.clock(now).max(stream.elapsed));
            }
            None => {
                stream.script.outputs.iter().for_each(|node| nodes[node.0].upstream = END);
                if self.playing.is_empty() {
                    self.clock = Clock::Offset(self.clock(now) - now);
                }
                return;
            }
        }
        stream.next += 1;
        self.playing.push_back(stream);
    }

    pub fn skip_to_end(&mut self, nodes: &mut [NodeState], now: Millis) {
        self.playing.iter_mut().for_each(|stream| stream.next = usize::MAX);
        while self.is_playing() {
            self.play_next(nodes, now);
        }
    }
}
