//! The side that SDK workers see. It has a listener of its own, where nothing can submit or cancel.
//!
//! Every call carries a worker's secret id, which ties it to one job and one environment.

mod descriptors;
mod exchange;
mod logging;
mod provision;
mod short_ids;
mod streams;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;

use gantry_proto::fn_api::beam_fn_control_server::BeamFnControlServer;
use gantry_proto::fn_api::beam_fn_data_server::BeamFnDataServer;
use gantry_proto::fn_api::beam_fn_logging_server::BeamFnLoggingServer;
use gantry_proto::fn_api::beam_fn_state_server::BeamFnStateServer;
use gantry_proto::fn_api::beam_fn_worker_status_server::BeamFnWorkerStatusServer;
use gantry_proto::fn_api::provision_service_server::ProvisionServiceServer;
use gantry_proto::job::artifact_retrieval_service_server::ArtifactRetrievalServiceServer;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tonic::{Request, Status};

pub use exchange::{Exchange, Received, Sender};
pub use worker::{Assignment, Worker};

use crate::environments::Setup;
use crate::listen::{self, LARGEST_MESSAGE};

pub const WORKER_ID_HEADER: &str = "worker_id";

/// The live workers of all jobs, by their secret ids.
#[derive(Clone, Default)]
pub struct Workers(Arc<Mutex<HashMap<String, Arc<Worker>>>>);

/// A worker can call in until this is dropped.
pub struct Admission {
    workers: Workers,
    pub worker: Arc<Worker>,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.workers.0.lock().remove(&self.worker.secret);
        self.worker.declare_dead("The job has ended.".into());
    }
}

impl Workers {
    pub fn admit(&self, name: String, assignment: Arc<Assignment>, url: String, setup: Setup) -> Admission {
        let worker = Arc::new(Worker::new(name, assignment, url, setup));
        self.0.lock().insert(worker.secret.clone(), worker.clone());
        Admission { workers: self.clone(), worker }
    }

    fn caller<T>(&self, request: &Request<T>) -> Result<Arc<Worker>, Status> {
        let id = request.metadata().get(WORKER_ID_HEADER).and_then(|id| id.to_str().ok());
        id.and_then(|id| self.0.lock().get(id).cloned())
            .ok_or_else(|| Status::unauthenticated("this is not the id of a live worker"))
    }

    fn all(&self) -> Vec<Arc<Worker>> {
        self.0.lock().values().cloned().collect()
    }

    pub fn connected(&self) -> usize {
        self.0.lock().values().filter(|worker| worker.connected.is_cancelled()).count()
    }

    pub fn find(&self, job: &str, name: &str) -> Option<Arc<Worker>> {
        self.all().into_iter().find(|worker| worker.assignment.job.id == job && worker.name == name)
    }

    pub async fn log_statuses(&self) {
        for worker in self.all() {
            let stacks = worker.stacks().await;
            tracing::info!(job = worker.assignment.job.id, "Status of {}: {stacks}", worker.name);
        }
    }
}

pub async fn serve(workers: Workers, listener: TcpListener) -> anyhow::Result<()> {
    let server = listen::grpc_server()
        .add_service(BeamFnControlServer::new(workers.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(BeamFnDataServer::new(workers.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(BeamFnStateServer::new(workers.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(BeamFnLoggingServer::new(workers.clone()).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(
            BeamFnWorkerStatusServer::new(workers.clone()).max_decoding_message_size(LARGEST_MESSAGE),
        )
        .add_service(ProvisionServiceServer::new(workers.clone()))
        .add_service(ArtifactRetrievalServiceServer::new(workers));
    Ok(server.serve_with_incoming(listen::connections(listener, None)).await?)
}
