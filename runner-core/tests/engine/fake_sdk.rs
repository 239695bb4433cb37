//! An SDK worker for the simulation. It follows real descriptors, and knows DoFns by their names.

use std::collections::HashMap;
use std::sync::Arc;

use gantry_core::bundle::{Bundle, Input, StateApi};
use gantry_core::coder::{Pane, TimerRecord, TimerSetting, Window, WindowRef};
use gantry_core::plan::{Node, Plan, SOURCE_PORT, sink_index};
use gantry_proto::fn_api::{self as pb, state_key, state_request, state_response};
use gantry_proto::urn::transform;

use crate::codec::{Item, assign, decode, encode, read_varints, varints};
use crate::pipelines::Windows;

pub const PARTITIONS: i64 = 3;
pub const RECORDS: i64 = 150;
const STEP: i64 = 7;

/// What a terminal DoFn saw: its name, the window and the fields.
pub type Row = (String, Window, Vec<i64>);
/// A worker's cached bags, by cache token, key and window.
pub type Cache = HashMap<(u64, i64, Window), Vec<i64>>;

/// The key, value and timestamp at an offset. Timestamps are out of order, but never late.
pub fn record(partition: i64, offset: i64) -> (i64, i64, i64) {
    let noise = (partition * 7919 + offset * offset * 31) % 101;
    (noise % 9, partition * 1000 + offset, offset * STEP + noise % 40)
}

pub fn residual(item: &Item, from: i64, node: &Node, delay_millis: i32) -> pb::DelayedBundleApplication {
    let mut rest = item.clone();
    rest.fields[2] = from;
    let watermark = prost_types::Timestamp {
        seconds: from * STEP / 1000,
        nanos: (from * STEP % 1000) as i32 * 1_000_000,
    };
    let application = pb::BundleApplication {
        element: encode(&rest, &node.input).into(),
        output_watermarks: [("out".into(), watermark)].into(),
        ..Default::default()
    };
    let delay = prost_types::Duration { seconds: 0, nanos: delay_millis * 1_000_000 };
    pb::DelayedBundleApplication { application: Some(application), requested_time_delay: Some(delay) }
}

pub fn bag_key(name: &str, key: i64, window: &Window) -> state_key::BagUserState {
    let (key, window) = (varints(&[key]).into(), window.encoded().to_vec().into());
    state_key::BagUserState { user_state_id: name.into(), key, window, transform_id: String::new() }
}

