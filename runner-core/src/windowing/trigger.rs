//! The trigger machine. A [`Trigger`] is a tree that all windows share; each window keeps one small
//! slot per node of it. Every composite of the model is built from a few kinds of node.

use gantry_proto::pipeline::{
    self as pb, timestamp_transform::TimestampTransform, trigger::Trigger as Proto,
};
use smallvec::SmallVec;

use crate::cold::encoding;
use crate::time::Millis;
use crate::{Error, Result};

/// What a trigger can observe.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub past_window_end: bool,
    pub now: Millis,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    EndOfWindow,
    Never,
    Count(i64),
    ProcessingTime(Vec<TimestampTransform>),
    All,
    Any,
    Each,
    Repeat,
    /// Children: the main trigger, and the one that ends it.
    OrFinally,
    /// Children: the repeated early trigger, the end of the window and, optionally, the repeated
    /// late trigger.
    Phased,
}

#[derive(Clone, Debug, PartialEq)]
struct Node {
    kind: Kind,
    children: Vec<Node>,
    /// The slots of a subtree are consecutive, and end with that of its root.
    slots: std::ops::Range<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    finished: bool,
    /// An element count or a processing-time deadline.
    value: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct TriggerState(SmallVec<Slot, 2>);

impl TriggerState {
    pub fn put(&self, output: &mut Vec<u8>) {
        for slot in &self.0 {
            output.push(slot.finished.into());
            encoding::put_time(output, slot.value);
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trigger(Node);

impl Default for Trigger {
    fn default() -> Self {
        Self::numbered(Node::repeat(Node::leaf(Kind::EndOfWindow)))
    }
}

impl Trigger {
    pub fn from_proto(trigger: Option<&pb::Trigger>) -> Result<Self> {
        trigger.map_or_else(|| Ok(Self::default()), |trigger| Node::from_proto(trigger).map(Self::numbered))
    }

    fn numbered(mut root: Node) -> Self {
        root.number(0);
        Self(root)
    }

    /// Whether firing depends on how many elements arrive, which combining them early would change.
    pub fn counts_elements(&self) -> bool {
        self.0.any(&|kind| matches!(kind, Kind::Count(count) if *count > 1))
    }

    /// Whether it passes on the firings of an earlier grouping, with no delay of its own.
    pub fn is_synchronized(&self) -> bool {
        self.0.any(&|kind| matches!(kind, Kind::ProcessingTime(steps) if steps.is_empty()))
    }

    pub fn start(&self) -> TriggerState {
        TriggerState(std::iter::repeat_n(Slot::default(), self.0.slots.end).collect())
    }

    /// Stored state fits only a trigger with as many slots.
    pub fn slots(&self) -> usize {
        self.0.slots.end
    }

    pub fn read_state(&self, input: &mut &[u8]) -> Result<TriggerState> {
        let slot = |_| Ok(Slot { finished: encoding::flag(input)?, value: encoding::time(input)? });
        (0..self.slots()).map(slot).collect::<Result<_>>().map(TriggerState)
    }

    pub fn on_elements(&self, state: &mut TriggerState, count: i64, now: Millis) {
        self.0.on_elements(&mut state.0, count, now);
    }

    pub fn should_fire(&self, state: &TriggerState, moment: Moment) -> bool {
        self.0.should_fire(&state.0, moment)
    }

    pub fn on_fire(&self, state: &mut TriggerState, moment: Moment) {
        self.0.on_fire(&mut state.0, moment);
    }

    pub fn is_finished(&self, state: &TriggerState) -> bool {
        self.0.is_finished(&state.0)
    }

    /// The next processing time at which the answer of `should_fire` may change.
    pub fn next_deadline(&self, state: &TriggerState, now: Millis) -> Option<Millis> {
        self.0.next_deadline(&state.0, now)
    }

    /// Folds the progress of another window into that of the window which it merges into.
    pub fn merge(&self, state: &mut TriggerState, other: &TriggerState, past_window_end: bool) {
        self.0.merge(&mut state.0, &other.0, past_window_end);
    }
}

impl Node {
    fn new(kind: Kind, children: Vec<Node>) -> Self {
        Self { kind, children, slots: 0..0 }
    }

    fn leaf(kind: Kind) -> Self {
        Self::new(kind, Vec::new())
    }

    fn repeat(child: Node) -> Self {
        Self::new(Kind::Repeat, vec![child])
    }

    fn from_proto(trigger: &pb::Trigger) -> Result<Self> {
        let incomplete = || Error::Refused("its trigger is incomplete, or of an unknown kind".into());
        let required =
            |child: &Option<Box<pb::Trigger>>| Self::from_proto(child.as_deref().ok_or_else(incomplete)?);
        let composite = |kind, children: &[pb::Trigger]| match children {
            [] => Err(incomplete()),
            _ => Ok(Self::new(kind, children.iter().map(Self::from_proto).collect::<Result<_>>()?)),
        };
        Ok(match trigger.trigger.as_ref().ok_or_else(incomplete)? {
            Proto::Default(_) => Self::repeat(Self::leaf(Kind::EndOfWindow)),
            Proto::Always(_) => Self::repeat(Self::leaf(Kind::Count(1))),
            Proto::Never(_) => Self::leaf(Kind::Never),
            Proto::ElementCount(count) => Self::leaf(Kind::Count(count.element_count.into())),
            Proto::AfterProcessingTime(after) => Self::leaf(Kind::ProcessingTime(
                after.timestamp_transforms.iter().filter_map(|step| step.timestamp_transform).collect(),
            )),
            // It follows a grouping that fired on the same clock, so its time has already come.
            Proto::AfterSynchronizedProcessingTime(_) => Self::leaf(Kind::ProcessingTime(Vec::new())),
            Proto::AfterAll(all) => composite(Kind::All, &all.subtriggers)?,
            Proto::AfterAny(any) => composite(Kind::Any, &any.subtriggers)?,
            Proto::AfterEach(each) => composite(Kind::Each, &each.subtriggers)?,
            Proto::Repeat(repeat) => Self::repeat(required(&repeat.subtrigger)?),
            Proto::OrFinally(pair) => {
                Self::new(Kind::OrFinally, vec![required(&pair.main)?, required(&pair.finally)?])
            }
            Proto::AfterEndOfWindow(phases) => {
                let early =
                    phases.early_firings.as_deref().map_or(Ok(Self::leaf(Kind::Never)), Self::from_proto)?;
                let late = phases.late_firings.as_deref().map(Self::from_proto).transpose()?;
                let children = [Self::repeat(early), Self::leaf(Kind::EndOfWindow)];
                Self::new(Kind::Phased, children.into_iter().chain(late.map(Self::repeat)).collect())
            }
        })
    }

    fn number(&mut self, first: usize) -> usize {
        let own = self.children.iter_mut().fold(first, |next, child| child.number(next));
        self.slots = first..own + 1;
        own + 1
    }

    fn own(&self) -> usize {
        self.slots.end - 1
    }

    fn any(&self, is_wanted: &impl Fn(&Kind) -> bool) -> bool {
        is_wanted(&self.kind) || self.children.iter().any(|child| child.any(is_wanted))
    }

    fn is_finished(&self, slots: &[Slot]) -> bool {
        let finished = |child: &Node| child.is_finished(slots);
        match self.kind {
            Kind::Each | Kind::Phased => self.children.last().is_some_and(finished),
            _ => slots[self.own()].finished,
        }
    }

    /// The children that see elements and may fire now.
    fn active(&self, slots: &[Slot]) -> &[Node] {
        let children = &self.children[..];
        match self.kind {
            Kind::Each => {
                children.iter().find(|child| !child.is_finished(slots)).map_or(&[], std::slice::from_ref)
            }
            Kind::Phased if children[1].is_finished(slots) => &children[2..],
            Kind::Phased => &children[..2],
            _ => children,
        }
    }

    fn on_elements(&self, slots: &mut [Slot], count: i64, now: Millis) {
        let value = &mut slots[self.own()].value;
        match &self.kind {
            Kind::Count(_) => *value = Some(value.unwrap_or(0).saturating_add(count)),
            Kind::ProcessingTime(steps) => *value = value.or_else(|| Some(steps.iter().fold(now, shift))),
            _ => self.active(slots).iter().for_each(|child| child.on_elements(slots, count, now)),
        }
    }

    fn should_fire(&self, slots: &[Slot], moment: Moment) -> bool {
        let value = slots[self.own()].value;
        !self.is_finished(slots)
            && match self.kind {
                Kind::EndOfWindow => moment.past_window_end,
                Kind::Count(needed) => value.is_some_and(|count| count >= needed),
                Kind::ProcessingTime(_) => value.is_some_and(|deadline| deadline <= moment.now),
                Kind::All => self.children.iter().all(|child| child.should_fire(slots, moment)),
                _ => self.active(slots).iter().any(|child| child.should_fire(slots, moment)),
            }
    }

    fn on_fire(&self, slots: &mut [Slot], moment: Moment) {
        match self.kind {
            Kind::Repeat => {
                self.children[0].on_fire(slots, moment);
                if self.children[0].is_finished(slots) {
                    slots[self.slots.clone()].fill(Slot::default());
                }
            }
            Kind::Each | Kind::Phased | Kind::OrFinally => {
                for child in self.active(slots) {
                    if child.should_fire(slots, moment) {
                        child.on_fire(slots, moment);
                    }
                }
                slots[self.own()].finished = self.children.iter().any(|child| child.is_finished(slots));
            }
            _ => slots[self.own()].finished = true,
        }
    }

    fn next_deadline(&self, slots: &[Slot], now: Millis) -> Option<Millis> {
        match self.kind {
            _ if self.is_finished(slots) => None,
            Kind::ProcessingTime(_) => slots[self.own()].value.filter(|deadline| *deadline > now),
            _ => self.active(slots).iter().filter_map(|child| child.next_deadline(slots, now)).min(),
        }
    }

    fn merge(&self, slots: &mut [Slot], other: &[Slot], past_window_end: bool) {
        for child in &self.children {
            child.merge(slots, other, past_window_end);
        }
        let (slot, other) = (&mut slots[self.own()], other[self.own()]);
        // A window that has grown past the watermark has its end ahead of it again.
        slot.finished =
            (slot.finished || other.finished) && (self.kind != Kind::EndOfWindow || past_window_end);
        let values = slot.value.into_iter().chain(other.value);
        slot.value = if matches!(self.kind, Kind::Count(_)) {
            values.reduce(i64::saturating_add)
        } else {
            values.min()
        };
    }
}

fn shift(time: Millis, step: &TimestampTransform) -> Millis {
    match step {
        TimestampTransform::Delay(delay) => time.saturating_add(delay.delay_millis),
        TimestampTransform::AlignTo(align) => {
            time.saturating_add(align.offset.saturating_sub(time).rem_euclid(align.period.max(1)))
        }
    }
}
