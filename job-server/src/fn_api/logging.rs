//! Turns workers' logs into job messages.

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
        // Nothing is ever sent back, but SDKs wait for this stream to end when they close theirs.
        let silence = received(request).filter_map(move |list| {
            for entry in list.log_entries {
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
            future::ready(None)
        });
        reply_until(&end, silence)
    }
}

/// The Python harness says these in every healthy job, or again in a response that it sends.
const NOISE: [&str; 3] =
    ["Discarding unparseable args", "No session file found", "Error processing instruction"];

fn importance(entry: &LogEntry) -> Importance {
    let is_harness =
        ["apache_beam/runners/worker/", "/container/"].iter().any(|place| entry.log_location.contains(place));
    match entry.severity() {
        _ if NOISE.iter().any(|start| entry.message.starts_with(start)) => Importance::JobMessageDebug,
        Severity::Warn | Severity::Error | Severity::Critical => Importance::JobMessageWarning,
        Severity::Info | Severity::Notice if !is_harness => Importance::JobMessageBasic,
        _ => Importance::JobMessageDebug,
    }
}