pub fn call(
    state: &StateApi,
    key: state_key::Type,
    request: state_request::Request,
) -> gantry_core::Result<state_response::Response> {
    state.serve(&pb::StateRequest {
        state_key: Some(pb::StateKey { r#type: Some(key) }),
        request: Some(request),
        ..Default::default()
    })
}

pub fn get_pages(state: &StateApi, key: &state_key::Type) -> Vec<Vec<u8>> {
    let (mut pages, mut request) = (Vec::new(), pb::StateGetRequest::default());
    loop {
        let Ok(state_response::Response::Get(page)) =
            call(state, key.clone(), state_request::Request::Get(request))
        else {
            panic!("get failed")
        };
        pages.push(page.data.to_vec());
        if page.continuation_token.is_empty() {
            return pages;
        }
        request = pb::StateGetRequest { continuation_token: page.continuation_token };
    }
}

pub fn append(state: &StateApi, key: &state_key::Type, data: Vec<u8>) {
    call(state, key.clone(), state_request::Request::Append(pb::StateAppendRequest { data: data.into() }))
        .unwrap();
}

pub struct Processor<'a> {
    node: &'a Node,
    descriptor: pb::ProcessBundleDescriptor,
    windows: Windows,
    bundle: &'a mut Bundle,
    state: Arc<StateApi>,
    token: u64,
    cache: &'a mut Cache,
    /// How many records a source reads before it checkpoints by itself.
    patience: i64,
    pub rows: Vec<Row>,
    pub residuals: Vec<pb::DelayedBundleApplication>,
}

impl<'a> Processor<'a> {
    pub fn new(
        (plan, node): (&Plan, &'a Node),
        windows: Windows,
        (bundle, input): (&'a mut Bundle, &Input),
        cache: &'a mut Cache,
        patience: i64,
    ) -> Self {
        let (descriptor, state) =
            (plan.bind_descriptor(input.descriptor, String::new(), ""), bundle.state_api());
        let token = input.user_state_token.unwrap_or(0);
        Self {
            node,
            descriptor,
            windows,
            bundle,
            state,
            token,
            cache,
            patience,
            rows: Vec::new(),
            residuals: Vec::new(),
        }
    }

    pub fn inputs(input: &Input, node: &Node) -> Vec<Item> {
        input
            .elements
            .iter()
            .flat_map(|slice| decode(&slice.load(&node.input).unwrap(), &node.input))
            .collect()
    }

    pub fn run(&mut self, items: &[Item], mut timers: &[u8]) {
        while !timers.is_empty() {
            let timer = TimerRecord::read(&self.node.input.key, self.node.input.window, &mut timers).unwrap();
            let (key, window) = (read_varints(timer.key)[0], timer.windows[0].owned());
            let total = self.bag(key, &window).iter().sum();
            self.output(
                "Stateful",
                Item {
                    timestamp: timer.setting.unwrap().hold,
                    windows: vec![window],
                    fields: vec![key, total],
                },
            );
        }
        items.iter().for_each(|item| self.output(SOURCE_PORT, item.clone()));
    }

    fn bag(&mut self, key: i64, window: &Window) -> &mut Vec<i64> {
        let read = || {
            read_varints(
                &get_pages(&self.state, &state_key::Type::BagUserState(bag_key("bag", key, window))).concat(),
            )
        };
        self.cache.entry((self.token, key, window.clone())).or_insert_with(read)
    }

    fn output(&mut self, producer: &str, item: Item) {
        let collection = self.descriptor.transforms[producer].outputs.values().next().unwrap();
        let consumers = self
            .descriptor
            .transforms
            .iter()
            .filter(|(_, consumer)| consumer.inputs.get("i0") == Some(collection));
        for (id, urn) in
            consumers.map(|(id, consumer)| (id.clone(), consumer.urn().to_owned())).collect::<Vec<_>>()
        {
            self.process(&id, &urn, item.clone());
        }
    }

    fn process(&mut self, id: &str, urn: &str, item: Item) {
        let with = |fields: Vec<i64>| Item { fields, ..item.clone() };
        if let Some(sink) = sink_index(id) {
            let is_restriction = self.node.splittable().is_some() && item.fields.len() == 4;
            let coder = if is_restriction { &self.node.input } else { &self.node.outputs[sink].coder };
            return self.bundle.write(sink, &encode(&item, coder)).unwrap();
        }
        match (id, urn) {
            (_, transform::SDF_PAIR_WITH_RESTRICTION) => {
                self.output(id, with([&item.fields[..], &[0, RECORDS]].concat()))
            }
            (_, transform::SDF_SPLIT_AND_SIZE_RESTRICTIONS) => self.output(id, item),
            // A drain keeps the next two records of each restriction.
            (_, transform::SDF_TRUNCATE_SIZED_RESTRICTIONS) => {
                self.output(id, with([&item.fields[..3], &[item.fields[3].min(item.fields[2] + 2)]].concat()))
            }
            ("Partitions", _) => {
                (0..PARTITIONS).for_each(|partition| self.output(id, with(vec![partition, 0])))
            }
            ("Read", _) => {
                let [partition, _, from, to] = item.fields[..] else { panic!("not a restriction") };
                let pause = to.min(from + self.patience);
                for (key, value, timestamp) in (from..pause).map(|offset| record(partition, offset)) {
                    self.rows.push((id.into(), Window::global(), vec![key, value, timestamp]));
                    self.output(
                        id,
                        Item {
                            timestamp,
                            windows: assign(self.windows, timestamp),
                            fields: vec![key, value],
                        },
                    );
                }
                self.residuals
                    .extend((pause < to).then(|| residual(&item, pause, self.node, (pause % 3 * 40) as i32)));
            }
            ("Sum", _) => self.output(id, with(vec![item.fields[0], item.fields[1..].iter().sum()])),
            ("Stateful", _) => {
                item.windows.iter().for_each(|window| self.remember(item.fields[0], item.fields[1], window))
            }
            ("Share", _) => {
                for window in &item.windows {
                    let side = state_key::IterableSideInput {
                        transform_id: id.into(),
                        side_input_id: "i1".into(),
                        window: window.encoded().to_vec().into(),
                    };
                    let pairs = read_varints(
                        &get_pages(&self.state, &state_key::Type::IterableSideInput(side)).concat(),
                    );
                    self.rows.push((
                        id.into(),
                        window.clone(),
                        vec![item.fields[1], pairs.iter().skip(1).step_by(2).sum()],
                    ));
                }
            }
            _ => self.rows.push((id.into(), item.windows[0].clone(), item.fields)),
        }
    }

    fn remember(&mut self, key: i64, value: i64, window: &Window) {
        self.bag(key, window).push(value);
        append(&self.state, &state_key::Type::BagUserState(bag_key("bag", key, window)), varints(&[value]));
        let end = window.max_timestamp;
        let (windows, mut encoded) =
            (vec![WindowRef { max_timestamp: end, encoded: window.encoded() }], Vec::new());
        let setting = Some(TimerSetting { fire: end, hold: end, pane: Pane::UNFIRED });
        TimerRecord { key: &varints(&[key]), tag: b"", windows, setting }.put(&mut encoded);
        self.bundle.write_timers(0, &encoded);
    }
}
