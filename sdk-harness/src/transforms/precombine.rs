//! Combines within a bundle, so that each key crosses the shuffle about once.

use std::sync::Arc;

use anyhow::Result;
use gantry_coder::{Pane, Window};
use gantry_proto::pipeline::output_time;
use hashbrown::HashMap;

use crate::worker::output::Output;
use crate::worker::stage::Step;
use crate::worker::wiring::{Consumer, Node, Operator, Wiring};
use crate::{CombineFn, Key, Metadata, Millis};

/// Beyond this the table is emitted and started again, which bounds its memory.
const MOST_ENTRIES: usize = 200_000;

type Table<K, A> = HashMap<K, (A, Millis)>;

pub struct Precombine<K, C: CombineFn> {
    function: Arc<C>,
    output: Output<(K, C::Accumulator)>,
    keeps_earliest: bool,
    /// The last element's window is kept apart, since the next is usually the same.
    window: Window,
    table: Table<K, C::Accumulator>,
    other_windows: HashMap<Window, Table<K, C::Accumulator>>,
    entries: usize,
}

impl<K: Key, C: CombineFn> Precombine<K, C> {
    pub fn node(function: Arc<C>, wiring: &mut Wiring, step: &Step) -> Result<Node> {
        let strategy = wiring.stage.strategy(step.main_input()?.1);
        Ok(Node::new(Self {
            function,
            output: wiring.output_of(step, None)?,
            keeps_earliest: strategy
                .is_some_and(|strategy| strategy.output_time() == output_time::Enum::EarliestInPane),
            window: Window::global(),
            table: Table::new(),
            other_windows: HashMap::new(),
            entries: 0,
        }))
    }

    fn switch_to(&mut self, window: &Window) {
        let table = self.other_windows.remove(window).unwrap_or_default();
        self.other_windows.insert(
            std::mem::replace(&mut self.window, window.clone()),
            std::mem::replace(&mut self.table, table),
        );
    }

    fn flush(&mut self) -> Result<()> {
        self.entries = 0;
        for (window, table) in
            self.other_windows.drain().chain([(self.window.clone(), std::mem::take(&mut self.table))])
        {
            let mut metadata = Metadata { timestamp: 0, window, pane: Pane::UNFIRED };
            for (key, (accumulator, timestamp)) in table {
                metadata.timestamp = timestamp;
                self.output.emit((key, accumulator), &metadata)?;
            }
        }
        Ok(())
    }
}

impl<K: Key, C: CombineFn> Operator for Precombine<K, C> {
    fn finish(&mut self) -> Result<()> {
        self.flush()
    }
}

impl<K: Key, C: CombineFn> Consumer<(K, C::Input)> for Precombine<K, C> {
    fn process(&mut self, (key, input): (K, C::Input), metadata: &Metadata) -> Result<()> {
        if !(metadata.window.is_global() && self.window.is_global()) && metadata.window != self.window {
            self.switch_to(&metadata.window);
        }
        let (accumulator, timestamp) = self.table.entry(key).or_insert_with(|| {
            self.entries += 1;
            (self.function.create(), metadata.timestamp)
        });
        self.function.add(accumulator, input);
        *timestamp = if self.keeps_earliest {
            metadata.timestamp.min(*timestamp)
        } else {
            metadata.timestamp.max(*timestamp)
        };
        if self.entries >= MOST_ENTRIES { self.flush() } else { Ok(()) }
    }
}
