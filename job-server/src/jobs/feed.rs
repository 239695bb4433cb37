//! A job's states and messages, replayed to each subscriber from the start.

use std::collections::VecDeque;
use std::time::SystemTime;

use futures::{Stream, StreamExt, stream};
use gantry_proto::job::job_messages_response::Response;
use gantry_proto::job::{JobMessage, JobStateEvent};
use prost::Message;
use tokio::sync::watch;

use super::job::{Importance, State, is_final};

/// Older messages make way for new ones beyond this.
const HISTORY_BYTES: usize = 4 << 20;
/// Clients refuse messages over 4 MiB, and nobody reads that far.
const LONGEST_TEXT: usize = 128 << 10;

#[derive(Default)]
pub struct Feed {
    states: Vec<JobStateEvent>,
    entries: VecDeque<Response>,
    /// How many entries have been dropped from the front.
    forgotten: usize,
    bytes: usize,
}

impl Feed {
    pub fn state(&self) -> JobStateEvent {
        self.states.last().copied().unwrap_or_default()
    }

    pub fn push_state(&mut self, state: State) {
        let event = JobStateEvent { state: state.into(), timestamp: Some(SystemTime::now().into()) };
        self.states.push(event);
        self.push(Response::StateResponse(event));
    }

    /// `source` starts the message's id, by which a client can tell prints from logs.
    pub fn push_message(&mut self, source: &str, importance: Importance, text: String) {
        let id = format!("{source}-{}", self.forgotten + self.entries.len());
        self.push(message(id, importance, shorten(text)));
    }

    fn push(&mut self, entry: Response) {
        let size = |entry: &Response| match entry {
            Response::MessageResponse(message) => message.encoded_len() + size_of::<Response>(),
            Response::StateResponse(_) => 0,
        };
        self.bytes += size(&entry);
        self.entries.push_back(entry);
        while self.bytes > HISTORY_BYTES {
            self.bytes -= self.entries.pop_front().as_ref().map_or(0, size);
            self.forgotten += 1;
        }
    }
}

fn message(message_id: String, importance: Importance, message_text: String) -> Response {
    let time = jiff::Timestamp::now().to_string();
    Response::MessageResponse(JobMessage { message_id, time, importance: importance.into(), message_text })
}

/// Cuts out the middle: a traceback has its cause at one end or the other.
fn shorten(text: String) -> String {
    if text.len() <= LONGEST_TEXT {
        return text;
    }
    let boundary = |from: usize| (from..).find(|at| text.is_char_boundary(*at)).unwrap_or(from);
    format!(
        "{}\n[…]\n{}",
        &text[..boundary(LONGEST_TEXT / 2)],
        &text[boundary(text.len() - LONGEST_TEXT / 2)..]
    )
}

pub fn states(feed: watch::Receiver<Feed>) -> impl Stream<Item = JobStateEvent> {
    follow(feed, |feed, seen| (feed.states[seen..].to_vec(), feed.states.len()))
}

pub fn messages(feed: watch::Receiver<Feed>) -> impl Stream<Item = Response> {
    follow(feed, |feed, seen| {
        let missed = feed.forgotten.saturating_sub(seen);
        let notice = (missed > 0).then(|| {
            message(
                format!("skipped-{seen}"),
                Importance::JobMessageWarning,
                format!("{missed} messages were skipped."),
            )
        });
        let unseen = feed.entries.iter().skip(seen.saturating_sub(feed.forgotten)).cloned();
        (notice.into_iter().chain(unseen).collect(), feed.forgotten + feed.entries.len())
    })
}

/// Ends after the final state. `read` gives what follows a position, and the new position.
fn follow<T>(
    mut feed: watch::Receiver<Feed>,
    read: fn(&Feed, usize) -> (Vec<T>, usize),
) -> impl Stream<Item = T> {
    feed.mark_changed();
    let batches = stream::unfold(Some((feed, 0)), move |cursor| async move {
        let (mut feed, seen) = cursor?;
        feed.changed().await.ok()?;
        let ((items, seen), has_ended) = {
            let current = feed.borrow_and_update();
            (read(&current, seen), is_final(current.state().state()))
        };
        Some((stream::iter(items), (!has_ended).then_some((feed, seen))))
    });
    batches.flatten()
}
