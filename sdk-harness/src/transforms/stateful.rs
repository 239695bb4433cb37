//! DoFns with state and timers for each key and window.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use gantry_coder::{Shape, TimerRecord, TimerSetting, WindowRef, wire};
use gantry_proto::pipeline::time_domain::Enum as TimeDomain;

use super::context::Links;
use super::instances::{Instances, Lease};
use super::par_do::Kind;
use super::state_cells::Cells;
use crate::coder::{Coder, Pending};
use crate::worker::output::Writer;
use crate::worker::stage::Port;
use crate::worker::wiring::{Consumer, Node, Operator};
use crate::{Context, Data, Key, Metadata, Millis, Outputs, PCollection, Uses};

/// A DoFn that sees one key's elements one at a time, and can remember things about that key.
///
/// ```
/// use gantry_sdk::{KeyedContext, Pipeline, Result, StatefulDoFn, Timer, Uses, ValueState};
///
/// const TOTAL: ValueState<i64> = ValueState::new("total");
/// const REPORT: Timer = Timer::event_time("report");
///
/// #[derive(Clone)]
/// struct Total;
///
/// impl StatefulDoFn for Total {
///     type Key = char;
///     type Value = i64;
///     type Output = (char, i64);
///
///     fn declare(&self, uses: &mut Uses) {
///         uses.state(TOTAL).timer(REPORT);
///     }
///
///     fn process(&mut self, _: &char, amount: i64, context: &mut KeyedContext<(char, i64)>) -> Result<()> {
///         let total = TOTAL.get(context)?.unwrap_or(0) + amount;
///         TOTAL.set(context, &total)?;
///         context.set_timer(REPORT, context.window().max_timestamp)
///     }
///
///     fn on_timer(&mut self, key: &char, _: Timer, context: &mut KeyedContext<(char, i64)>) -> Result<()> {
///         let total = TOTAL.get(context)?.unwrap_or(0);
///         context.emit((*key, total))
///     }
/// }
///
/// let pipeline = Pipeline::new();
/// let totals = pipeline.create([('a', 1), ('b', 2), ('a', 3)]).par_do_stateful(Total).main;
/// totals.assert_unordered_eq([('a', 4), ('b', 2)]);
/// pipeline.run()?;
/// # anyhow::Ok(())
/// ```
pub trait StatefulDoFn: Clone + Send + 'static {
    type Key: Key;
    type Value: Data;
    type Output: Data;

    /// Lists its states, timers, side inputs and additional outputs.
    fn declare(&self, uses: &mut Uses);

    /// Runs once on each clone, on the worker.
    fn setup(&mut self) -> Result<()> {
        Ok(())
    }

    fn process(
        &mut self,
        key: &Self::Key,
        value: Self::Value,
        context: &mut KeyedContext<Self::Output>,
    ) -> Result<()>;

    fn on_timer(
        &mut self,
        _key: &Self::Key,
        timer: Timer,
        _context: &mut KeyedContext<Self::Output>,
    ) -> Result<()> {
        anyhow::bail!("its timer '{}' fired, but it has no `on_timer`", timer.name)
    }
}

/// A callback of which each key and window has at most one pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub(crate) name: &'static str,
    pub(crate) domain: TimeDomain,
}

impl Timer {
    /// Fires when the watermark passes its time, which is also the timestamp of what it emits.
    pub const fn event_time(name: &'static str) -> Self {
        Self { name, domain: TimeDomain::EventTime }
    }

    /// Fires when the clock passes its time. What it emits has the timestamp of the element that set it.
    pub const fn processing_time(name: &'static str) -> Self {
        Self { name, domain: TimeDomain::ProcessingTime }
    }
}

/// A [`Context`] with the state and timers of the current key and window.
pub struct KeyedContext<'a, O> {
    context: Context<'a, O>,
    pub(super) key: Bytes,
    pub(super) cells: &'a mut Cells,
    timers: &'a [(Timer, Rc<RefCell<Writer>>)],
}

impl<'a, O> Deref for KeyedContext<'a, O> {
    type Target = Context<'a, O>;

    fn deref(&self) -> &Self::Target {
        &self.context
    }
}

impl<O> DerefMut for KeyedContext<'_, O> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.context
    }
}

