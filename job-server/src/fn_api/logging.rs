//! Turns workers' logs into job messages.

use std::sync::atomic::Ordering::Relaxed;

use futures::{StreamExt, future};
use gantry_proto::fn_api::beam_fn_logging_server::BeamFnLogging;
use gantry_proto::fn_api::log_entry::{List, severity::Enum as Severity};
use gantry_proto::fn_api::{LogControl, LogEntry};
use tonic::{Request, Streaming};

use super::Workers;
use super::streams::{Outbound, Reply, received, reply_until};
use crate::jobs::Importance;

#[tonic::async_trait]
impl BeamFnLogging for Workers {
    type LoggingStream = Outbound<LogControl>;

    async fn logging(&self, request: Request<Streaming<List>>) -> Reply<LogControl> {
        let worker = self.caller(&request)?;
        let (job, end) = (worker.assignment.job.clone(), worker.dead.clone());
        worker.has_logging_stream.store(true, Relaxed);
        let leaving = worker.clone();
        let log_off = futures::stream::once(async move {
            if leaving.dismissed.is_cancelled() {
                leaving.logged_off.cancel();
            }
            None
        });
        // Nothing is ever sent back, but SDKs wait for this stream to end when they close theirs.
        let silence = received(request).map(move |list| {
            for entry in list.log_entries.into_iter().filter(|entry| !entry.log_location.contains(GO_CLIENT))
            {
                // Java reports its own closing of the data stream, once as an error.
                if worker.dismissed.is_cancelled() && entry.log_location.ends_with(JAVA_DATA_STREAM) {
                    if entry.message.starts_with(JAVA_DATA_END) {
                        worker.logged_data_end.cancel();
                    }
                    continue;
                }
                let importance = importance(&entry);
                if entry.severity() >= Severity::Error && importance == Importance::JobMessageWarning {
                    *worker.last_error_logged.lock() = Some(entry.message.clone());
                }
                job.log(
                    importance,
                    if entry.trace.is_empty() {
                        entry.message
                    } else {
                        format!("{}\n{}", entry.message, entry.trace)
                    },
                );
            }
            None
        });
        reply_until(&end, silence.chain(log_off).filter_map(future::ready))
    }
}

/// Go's client logs each job message. In LOOPBACK its log comes here, and would echo for ever.
const GO_CLIENT: &str = "/runners/universal/runnerlib/";
const JAVA_DATA_STREAM: &str = ".BeamFnDataGrpcMultiplexer";
const JAVA_DATA_END: &str = "Hanged up for";
const HARNESSES: [&str; 4] =
    ["apache_beam/runners/worker/", "org.apache.beam.fn.harness", "/runtime/harness/", "/container/"];
/// The Python harness says these in every healthy job, or again in a response that it sends.
const NOISE: [&str; 3] =
    ["Discarding unparseable args", "No session file found", "Error processing instruction"];

fn importance(entry: &LogEntry) -> Importance {
    let is_harness = HARNESSES.iter().any(|place| entry.log_location.contains(place));
    match entry.severity() {
        _ if NOISE.iter().any(|start| entry.message.starts_with(start)) => Importance::JobMessageDebug,
        Severity::Warn | Severity::Error | Severity::Critical => Importance::JobMessageWarning,
        Severity::Info | Severity::Notice if !is_harness => Importance::JobMessageBasic,
        _ => Importance::JobMessageDebug,
    }
}
