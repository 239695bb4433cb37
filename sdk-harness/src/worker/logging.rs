//! Sends what the `log` crate records within a bundle to the runner, and the rest to standard error.

use std::time::SystemTime;

use futures::StreamExt;
use gantry_proto::fn_api::LogEntry;
use gantry_proto::fn_api::beam_fn_logging_client::BeamFnLoggingClient;
use gantry_proto::fn_api::log_entry::{List, severity::Enum as Severity};
use log::{Level, LevelFilter, Metadata, Record};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Assignment, connect_as, current};

const QUEUED_ENTRIES: usize = 10_000;
const ENTRIES_PER_MESSAGE: usize = 100;

struct Logger;

/// Does nothing if the program has a logger of its own.
pub fn install() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

impl log::Log for Logger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        if send(record).is_none() {
            eprintln!("{}: {}", record.level(), record.args());
        }
    }

    fn flush(&self) {}
}

fn send(record: &Record) -> Option<()> {
    let bundle = current::bundle().ok()?;
    let step = current::step().zip(bundle.stage.get()).map(|(step, stage)| stage.steps[step].id.clone());
    let severity = match record.level() {
        Level::Error => Severity::Error,
        Level::Warn => Severity::Warn,
        Level::Info => Severity::Info,
        Level::Debug => Severity::Debug,
        Level::Trace => Severity::Trace,
    };
    let entry = LogEntry {
        severity: severity.into(),
        timestamp: Some(SystemTime::now().into()),
        message: record.args().to_string(),
        instruction_id: bundle.id.clone(),
        transform_id: step.unwrap_or_default(),
        log_location: format!("{}:{}", record.file().unwrap_or(record.target()), record.line().unwrap_or(0)),
        ..Default::default()
    };
    bundle.worker.logs.as_ref()?.try_send(entry).ok()
}

/// The task ends once the worker has stopped and the runner has taken what was queued.
pub fn open(
    assignment: &Assignment,
    stopped: &CancellationToken,
) -> Option<(mpsc::Sender<LogEntry>, JoinHandle<()>)> {
    let (id, address) = (assignment.id.clone(), assignment.logging.clone()?);
    let (sender, entries) = mpsc::channel(QUEUED_ENTRIES);
    let lists = futures::stream::unfold((entries, stopped.clone()), |(mut entries, stopped)| async {
        let mut log_entries = Vec::new();
        tokio::select! {
            biased;
            _ = entries.recv_many(&mut log_entries, ENTRIES_PER_MESSAGE) => {}
            () = stopped.cancelled() => {}
        }
        (!log_entries.is_empty()).then_some((List { log_entries }, (entries, stopped)))
    });
    // If the stream fails, the queue closes, and entries go to standard error.
    let task = tokio::spawn(async move {
        if let Ok(connection) = connect_as(&id, &address).await
            && let Ok(replies) = BeamFnLoggingClient::new(connection).logging(lists).await
        {
            replies.into_inner().count().await;
        }
    });
    Some((sender, task))
}