impl<O: Data> KeyedContext<'_, O> {
    /// Replaces the timer's earlier setting, if it has one. `fire` is in milliseconds since 1970.
    pub fn set_timer(&self, timer: Timer, fire: Millis) -> Result<()> {
        let hold = if timer.domain == TimeDomain::EventTime { fire } else { self.timestamp() };
        self.write_timer(timer, Some(TimerSetting { fire, hold, pane: self.pane() }))
    }

    pub fn clear_timer(&self, timer: Timer) -> Result<()> {
        self.write_timer(timer, None)
    }

    fn write_timer(&self, timer: Timer, setting: Option<TimerSetting>) -> Result<()> {
        let found = self.timers.iter().find(|(declared, _)| *declared == timer);
        let (_, writer) =
            found.with_context(|| format!("the timer '{}' is not listed in `declare`", timer.name))?;
        let windows =
            vec![WindowRef { max_timestamp: self.window().max_timestamp, encoded: self.window().encoded() }];
        writer.borrow_mut().write(|output| {
            TimerRecord { key: &self.key, tag: &[], windows, setting }.put(output);
            Ok(())
        })
    }
}

impl<K: Key, V: Data> PCollection<(K, V)> {
    pub fn par_do_stateful<D: StatefulDoFn<Key = K, Value = V>>(&self, dofn: D) -> Outputs<D::Output> {
        let uses = Uses::of(|uses| dofn.declare(uses));
        let instances = Instances::new(dofn, D::setup);
        self.add_par_do::<D, _>(None, Kind::Stateful, uses, move |wiring, step, uses| {
            let ports = wiring
                .stage
                .timers
                .iter()
                .zip(&wiring.timers)
                .filter(|(port, _)| port.transform_id == step.id);
            let timers = ports.filter_map(|(port, writer)| {
                uses.timers.iter().find(|timer| timer.name == port.name).map(|timer| (*timer, writer.clone()))
            });
            Ok(Node::new(Stateful {
                timers: timers.collect(),
                dofn: instances.lease()?,
                input_coder: wiring.stage.coder(step.main_input()?.1)?.clone(),
                cells: Cells::new(wiring.bundle.clone(), step, uses.states.clone()),
                links: Links::connect(wiring, step, uses)?,
            }))
        })
    }
}

struct Stateful<D: StatefulDoFn> {
    dofn: Lease<D>,
    links: Links<D::Output>,
    input_coder: Arc<Coder>,
    cells: Cells,
    timers: Vec<(Timer, Rc<RefCell<Writer>>)>,
}

impl<D: StatefulDoFn> Stateful<D> {
    fn call(
        &mut self,
        key: Bytes,
        metadata: &Metadata,
        method: impl FnOnce(&mut D, &mut KeyedContext<D::Output>) -> Result<()>,
    ) -> Result<()> {
        let context = Context { metadata, links: &mut self.links };
        method(
            self.dofn.get(),
            &mut KeyedContext { context, key, cells: &mut self.cells, timers: &self.timers },
        )?;
        self.cells.flush_if_large()
    }
}

impl<D: StatefulDoFn> Consumer<(D::Key, D::Value)> for Stateful<D> {
    fn process(&mut self, (key, value): (D::Key, D::Value), metadata: &Metadata) -> Result<()> {
        let encoded = self.input_coder.as_pair()?.0.to_bytes(&key)?;
        self.call(encoded.into(), metadata, |dofn, context| dofn.process(&key, value, context))
    }
}

impl<D: StatefulDoFn> Operator for Stateful<D> {
    fn fire(&mut self, port: &Port, fired: &mut Pending) -> Result<()> {
        let timer = self
            .timers
            .iter()
            .find(|(timer, _)| timer.name == port.name)
            .context("an unknown timer fired")?
            .0;
        let read = |input: &mut &[u8]| {
            let start = *input;
            let key: D::Key = port.coder.decode(input)?;
            let encoded = Bytes::copy_from_slice(wire::consumed(start, input));
            let TimerRecord { windows, setting, .. } =
                TimerRecord::read(&Shape::Fixed(0), port.window, input)?;
            let in_window = |window: WindowRef| {
                setting.map(|TimerSetting { hold, pane, .. }| Metadata {
                    timestamp: hold,
                    window: window.owned(),
                    pane,
                })
            };
            Ok((key, encoded, windows.into_iter().filter_map(in_window).collect::<Vec<_>>()))
        };
        while let Some((key, encoded, firings)) = fired.next(read)? {
            for metadata in firings {
                self.call(encoded.clone(), &metadata, |dofn, context| dofn.on_timer(&key, timer, context))?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.cells.flush()?;
        self.dofn.give_back();
        Ok(())
    }
}
