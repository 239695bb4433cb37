//! Workers that a pool service starts. A LOOPBACK client is such a pool.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use gantry_core::plan::Sdk;
use gantry_proto::fn_api::beam_fn_external_worker_pool_client::BeamFnExternalWorkerPoolClient as Client;
use gantry_proto::fn_api::{StartWorkerRequest, StopWorkerRequest};
use gantry_proto::pipeline::{ApiServiceDescriptor, ExternalPayload};
use tonic::transport::{Channel, Endpoint};

use super::{Instance, Launch, Launcher};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Pool {
    pub address: String,
    endpoint: Endpoint,
    /// Tried first, if the name may stand for two servers.
    preferred: Option<Endpoint>,
    params: BTreeMap<String, String>,
}

impl Pool {
    pub fn new(payload: ExternalPayload, sdk: Sdk) -> Result<Self> {
        let address = payload.endpoint.unwrap_or_default().url;
        let at = |place: &str| {
            Endpoint::from_shared(gantry_proto::uri(place))
                .map(|endpoint| endpoint.connect_timeout(CONNECT_TIMEOUT))
                .with_context(|| format!("'{address}' is not the address of a worker pool"))
        };
        let endpoint = at(&address)?;
        // Python picks a port that is free on ::1, and goes on even if another program has it on 127.0.0.1.
        let port = address.strip_prefix("localhost:").filter(|_| sdk == Sdk::Python);
        let preferred = port.map(|port| at(&format!("[::1]:{port}"))).transpose()?;
        Ok(Self { address, endpoint, preferred, params: payload.params })
    }

    async fn connect(&self) -> Result<Channel> {
        if let Some(preferred) = &self.preferred
            && let Ok(channel) = preferred.connect().await
        {
            return Ok(channel);
        }
        Ok(self.endpoint.connect().await?)
    }
}

#[tonic::async_trait]
impl Launcher for Pool {
    async fn launch(&self, launch: Launch) -> Result<Box<dyn Instance>> {
        let unreachable = |error: anyhow::Error| {
            anyhow!("cannot reach the worker pool at {}: {}", self.address, error.root_cause())
        };
        let mut client = Client::new(self.connect().await.map_err(unreachable)?);
        let endpoint = Some(ApiServiceDescriptor::at(launch.endpoint));
        let request = StartWorkerRequest {
            worker_id: launch.worker_id.clone(),
            control_endpoint: endpoint.clone(),
            logging_endpoint: endpoint.clone(),
            artifact_endpoint: endpoint.clone(),
            provision_endpoint: endpoint,
            params: self.params.clone(),
        };
        let error = client
            .start_worker(request)
            .await
            .map_err(|status| unreachable(status.into()))?
            .into_inner()
            .error;
        ensure!(error.is_empty(), "the worker pool at {} could not start a worker: {error}", self.address);
        Ok(Box::new(PoolWorker { client, worker_id: launch.worker_id }))
    }
}

struct PoolWorker {
    client: Client<Channel>,
    worker_id: String,
}

#[tonic::async_trait]
impl Instance for PoolWorker {
    async fn ended(&mut self) {
        std::future::pending().await
    }

    async fn stop(mut self: Box<Self>, _grace: Duration) -> Option<String> {
        let request = self.client.stop_worker(StopWorkerRequest { worker_id: self.worker_id });
        // A pool that has gone away has stopped its workers too.
        let error = tokio::time::timeout(STOP_TIMEOUT, request).await.ok()?.ok()?.into_inner().error;
        (!error.is_empty()).then(|| format!("Its pool says: {error}"))
    }
}
