//! The side that clients see: the Job API, artifact staging, health and reflection.

mod ending;
mod feed;
mod job;
mod launch;
mod monitor;
mod registry;
mod service;
mod snapshots;

use futures::Stream;
use gantry_proto::api::snapshots_server::SnapshotsServer;
use gantry_proto::job::artifact_staging_service_server::{self as staging, ArtifactStagingServiceServer};
use gantry_proto::job::job_service_server::{self, JobServiceServer};
use gantry_proto::status::monitor_server::MonitorServer;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::codegen::http;
use tonic::service::InterceptorLayer;
use tonic::transport::server::Connected;
use tower::util::MapRequestLayer;

pub use ending::Ending;
pub use feed::LOG_LEVELS;
pub use job::{CopyOrder, Importance, Job, State};
pub use monitor::Monitor;
pub use registry::Registry;

use crate::listen::{self, LARGEST_MESSAGE, Strangers};
use service::Service;

const LARGEST_PIPELINE: usize = 512 << 20;

/// Where Prepare tells a client to stage its artifacts.
#[derive(Clone)]
pub enum StagingEndpoint {
    /// The address that the client used, which is right behind port mappings and tunnels too.
    AsDialled,
    Fixed(String),
}

pub async fn serve<C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static>(
    monitor: Monitor,
    clients: impl Stream<Item = std::io::Result<C>>,
    strangers: Strangers,
    staging: StagingEndpoint,
) -> anyhow::Result<()> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<JobServiceServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(gantry_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .with_service_name(job_service_server::SERVICE_NAME)
            .with_service_name(staging::SERVICE_NAME)
            .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
    };
    let keep_uri = MapRequestLayer::new(|mut request: http::Request<tonic::body::Body>| {
        let uri = request.uri().clone();
        request.extensions_mut().insert(uri);
        request
    });
    let service = Service { registry: monitor.registry.clone(), staging };
    let server = listen::grpc_server()
        .layer(keep_uri)
        .layer(InterceptorLayer::new(move |request| strangers.turn_away(request)))
        .add_service(JobServiceServer::new(service.clone()).max_decoding_message_size(LARGEST_PIPELINE))
        .add_service(SnapshotsServer::new(service.clone()))
        .add_service(ArtifactStagingServiceServer::new(service).max_decoding_message_size(LARGEST_MESSAGE))
        .add_service(MonitorServer::new(monitor))
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(server.serve_with_incoming(clients).await?)
}
