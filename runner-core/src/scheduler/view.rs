//! A side input: which of its windows are ready, and what they show.
//!
//! A window is published when the watermark passes it or its trigger fires. Each later publication
//! adds to an accumulating side input, and replaces a discarding one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gantry_proto::stored;

use crate::Result;
use crate::coder::{Pane, Timing, Window};
use crate::cold::encoding;
use crate::state::{ViewContents, ViewSnapshot};
use crate::store::{Block, Checkpoint};
use crate::task::Label;
use crate::time::{END, MIN_TIMESTAMP, Millis, earliest};
use crate::windowing::{Moment, Trigger, TriggerState, Windowing};

type Panes = Vec<(Option<Pane>, Block)>;

struct WindowView {
    shown: Panes,
    trigger: TriggerState,
}

pub struct View {
    windowing: Windowing,
    watermark: Millis,
    windows: BTreeMap<Window, WindowView>,
    /// What has arrived since each window was last published, and when the first of it did.
    fresh: BTreeMap<Window, (Millis, Panes)>,
    pub snapshot: Arc<ViewSnapshot>,
}

impl View {
    pub fn new(windowing: Windowing) -> Self {
        Self {
            windowing,
            watermark: MIN_TIMESTAMP,
            windows: BTreeMap::new(),
            fresh: BTreeMap::new(),
            snapshot: Arc::default(),
        }
    }

    pub fn receive(&mut self, label: Label, block: Block, clock: Millis) {
        let (window, trigger) = (label.window.unwrap_or_else(Window::global), &self.windowing.trigger);
        let state = self
            .windows
            .entry(window.clone())
            .or_insert_with(|| WindowView { shown: Vec::new(), trigger: trigger.start() });
        trigger.on_elements(&mut state.trigger, block.count() as i64, clock);
        self.fresh.entry(window).or_insert((clock, Vec::new())).1.push((label.pane, block));
    }

    pub fn advance(&mut self, watermark: Millis, clock: Millis) {
        self.watermark = watermark;
        let Windowing { trigger, accumulating, shows_all_panes_of_whole_window, .. } = &self.windowing;
        let moment = Moment { past_window_end: false, now: clock };
        self.fresh.retain(|window, (since, fresh)| {
            let Some(state) = self.windows.get_mut(window) else { return false };
            let is_complete = watermark > window.max_timestamp;
            if !is_complete {
                // A window that will be complete some day waits one tick, in case that day is now.
                if !(window.is_global() || clock > *since) || !trigger.should_fire(&state.trigger, moment) {
                    return true;
                }
                trigger.on_fire(&mut state.trigger, moment);
            }
            if !accumulating && *shows_all_panes_of_whole_window && is_complete && state.shown.is_empty() {
                fresh.iter_mut().for_each(|(pane, _)| *pane = None);
            }
            if !accumulating && *trigger != Trigger::default() {
                state.shown.clear();
            }
            state.shown.append(fresh);
            if let Some(latest) = latest_of_one_value(&state.shown) {
                // The first pane stays, unseen, so that a second key's first pane gives that key away.
                state.shown.retain(|pane| [Some(0), Some(latest)].contains(&index_if_single(pane)));
            }
            publish(&mut self.snapshot, window, &state.shown);
            false
        });
    }

    pub fn is_complete(&self) -> bool {
        self.watermark == END
    }

    pub fn is_ready(&self, window: &Window) -> bool {
        self.watermark > window.max_timestamp || self.snapshot.windows.contains_key(window)
    }

    pub fn next_timer(&self, clock: Millis) -> Option<Millis> {
        let next = |(window, (since, _)): (&Window, &(Millis, Panes))| {
            let deadline = self.windowing.trigger.next_deadline(&self.windows.get(window)?.trigger, clock);
            earliest(deadline, Some(since.saturating_add(1)).filter(|tick| *tick > clock))
        };
        self.fresh.iter().filter_map(next).min()
    }

    /// Frees the windows that end before `horizon`.
    pub fn forget_before(&mut self, horizon: Millis) {
        if self.windows.first_key_value().is_some_and(|(first, _)| first.max_timestamp < horizon) {
            let first_kept = Window::first_ending_at(horizon);
            self.windows = self.windows.split_off(&first_kept);
            let snapshot = Arc::make_mut(&mut self.snapshot);
            snapshot.windows = snapshot.windows.split_off(&first_kept);
            snapshot.horizon = snapshot.horizon.max(Some(horizon));
        }
    }

    pub fn save(&self, node: &mut stored::Node, checkpoint: &mut Checkpoint) {
        let mut save = |panes: &Panes| {
            panes
                .iter()
                .map(|(pane, block)| {
                    save_values(&Label { pane: *pane, ..Label::default() }, block, checkpoint)
                })
                .collect()
        };
        for (window, state) in &self.windows {
            let (fresh_since, fresh) =
                self.fresh.get(window).map(|(since, fresh)| (*since, save(fresh))).unwrap_or_default();
            node.windows.push(stored::ViewWindow {
                window: encoding::to_bytes(|bytes| encoding::put_window(bytes, window)).into(),
                trigger: encoding::to_bytes(|bytes| state.trigger.put(bytes)).into(),
                shown: save(&state.shown),
                fresh,
                fresh_since,
            });
        }
        node.view_horizon = self.snapshot.horizon;
    }

