//! Elements whose values are lists of integers, whatever coder they cross the wire in.

use gantry_core::coder::{ElementCoder, Pane, Shape, Window, wire};

use crate::pipelines::Windows;

pub const WINDOW: i64 = 100;
pub const GAP: i64 = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub timestamp: i64,
    pub windows: Vec<Window>,
    pub fields: Vec<i64>,
}

pub fn assign(windows: Windows, timestamp: i64) -> Vec<Window> {
    let start = |period: i64| timestamp - timestamp.rem_euclid(period);
    match windows {
        Windows::Global => vec![Window::global()],
        Windows::Fixed => vec![Window::interval(start(WINDOW), start(WINDOW) + WINDOW)],
        Windows::Sliding => [0, WINDOW / 2]
            .map(|back| start(WINDOW / 2) - back)
            .map(|at| Window::interval(at, at + WINDOW))
            .into(),
        Windows::Sessions => vec![Window::interval(timestamp, timestamp + GAP)],
    }
}

/// The oracle for grouping: the values of one key, by window.
pub fn group_plainly<V: Clone + Ord>(
    windows: Windows,
    mut values: Vec<(i64, V)>,
) -> Vec<(Window, Vec<(i64, V)>)> {
    values.sort();
    let mut groups = std::collections::BTreeMap::<Window, Vec<(i64, V)>>::new();
    if windows == Windows::Sessions {
        for session in values.chunk_by(|a, b| b.0 < a.0 + GAP) {
            groups
                .insert(Window::interval(session[0].0, session[session.len() - 1].0 + GAP), session.to_vec());
        }
    } else {
        for value in values {
            assign(windows, value.0)
                .into_iter()
                .for_each(|window| groups.entry(window).or_default().push(value.clone()));
        }
    }
    groups.into_iter().collect()
}

pub fn header(timestamp: i64, windows: &[Window]) -> Vec<u8> {
    let mut output = Vec::new();
    wire::put_timestamp(&mut output, timestamp);
    wire::put_count(&mut output, windows.len());
    windows.iter().for_each(|window| output.extend_from_slice(window.encoded()));
    Pane::UNFIRED.put(&mut output);
    output
}

pub fn varints(numbers: &[i64]) -> Vec<u8> {
    let mut output = Vec::new();
    numbers.iter().for_each(|number| wire::put_varint(&mut output, *number));
    output
}

pub fn read_varints(mut input: &[u8]) -> Vec<i64> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| wire::varint(&mut input).unwrap())).collect()
}

pub fn encode(item: &Item, coder: &ElementCoder) -> Vec<u8> {
    // Only a restriction's size has a fixed width, and it comes last.
    let size = if coder.value == Shape::Fixed(8) { 8 } else { 0 };
    [header(item.timestamp, &item.windows), varints(&item.fields), vec![0; size]].concat()
}

pub fn decode(block: &[u8], coder: &ElementCoder) -> Vec<Item> {
    let mut items = Vec::new();
    let visit = |element: &gantry_core::coder::Element| {
        let value = match coder.value {
            Shape::Varint => element.value,
            Shape::Iterable(_) => &element.value[4..],
            _ => &[],
        };
        let windows = element.windows.iter().map(|window| window.owned()).collect();
        items.push(Item {
            timestamp: element.timestamp,
            windows,
            fields: read_varints(&[element.key, value].concat()),
        });
        Ok(())
    };
    coder.scan(block, visit).unwrap();
    items
}
