//! One submitted job, and the states that it may move through.

use gantry_core::metrics::Metrics;
use gantry_proto::job::JobStateEvent;
pub use gantry_proto::job::job_message::MessageImportance as Importance;
pub use gantry_proto::job::job_state::Enum as State;
use gantry_proto::pipeline::Pipeline;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::feed::Feed;
use crate::options::Options;

pub fn is_final(state: State) -> bool {
    matches!(state, State::Done | State::Failed | State::Cancelled | State::Drained)
}

fn may_follow(from: State, to: State) -> bool {
    match to {
        State::Starting => from == State::Unspecified,
        State::Running => from == State::Starting,
        State::Draining => matches!(from, State::Starting | State::Running),
        State::Cancelling => matches!(from, State::Starting | State::Running | State::Draining),
        _ => is_final(to) && !is_final(from),
    }
}

pub struct Job {
    pub id: String,
    pub name: String,
    pub pipeline: Pipeline,
    pub options: Options,
    pub metrics: Mutex<Metrics>,
    pub cancel_requested: CancellationToken,
    pub drain_requested: CancellationToken,
    feed: watch::Sender<Feed>,
}

impl Job {
    pub fn new(id: String, name: String, pipeline: Pipeline, options: Options) -> Self {
        let (cancel_requested, drain_requested) = Default::default();
        Self {
            id,
            name,
            pipeline,
            options,
            metrics: Mutex::default(),
            cancel_requested,
            drain_requested,
            feed: watch::Sender::default(),
        }
    }

    pub fn state(&self) -> JobStateEvent {
        self.feed.borrow().state()
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Feed> {
        self.feed.subscribe()
    }

    /// Returns whether the move was allowed.
    pub fn move_to(&self, state: State) -> bool {
        self.feed.send_if_modified(|feed| {
            let allowed = may_follow(feed.state().state(), state);
            if allowed {
                tracing::info!(job = self.id, name = self.name, "{}", state.as_str_name());
                feed.push_state(state);
            }
            allowed
        })
    }

    pub fn cancel(&self) {
        if self.move_to(State::Cancelling) {
            self.cancel_requested.cancel();
        }
    }

    pub fn drain(&self) {
        if self.move_to(State::Draining) {
            self.drain_requested.cancel();
        }
    }

    /// Clients quote either the first error or the last, so this is the only message of that rank.
    pub fn fail(&self, cause: String) {
        let cause = self.options.redact(cause);
        tracing::warn!(job = self.id, "{cause}");
        self.publish("error", Importance::JobMessageError, cause);
        self.move_to(State::Failed);
    }

    pub fn log(&self, importance: Importance, text: String) {
        self.publish("log", importance.min(Importance::JobMessageWarning), self.options.redact(text));
    }

    /// Passes on what a worker wrote to `stream`, which is "stdout" or "stderr".
    pub fn print(&self, stream: &str, text: String) {
        self.publish(stream, Importance::JobMessageBasic, self.options.redact(text));
    }

    fn publish(&self, source: &str, importance: Importance, text: String) {
        self.feed.send_if_modified(|feed| {
            let is_open = !is_final(feed.state().state());
            if is_open {
                feed.push_message(source, importance, text);
            }
            is_open
        });
    }
}
