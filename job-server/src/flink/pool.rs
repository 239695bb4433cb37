//! `gantry flink-pool`: starts the SDK workers that the TaskManager on this host asks for.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use gantry_proto::fn_api::beam_fn_external_worker_pool_server::{
    BeamFnExternalWorkerPool, BeamFnExternalWorkerPoolServer,
};
use gantry_proto::fn_api::{StartWorkerRequest, StartWorkerResponse, StopWorkerRequest, StopWorkerResponse};
use gantry_proto::pipeline::ApiServiceDescriptor;
use tokio::net::TcpListener;
use tonic::{Request, Response};

use crate::engine::offload;
use crate::environments::{Console, Instance, Launch, Launcher, Program};
use crate::listen;
use crate::serve::StopSignals;

/// The port that Beam's own pools use.
pub const ADDRESS: &str = "127.0.0.1:50000";
/// Marks a Python worker. Its value is the key of the job's packages, and may be empty.
pub const PYTHON_PARAMETER: &str = "gantry_python_packages";
pub const CANNOT_START: &str = "A worker cannot start.";
const START_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// For how long a worker may outlive its connection to the TaskManager.
const GRACE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Flags {
    /// The interpreter for Python workers. It must have Beam and gantry_beam.
    #[arg(long, env = "GANTRY_PYTHON", default_value = "python")]
    python: String,
}

struct Pool {
    python: String,
    scratch: PathBuf,
}

pub async fn run(Flags { python }: Flags) -> Result<()> {
    let listener = TcpListener::bind(ADDRESS).await.with_context(|| format!("cannot listen on {ADDRESS}"))?;
    let scratch = tempfile::Builder::new().prefix("gantry-pool-").tempdir()?;
    let pool = BeamFnExternalWorkerPoolServer::new(Pool { python, scratch: scratch.path().into() });
    let mut stop = StopSignals::new()?;
    tracing::info!("TaskManagers on this host can ask for workers at {ADDRESS}.");
    tokio::select! {
        () = stop.next() => Ok(()),
        outcome = listen::grpc_server().serve_with_incoming(pool, listen::connections(listener, None)) => Ok(outcome?),
    }
}

impl Pool {
    /// Returns once the worker has connected. Flink would wait for ever for one that died before.
    async fn start(&self, mut request: StartWorkerRequest) -> Result<()> {
        let program = match request.params.remove(PYTHON_PARAMETER) {
            Some(key) => Program::following_beam(vec![
                self.python.clone(),
                "-m".into(),
                "gantry_beam.worker".into(),
                format!("--packages_key={key}"),
            ])?,
            None => Program::boot()?,
        };
        let url = |endpoint: Option<ApiServiceDescriptor>| endpoint.unwrap_or_default().url;
        let control = url(request.control_endpoint);
        let port = control.rsplit(':').next().and_then(|port| port.parse().ok());
        let port = port.with_context(|| format!("'{control}' is not a control endpoint"))?;
        let name = request.worker_id.clone();
        let launch = Launch {
            worker_id: request.worker_id,
            // Gantry's workers ask there for the other endpoints.
            endpoint: url(request.provision_endpoint),
            scratch: self.scratch.clone(),
            console: Console::Relay(Arc::new(move |_, text| {
                tracing::info!(worker = name, "{}", text.trim_end())
            })),
        };
        let mut worker = program.launch(launch).await?;
        while !is_dialled(port).await {
            if has_ended_within(START_POLL_INTERVAL, &mut worker).await {
                bail!("{CANNOT_START} {}", worker.stop(Duration::ZERO).await.unwrap_or_default());
            }
        }
        tokio::spawn(async move {
            while is_dialled(port).await && !has_ended_within(GRACE, &mut worker).await {}
            worker.stop(GRACE).await
        });
        Ok(())
    }
}

async fn has_ended_within(time: Duration, worker: &mut Box<dyn Instance>) -> bool {
    tokio::time::timeout(time, worker.ended()).await.is_ok()
}

/// A TaskManager opens a control port for each worker.
async fn is_dialled(control_port: u16) -> bool {
    offload(true, move || listen::is_dialled(control_port)).await
}

#[tonic::async_trait]
impl BeamFnExternalWorkerPool for Pool {
    async fn start_worker(
        &self,
        request: Request<StartWorkerRequest>,
    ) -> tonic::Result<Response<StartWorkerResponse>> {
        let error = self.start(request.into_inner()).await.err().map(|error| format!("{error:#}"));
        Ok(Response::new(StartWorkerResponse { error: error.unwrap_or_default() }))
    }

    /// Each job numbers its workers from one, so the id may be that of another job's. A worker is
    /// stopped when its connection closes instead, which also covers a TaskManager that dies.
    async fn stop_worker(
        &self,
        _: Request<StopWorkerRequest>,
    ) -> tonic::Result<Response<StopWorkerResponse>> {
        Ok(Response::new(StopWorkerResponse::default()))
    }
}