    pub fn restore(&mut self, node: &stored::Node, checkpoint: &Checkpoint, clock: Millis) -> Result<()> {
        let read = |values: &[stored::Values]| {
            values
                .iter()
                .map(|values| read_values(values, checkpoint).map(|(label, block)| (label.pane, block)))
                .collect::<Result<Panes>>()
        };
        for stored in &node.windows {
            let (window, shown) = (encoding::window(&stored.window)?, read(&stored.shown)?);
            if !shown.is_empty() {
                publish(&mut self.snapshot, &window, &shown);
            }
            if !stored.fresh.is_empty() {
                self.fresh.insert(window.clone(), (stored.fresh_since, read(&stored.fresh)?));
            }
            self.windows.insert(
                window,
                WindowView { shown, trigger: self.windowing.trigger.read_state(&mut &stored.trigger[..])? },
            );
        }
        Arc::make_mut(&mut self.snapshot).horizon = node.view_horizon;
        for values in &node.arrivals {
            let (label, block) = read_values(values, checkpoint)?;
            self.receive(label, block, clock);
        }
        Ok(())
    }
}

fn publish(snapshot: &mut Arc<ViewSnapshot>, window: &Window, shown: &Panes) {
    let latest = latest_of_one_value(shown);
    let visible = shown.iter().filter(|pane| latest.is_none() || index_if_single(pane) == latest);
    let (snapshot, values) = (Arc::make_mut(snapshot), visible.map(|(_, block)| block.clone()).collect());
    snapshot.version += 1;
    snapshot.windows.insert(window.clone(), Arc::new(ViewContents::new(values)));
}

pub fn save_values(label: &Label, block: &Block, checkpoint: &mut Checkpoint) -> stored::Values {
    stored::Values {
        block: checkpoint.add(block),
        pane: encoding::to_bytes(|bytes| label.pane.iter().for_each(|pane| pane.put(bytes))).into(),
        window: encoding::to_bytes(|bytes| {
            label.window.iter().for_each(|window| encoding::put_window(bytes, window))
        })
        .into(),
    }
}

fn read_values(values: &stored::Values, checkpoint: &Checkpoint) -> Result<(Label, Block)> {
    let pane = (!values.pane.is_empty()).then(|| Pane::read(&mut &values.pane[..])).transpose()?;
    let window = (!values.window.is_empty()).then(|| encoding::window(&values.window)).transpose()?;
    Ok((Label { pane, window, ..Label::default() }, checkpoint.block(values.block)?))
}

fn index_if_single((pane, block): &(Option<Pane>, Block)) -> Option<i64> {
    pane.filter(|pane| pane.timing != Timing::Unknown && block.count() == 1).map(|pane| pane.index)
}

/// The last index, if these are different panes of one value each, as a global combine emits them.
/// They may arrive in any order. Only the latest counts, and a singleton side input would reject the rest.
fn latest_of_one_value(panes: &Panes) -> Option<i64> {
    let indices: BTreeSet<i64> = panes.iter().map(index_if_single).collect::<Option<_>>()?;
    indices.last().copied().filter(|_| indices.len() == panes.len())
}

#[cfg(test)]
mod tests {
    use gantry_proto::pipeline as pb;

    use super::*;
    use crate::coder::WindowCoder;
    use crate::store::{BlockBuilder, Store};

    /// Each round's panes arrive together, and the last round's with the window's end.
    fn shown_after(accumulating: bool, rounds: &[&[i64]]) -> Vec<i64> {
        let store = Store::new(1 << 20, std::env::temp_dir());
        let always = pb::Trigger { trigger: Some(pb::trigger::Trigger::Always(Default::default())) };
        let strategy = pb::WindowingStrategy { trigger: Some(always), ..Default::default() };
        let windowing = Windowing::from_proto(&strategy, WindowCoder::Global).unwrap();
        let mut view =
            View::new(Windowing { accumulating, shows_all_panes_of_whole_window: false, ..windowing });
        for (round, indices) in rounds.iter().enumerate() {
            for &index in *indices {
                let mut block = BlockBuilder::default();
                block.add(1, 0).push(index as u8);
                let pane = Some(Pane { index, timing: Timing::Early, ..Pane::ONLY });
                view.receive(Label { pane, ..Label::default() }, block.seal(&store).unwrap(), 0);
            }
            view.advance(if round + 1 == rounds.len() { END } else { 0 }, 0);
        }
        let pages = view.snapshot.windows[&Window::global()].values.pages();
        pages.flat_map(Result::unwrap).map(i64::from).collect()
    }

    #[test]
    fn only_the_latest_pane_of_one_value_shows_however_they_arrive() {
        for accumulating in [false, true] {
            assert_eq!(shown_after(accumulating, &[&[0, 1]]), [1]);
            assert_eq!(shown_after(accumulating, &[&[1, 0]]), [1]);
            assert_eq!(shown_after(accumulating, &[&[0], &[2, 1]]), [2]);
        }
        assert_eq!(shown_after(true, &[&[0], &[2], &[1]]), [2]);
    }

    #[test]
    fn a_second_keys_panes_are_not_mistaken_for_old_ones() {
        assert_eq!(shown_after(true, &[&[0], &[1], &[2], &[0]]), [0, 2, 0]);
    }
}
