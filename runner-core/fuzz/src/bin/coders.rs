//! The first bytes choose a coder, which reads the rest as elements and as timers.
#![no_main]

use gantry_core::coder::{ElementCoder, Shape, TimerRecord, WindowCoder};
use gantry_fuzz as _;

fn shape(input: &mut &[u8], depth: usize) -> Shape {
    let choice = input.split_off_first().map_or(0, |byte| byte % if depth < 6 { 7 } else { 3 });
    let mut inner = || Box::new(shape(input, depth + 1));
    match choice {
        0 => Shape::Fixed(0),
        1 => Shape::Varint,
        2 => Shape::Prefixed,
        3 => Shape::Pair(inner(), inner()),
        4 => Shape::Nullable(inner()),
        5 => Shape::Iterable(inner()),
        _ => Shape::Fixed(8),
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((window, mut data)) = data.split_first() else { return };
    let window = [WindowCoder::Global, WindowCoder::Interval, WindowCoder::Custom][usize::from(window % 3)];
    let coder = ElementCoder::new(window, shape(&mut data, 0));
    let mut length = 0;
    let rest = coder.scan_prefix(data, |element| {
        length += element.encoded.len();
        assert!(element.encoded.ends_with(element.payload()) && element.hold() <= element.timestamp);
        Ok(())
    });
    assert!(rest.is_err() || rest.is_ok_and(|rest| length + rest.len() == data.len()));
    if let Ok(timer) = TimerRecord::read(&coder.key, window, &mut data) {
        timer.put(&mut Vec::new());
    }
});
