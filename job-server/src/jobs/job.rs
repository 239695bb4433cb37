//! One submitted job, and the states that it may move through.

use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;

use gantry_core::metrics::Metrics;
use gantry_core::time::Millis;
pub use gantry_proto::job::job_message::MessageImportance as Importance;
pub use gantry_proto::job::job_state::Enum as State;
use gantry_proto::job::{JobStateEvent, MetricResults};
use gantry_proto::pipeline::{MonitoringInfo, Pipeline};
use gantry_proto::status::Execution;
use gantry_proto::stored::{self, Details, Summary};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::feed::Feed;
use crate::engine::wall_clock;
use crate::environments;
use crate::options::Options;
use crate::status::Outline;

pub fn is_final(state: State) -> bool {
    matches!(state, State::Done | State::Failed | State::Cancelled | State::Drained | State::Updated)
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

/// Asks a running job for a copy of a fresh checkpoint.
pub struct CopyOrder {
    pub to: PathBuf,
    pub copied: oneshot::Sender<io::Result<()>>,
    /// For an update: the job then stands still. It ends if this is signalled, and goes on if it is dropped.
    pub is_replaced: Option<oneshot::Receiver<()>>,
}

pub struct Job {
    pub id: String,
    pub name: String,
    pub submitted: Millis,
    /// It may hold secrets. Clients get [`Job::shown_pipeline`].
    pub pipeline: Pipeline,
    pub options: Options,
    pub is_for_flink: bool,
    pub metrics: Mutex<Metrics>,
    /// Stands in for `metrics` in a job that was read from the history.
    final_metrics: Option<MetricResults>,
    /// Its stages and workers, if its engine tells of them.
    pub execution: Mutex<Option<Execution>>,
    outline: OnceLock<Outline>,
    pub cancel_requested: CancellationToken,
    pub drain_requested: CancellationToken,
    /// When a Java client that waits for the job would next ask about it.
    pub(super) next_java_poll: Mutex<Option<Instant>>,
    /// Each open state stream of the Job API holds a receiver.
    pub(super) state_streams: watch::Sender<()>,
    pub(super) orders: mpsc::UnboundedSender<CopyOrder>,
    untaken_orders: Mutex<mpsc::UnboundedReceiver<CopyOrder>>,
    feed: watch::Sender<Feed>,
}

impl Job {
    pub fn new(id: String, name: String, pipeline: Pipeline, options: Options) -> Self {
        let (metrics, final_metrics, execution, outline, cancel_requested, drain_requested, feed) =
            Default::default();
        let (orders, untaken_orders) = mpsc::unbounded_channel();
        Self {
            id,
            name,
            submitted: wall_clock(),
            pipeline,
            options,
            is_for_flink: false,
            metrics,
            final_metrics,
            execution,
            outline,
            cancel_requested,
            drain_requested,
            next_java_poll: Mutex::default(),
            state_streams: watch::Sender::default(),
            orders,
            untaken_orders: untaken_orders.into(),
            feed,
        }
    }

    pub(super) fn record(&self) -> stored::Job {
        stored::Job {
            name: self.name.clone(),
            submitted: self.submitted,
            pipeline: Some(self.pipeline.clone()),
            options: Some(self.options.all.clone()),
            is_for_flink: self.is_for_flink,
            ..Default::default()
        }
    }

    pub(super) fn from_record(id: String, record: stored::Job) -> Self {
        let (pipeline, options) =
            (record.pipeline.unwrap_or_default(), Options::new(record.options.unwrap_or_default()));
        Self {
            submitted: record.submitted,
            is_for_flink: record.is_for_flink,
            ..Self::new(id, record.name, pipeline, options)
        }
    }

    pub(super) fn from_history(id: String, summary: Summary, details: Details) -> Self {
        let Summary { name, submitted, options, states } = summary;
        let record =
            stored::Job { name, submitted, options, pipeline: details.pipeline, ..Default::default() };
        let feed = watch::Sender::new(Feed::from_history(states, details.messages));
        Self {
            final_metrics: details.metrics,
            execution: details.execution.into(),
            feed,
            ..Self::from_record(id, record)
        }
    }

    /// What the history keeps of it, if it ends in `state`.
    pub(super) fn remains(&self, state: State) -> (Summary, Details) {
        let (states, messages) = self.feed.borrow().history(state);
        (
            Summary {
                name: self.name.clone(),
                submitted: self.submitted,
                options: Some(self.options.masked()),
                states,
            },
            Details {
                pipeline: Some(self.shown_pipeline()),
                messages,
                metrics: Some(self.metric_results()),
                execution: self.execution.lock().clone(),
            },
        )
    }

    pub(super) fn shown_pipeline(&self) -> Pipeline {
        let mut pipeline = self.pipeline.clone();
        environments::hide_secrets(&mut pipeline);
        pipeline
    }

    pub fn metric_results(&self) -> MetricResults {
        self.final_metrics.clone().unwrap_or_else(|| self.metrics.lock().results())
    }

    pub(super) fn restore_metrics(&self, committed: Vec<MonitoringInfo>) {
        *self.metrics.lock() = Metrics::from_committed(committed);
    }

    /// Only the first caller gets any.
    pub fn take_orders(&self) -> mpsc::UnboundedReceiver<CopyOrder> {
        std::mem::replace(&mut self.untaken_orders.lock(), mpsc::unbounded_channel().1)
    }

    pub fn state(&self) -> JobStateEvent {
        self.feed.borrow().state()
    }

    pub fn ended(&self) -> Option<Millis> {
        let event = self.state();
        let time = event.timestamp.filter(|_| is_final(event.state()))?;
        Some(time.seconds * 1000 + Millis::from(time.nanos / 1_000_000))
    }

    pub fn error(&self) -> Option<String> {
        self.feed.borrow().error()
    }

    pub fn outline(&self) -> &Outline {
        self.outline.get_or_init(|| Outline::of(&self.pipeline))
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

    pub fn drain(&self) -> Result<(), Status> {
        if self.is_for_flink {
            return Err(Status::failed_precondition(
                "Beam's Flink runner cannot drain a job. Cancel it, and its last checkpoint is kept",
            ));
        }
        if self.move_to(State::Draining) {
            self.drain_requested.cancel();
        }
        Ok(())
    }

    /// Clients quote either the first error or the last, so this is the only message of that rank.
    pub(super) fn report_failure(&self, cause: String) {
        let cause = self.options.redact(cause);
        tracing::warn!(job = self.id, "{cause}");
        self.publish("error", Importance::JobMessageError, cause);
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
