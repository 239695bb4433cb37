//! Window functions are opaque, so the runner asks the SDK about them in small bundles. Each
//! element is a pair whose key numbers the question.

use crate::coder::{Pane, Window, WindowCoder, put_header, wire};
use crate::time::MIN_TIMESTAMP;
use crate::{Error, Result};

/// Writes the header and key of an element. Keys use the bytes coder, which every SDK accepts here.
pub fn put_numbered(output: &mut Vec<u8>, number: usize) {
    put_header(output, MIN_TIMESTAMP, &[], &Pane::UNFIRED);
    wire::put_prefixed(output, &(number as u32).to_be_bytes());
}

pub fn read_numbered(input: &mut &[u8]) -> Result<usize> {
    wire::timestamp(input)?;
    WindowCoder::Global.read_all(input, &mut Vec::new())?;
    Pane::read(input)?;
    Ok(u32::from_be_bytes(wire::array(&mut wire::prefixed(input)?)?) as usize)
}

pub fn mapping_question(windows: &[Window]) -> Vec<u8> {
    let mut question = Vec::new();
    for (number, window) in windows.iter().enumerate() {
        put_numbered(&mut question, number);
        question.extend_from_slice(window.encoded());
    }
    question
}

/// Pairs each main window with the side window that the SDK gave for it.
pub fn mapping_answer(
    windows: &[Window],
    mut answer: &[u8],
    side: WindowCoder,
) -> Result<Vec<(Window, Window)>> {
    let mut mapped = Vec::new();
    while !answer.is_empty() {
        let main = windows
            .get(read_numbered(&mut answer)?)
            .ok_or(Error::Malformed("a mapped window answers no question"))?;
        mapped.push((main.clone(), side.read(&mut answer)?.owned()));
    }
    if mapped.len() != windows.len() {
        return Err(Error::Worker("the SDK did not map every window of a side input".into()));
    }
    Ok(mapped)
}
