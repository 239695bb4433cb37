//! Tells the runner what the worker is doing, in words.

use std::sync::Arc;

use anyhow::Result;
use gantry_proto::fn_api::WorkerStatusResponse;
use gantry_proto::fn_api::beam_fn_worker_status_client::BeamFnWorkerStatusClient;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Worker;

pub async fn serve(worker: Arc<Worker>) -> Result<()> {
    let Some(address) = &worker.assignment.status else { return Ok(()) };
    let mut client = BeamFnWorkerStatusClient::new(worker.connect(address).await?);
    let (responses, outbound) = mpsc::channel(1);
    let mut requests = client.worker_status(ReceiverStream::new(outbound)).await?.into_inner();
    while let Some(request) = requests.message().await? {
        let status_info = describe(&worker);
        responses.send(WorkerStatusResponse { id: request.id, status_info, error: String::new() }).await?;
    }
    Ok(())
}

fn describe(worker: &Worker) -> String {
    let bundles = worker.bundles.lock();
    let mut lines =
        vec![format!("Rust SDK {}. Running bundles: {}", env!("CARGO_PKG_VERSION"), bundles.len())];
    for bundle in bundles.values() {
        let steps: Vec<_> =
            bundle.stage.get().iter().flat_map(|stage| &stage.steps).map(|step| step.name()).collect();
        // A tracker that is stuck holds this lock, and that is just when a status is wanted.
        let place = bundle
            .cursor
            .try_lock()
            .map_or("being split".into(), |cursor| format!("at element {}", cursor.started()));
        lines.push(format!(
            "{}: for {:.1?}, {place}, in {}",
            bundle.id,
            bundle.started.elapsed(),
            steps.join(", ")
        ));
    }
    lines.join("\n")
}
