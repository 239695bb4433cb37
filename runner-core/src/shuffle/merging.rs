//! Which windows merge: worked out here for sessions, and asked of the SDK for anything else.

use crate::coder::{Window, WindowCoder, WindowRef, wire};
use crate::{Error, Result};

/// `sources` become `target`.
#[derive(Debug)]
pub struct Merge {
    pub target: Window,
    pub sources: Vec<Window>,
}

/// Runs the SDK's `merge_windows` transform over encoded elements, and returns its output.
pub trait WindowMerger {
    fn merge(&mut self, elements: Vec<u8>) -> Result<Vec<u8>>;
}

impl<F: FnMut(Vec<u8>) -> Result<Vec<u8>>> WindowMerger for F {
    fn merge(&mut self, elements: Vec<u8>) -> Result<Vec<u8>> {
        self(elements)
    }
}

/// The merges within each set of windows.
pub fn ask_sdk(
    sets: &[Vec<Window>],
    coder: WindowCoder,
    merger: &mut dyn WindowMerger,
) -> Result<Vec<Vec<Merge>>> {
    let mut question = Vec::new();
    for (number, windows) in sets.iter().enumerate() {
        crate::bundle::put_numbered(&mut question, number);
        wire::put_count(&mut question, windows.len());
        windows.iter().for_each(|window| question.extend_from_slice(window.encoded()));
    }
    let answer = merger.merge(question)?;
    let input = &mut &answer[..];
    let mut merges: Vec<Vec<Merge>> = sets.iter().map(|_| Vec::new()).collect();
    while !input.is_empty() {
        let number = crate::bundle::read_numbered(input)?;
        let merges = merges.get_mut(number).ok_or(Error::Malformed("merged windows answer no question"))?;
        coder.read_all(input, &mut Vec::new())?;
        wire::iterable(input, |input, count| {
            for _ in 0..count {
                let (target, mut sources) = (coder.read(input)?.owned(), Vec::new());
                coder.read_all(input, &mut sources)?;
                merges.push(Merge { target, sources: sources.into_iter().map(WindowRef::owned).collect() });
            }
            Ok(())
        })?;
    }
    Ok(merges)
}

/// The session that `window` ends up in. `open` gives a key's disjoint sessions in order, from the
/// first one that ends after a given instant.
pub fn join_session<'a, I: Iterator<Item = &'a Window>>(
    window: Window,
    open: impl FnOnce(i64) -> I,
) -> Result<Merge> {
    let (start, end) = window.bounds()?;
    let (mut joined_start, mut joined_end, mut sources) = (start, end, Vec::new());
    for session in open(start) {
        let (session_start, session_end) = session.bounds()?;
        if session_start >= end {
            break;
        }
        if session_start <= start && end <= session_end {
            return Ok(Merge { target: session.clone(), sources });
        }
        (joined_start, joined_end) = (joined_start.min(session_start), joined_end.max(session_end));
        sources.push(session.clone());
    }
    Ok(Merge {
        target: if sources.is_empty() { window } else { Window::interval(joined_start, joined_end) },
        sources,
    })
}
