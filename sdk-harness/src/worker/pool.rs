//! A worker pool inside this process, which is what a LOOPBACK environment points to.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use gantry_proto::fn_api::beam_fn_external_worker_pool_server::{
    BeamFnExternalWorkerPool, BeamFnExternalWorkerPoolServer,
};
use gantry_proto::fn_api::{StartWorkerRequest, StartWorkerResponse, StopWorkerRequest, StopWorkerResponse};
use gantry_proto::pipeline::{ApiServiceDescriptor, ExternalPayload};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::Assignment;
use crate::pipeline::Catalog;
use crate::rpc;

struct Pool {
    catalog: Arc<Catalog>,
    /// Other users of the host can reach the port. Only the runner has seen these.
    secret_params: BTreeMap<String, String>,
    workers: Arc<Mutex<HashMap<String, CancellationToken>>>,
    closed: CancellationToken,
}

/// Serves on loopback until `closed` is cancelled, which also stops the workers.
pub fn start(catalog: Arc<Catalog>, closed: CancellationToken) -> Result<ExternalPayload> {
    let (incoming, address) = rpc::listen((Ipv4Addr::LOCALHOST, 0).into())?;
    let params = BTreeMap::from([("token".into(), uuid::Uuid::new_v4().to_string())]);
    let pool =
        Pool { catalog, secret_params: params.clone(), workers: Default::default(), closed: closed.clone() };
    let service = BeamFnExternalWorkerPoolServer::new(pool);
    tokio::spawn(Server::builder().serve_with_incoming_shutdown(service, incoming, closed.cancelled_owned()));
    Ok(ExternalPayload { endpoint: Some(ApiServiceDescriptor::at(address.to_string())), params })
}

#[tonic::async_trait]
impl BeamFnExternalWorkerPool for Pool {
    async fn start_worker(
        &self,
        request: Request<StartWorkerRequest>,
    ) -> Result<Response<StartWorkerResponse>, Status> {
        let request = request.into_inner();
        if !self.secret_params.iter().all(|(name, secret)| request.params.get(name) == Some(secret)) {
            return Err(Status::permission_denied("this pool starts workers only for its own job's runner"));
        }
        let id = request.worker_id;
        let assignment = Assignment {
            id: id.clone(),
            control: super::launch::url(request.control_endpoint)
                .ok_or_else(|| Status::invalid_argument("no control endpoint"))?,
            logging: super::launch::url(request.logging_endpoint),
            status: None,
        };
        let (stopped, workers, catalog) =
            (self.closed.child_token(), self.workers.clone(), self.catalog.clone());
        workers.lock().insert(id.clone(), stopped.clone());
        tokio::spawn(async move {
            // Runners end a job by dropping its streams, and report any other loss of a worker themselves.
            if let Err(error) = super::run(assignment, catalog, stopped).await {
                log::debug!("A worker ended: {error:#}");
            }
            workers.lock().remove(&id);
        });
        Ok(Response::new(StartWorkerResponse::default()))
    }

    async fn stop_worker(
        &self,
        request: Request<StopWorkerRequest>,
    ) -> Result<Response<StopWorkerResponse>, Status> {
        self.workers.lock().get(&request.into_inner().worker_id).inspect(|stopped| stopped.cancel());
        Ok(Response::new(StopWorkerResponse::default()))
    }
}
