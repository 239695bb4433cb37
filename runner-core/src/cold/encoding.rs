//! The parts of stored rows and checkpoints that Beam has no encoding for.

use crate::Result;
use crate::agenda::Wake;
use crate::coder::{Window, WindowRef, wire};
use crate::time::Millis;

pub fn put_time(output: &mut Vec<u8>, time: Option<Millis>) {
    output.push(time.is_some().into());
    time.into_iter().for_each(|time| wire::put_timestamp(output, time));
}

pub fn time(input: &mut &[u8]) -> Result<Option<Millis>> {
    Ok(flag(input)?.then(|| wire::timestamp(input)).transpose()?)
}

pub fn flag(input: &mut &[u8]) -> Result<bool> {
    Ok(wire::array(input)? != [0])
}

pub fn put_wake(output: &mut Vec<u8>, wake: Wake) {
    [wake.event, wake.processing, wake.hold].into_iter().for_each(|time| put_time(output, time));
}

pub fn wake(input: &mut &[u8]) -> Result<Wake> {
    Ok(Wake { event: time(input)?, processing: time(input)?, hold: time(input)? })
}

/// It does not show its own end, so nothing may follow it.
pub fn put_window(output: &mut Vec<u8>, window: &Window) {
    wire::put_timestamp(output, window.max_timestamp);
    output.extend_from_slice(window.encoded());
}

pub fn window(mut input: &[u8]) -> Result<Window> {
    Ok(WindowRef { max_timestamp: wire::timestamp(&mut input)?, encoded: input }.owned())
}

pub fn to_bytes(put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    put(&mut bytes);
    bytes
}
