//! The Fn API worker. Streams run on an async runtime, and each bundle on a thread of its own.

pub mod bundle;
mod control;
pub mod current;
mod data;
mod input;
pub mod launch;
pub mod logging;
mod monitoring;
pub mod output;
pub mod pool;
pub mod split;
pub mod stage;
pub mod state;
mod status;
pub mod wiring;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use gantry_proto::fn_api::LogEntry;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::pipeline::Catalog;
use crate::rpc;

const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Who a worker is, and where its runner is.
#[derive(Clone)]
pub struct Assignment {
    pub id: String,
    pub control: String,
    pub logging: Option<String>,
    pub status: Option<String>,
}

#[derive(Clone)]
pub struct Identity(AsciiMetadataValue);

impl Interceptor for Identity {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("worker_id", self.0.clone());
        Ok(request)
    }
}

pub type Connection = InterceptedService<Channel, Identity>;

async fn connect_as(id: &str, address: &str) -> Result<Connection> {
    let identity = Identity(id.parse().context("the worker's id cannot be sent as a header")?);
    Ok(InterceptedService::new(rpc::connect(address).await?, identity))
}

pub struct Worker {
    assignment: Assignment,
    catalog: Arc<Catalog>,
    runtime: Handle,
    stopped: CancellationToken,
    failure: OnceLock<anyhow::Error>,
    logs: Option<mpsc::Sender<LogEntry>>,
    stages: Mutex<HashMap<String, Arc<stage::Stage>>>,
    bundles: Mutex<BTreeMap<String, Arc<bundle::Bundle>>>,
    data: data::DataPlane,
    state: state::StateClients,
    short_ids: monitoring::ShortIds,
}

impl Worker {
    async fn connect(&self, address: &str) -> Result<Connection> {
        connect_as(&self.assignment.id, address).await
    }

    /// Blocks a bundle's thread, but not beyond the worker's end.
    fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.runtime.block_on(self.stopped.run_until_cancelled(future)).context("the worker is stopping")
    }

    /// Runs a stream that bundles depend on, so the worker ends with it.
    fn spawn_vital(
        self: &Arc<Self>,
        name: &'static str,
        stream: impl Future<Output = Result<()>> + Send + 'static,
    ) {
        let worker = self.clone();
        self.runtime.spawn(async move {
            if let Some(Err(error)) = worker.stopped.run_until_cancelled(stream).await {
                let _ = worker.failure.set(error.context(format!("the {name} stream failed")));
            }
            worker.stopped.cancel();
        });
    }
}

/// Works until the runner hangs up or `stopped` is cancelled.
pub async fn run(assignment: Assignment, catalog: Arc<Catalog>, stopped: CancellationToken) -> Result<()> {
    logging::install();
    current::install_panic_hook();
    let (logs, log_stream) = logging::open(&assignment, &stopped).unzip();
    let worker = Arc::new(Worker {
        assignment,
        catalog,
        runtime: Handle::current(),
        stopped,
        failure: OnceLock::new(),
        logs,
        stages: Default::default(),
        bundles: Default::default(),
        data: Default::default(),
        state: Default::default(),
        short_ids: Default::default(),
    });
    worker.spawn_vital("control", control::serve(worker.clone()));
    // Runners need not offer this service.
    tokio::spawn(worker.stopped.clone().run_until_cancelled_owned(status::serve(worker.clone())));
    worker.stopped.cancelled().await;
    if let Some(stream) = log_stream {
        let _ = tokio::time::timeout(LOG_FLUSH_TIMEOUT, stream).await;
    }
    worker.failure.get().map_or(Ok(()), |error| Err(anyhow::anyhow!("{error:#}")))
}
