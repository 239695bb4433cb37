//! A job's states and messages, replayed to each subscriber from the start.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use futures::{Stream, StreamExt, stream};
use gantry_proto::job::job_messages_response::Response;
use gantry_proto::job::{JobMessage, JobMessagesResponse, JobStateEvent};
use gantry_proto::status::{LogLine, LogQuery, Logs};
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use super::job::{Importance, State, is_final};

/// Older messages make way for new ones beyond this.
const HISTORY_BYTES: usize = 4 << 20;
/// Clients refuse messages over 4 MiB, and nobody reads that far.
const LONGEST_TEXT: usize = 128 << 10;

const MOST_MESSAGES_A_SECOND: usize = 50_000;

pub const LOG_LEVELS: [&str; 4] = ["debug", "info", "warning", "error"];

#[derive(Default)]
pub struct Feed {
    states: Vec<JobStateEvent>,
    entries: VecDeque<Response>,
    /// How many entries have been dropped from the front.
    forgotten: usize,
    bytes: usize,
    /// The present second, and how many messages came in it.
    rate: (u64, usize),
}

impl Feed {
    pub fn state(&self) -> JobStateEvent {
        self.states.last().copied().unwrap_or_default()
    }

    pub fn from_history(states: Vec<JobStateEvent>, messages: Vec<JobMessagesResponse>) -> Self {
        Self {
            states,
            entries: messages.into_iter().filter_map(|entry| entry.response).collect(),
            ..Self::default()
        }
    }

    /// The states and messages, as they will be once the job is in `state`.
    pub fn history(&self, state: State) -> (Vec<JobStateEvent>, Vec<JobMessagesResponse>) {
        let event = event(state);
        let entries = self.entries.iter().cloned().chain([Response::StateResponse(event)]);
        (
            [&self.states[..], &[event]].concat(),
            entries.map(|entry| JobMessagesResponse { response: Some(entry) }).collect(),
        )
    }

    /// Why the job failed, which is the last thing that it says.
    pub fn error(&self) -> Option<String> {
        let last = self.entries.iter().rev().find_map(as_message)?;
        (last.importance() == Importance::JobMessageError).then(|| last.message_text.clone())
    }

    pub fn search(&self, query: &LogQuery) -> Result<Logs, Status> {
        let least = LOG_LEVELS.iter().position(|level| *level == query.level || query.level.is_empty());
        let least = least
            .ok_or_else(|| Status::invalid_argument(format!("the level must be one of {LOG_LEVELS:?}")))?;
        let wanted = query.search.to_lowercase();
        let line = |message: &JobMessage| {
            let (level, text) = (level(message.importance()), &message.message_text);
            (level >= least && (wanted.is_empty() || text.to_lowercase().contains(&wanted))).then(|| {
                LogLine {
                    time: message.time.clone(),
                    level: LOG_LEVELS[level].into(),
                    text: text.trim_end().into(),
                }
            })
        };
        let unseen =
            self.entries.iter().rev().filter_map(as_message).take_while(|message| message.time > query.after);
        let most = if query.last == 0 { usize::MAX } else { query.last as usize };
        let mut lines: Vec<_> = unseen.filter_map(line).take(most).collect();
        lines.reverse();
        let next =
            self.entries.iter().rev().find_map(as_message).map_or(&query.after, |last| &last.time).clone();
        Ok(Logs { lines, next, has_ended: is_final(self.state().state()) })
    }

    pub fn push_state(&mut self, state: State) {
        let event = event(state);
        self.states.push(event);
        self.push(Response::StateResponse(event));
    }

    /// `source` starts the message's id, by which a client can tell prints from logs.
    pub fn push_message(&mut self, source: &str, importance: Importance, text: String) {
        let id = format!("{source}-{}", self.forgotten + self.entries.len());
        self.push_in_second(UNIX_EPOCH.elapsed().map_or(0, |age| age.as_secs()), id, importance, text);
    }

    fn push_in_second(&mut self, second: u64, id: String, importance: Importance, text: String) {
        self.rate = (second, if self.rate.0 == second { self.rate.1 + 1 } else { 1 });
        if self.rate.1 <= MOST_MESSAGES_A_SECOND || importance == Importance::JobMessageError {
            self.push(message(id, importance, shorten(text)));
        } else if self.rate.1 == MOST_MESSAGES_A_SECOND + 1 {
            let text = format!(
                "The job is past the limit of {MOST_MESSAGES_A_SECOND} messages a second. The rest of this second's are dropped."
            );
            self.push(message(format!("dropped-{second}"), Importance::JobMessageWarning, text));
        }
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

fn as_message(entry: &Response) -> Option<&JobMessage> {
    if let Response::MessageResponse(message) = entry { Some(message) } else { None }
}

/// An index into [`LOG_LEVELS`].
fn level(importance: Importance) -> usize {
    match importance {
        Importance::JobMessageError => 3,
        Importance::JobMessageWarning => 2,
        Importance::JobMessageBasic => 1,
        _ => 0,
    }
}

fn event(state: State) -> JobStateEvent {
    JobStateEvent { state: state.into(), timestamp: Some(SystemTime::now().into()) }
}

fn message(message_id: String, importance: Importance, message_text: String) -> Response {
    // With a fixed number of digits, times sort as text.
    let time = format!("{:.9}", jiff::Timestamp::now());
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

pub async fn ended(feed: watch::Receiver<Feed>) {
    states(feed).count().await;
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

#[test]
fn messages_past_the_rate_limit_are_dropped_with_a_warning_but_errors_are_not() {
    let mut feed = Feed { rate: (7, MOST_MESSAGES_A_SECOND - 1), ..Feed::default() };
    let (basic, error) = (Importance::JobMessageBasic, Importance::JobMessageError);
    for (second, importance, text) in
        [(7, basic, "a"), (7, basic, "b"), (7, basic, "c"), (7, error, "d"), (8, basic, "e")]
    {
        feed.push_in_second(second, String::new(), importance, text.into());
    }
    let text = |entry| {
        if let Response::MessageResponse(message) = entry { Some(message.message_text) } else { None }
    };
    let mut texts: Vec<String> = feed.entries.into_iter().filter_map(text).collect();
    assert!(texts.remove(1).contains("limit of 50000 messages a second"));
    assert_eq!(texts, ["a", "d", "e"]);
}
