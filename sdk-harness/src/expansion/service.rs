//! The expansion service, which also hands out this program as an artifact.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use anyhow::{Context, Result};
use gantry_proto::expansion::expansion_service_server::{ExpansionService, ExpansionServiceServer};
use gantry_proto::expansion::{
    DiscoverSchemaTransformRequest, DiscoverSchemaTransformResponse, ExpansionRequest, ExpansionResponse,
};
use gantry_proto::job::artifact_retrieval_service_server::ArtifactRetrievalServiceServer;
use gantry_proto::pipeline::{self as pb, ExternalConfigurationPayload, SchemaTransformPayload};
use gantry_proto::urn;
use prost::Message;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::transform::Provider;
use crate::artifacts::Offered;
use crate::pipeline::graph::Graph;
use crate::pipeline::{Catalog, Origin, Recipe};
use crate::worker::current::catching_panics;
use crate::{EnvironmentType, Pipeline, Workers, rpc};

/// Offers this program's transforms to pipelines in other languages
#[derive(clap::Parser)]
#[command(name = "expansion-service")]
pub struct Flags {
    /// Zero picks a free port
    #[arg(long, default_value_t = 8097)]
    port: u16,
    /// The address to listen on. Whoever reaches it can download this program
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    #[command(flatten)]
    workers: Workers,
}

#[derive(Clone)]
struct Service {
    providers: Vec<&'static Provider>,
    environment: pb::Environment,
}

pub fn serve(flags: Flags, providers: Vec<&'static Provider>, catalog: Catalog) -> Result<()> {
    providers.iter().try_for_each(|provider| provider.describe().map(drop))?;
    rpc::block_on(async {
        let mut offered = Offered::default();
        let environment = flags.workers.environment(
            EnvironmentType::Process,
            Arc::new(catalog),
            &mut offered,
            Default::default(),
        )?;
        let (incoming, address) = rpc::listen((flags.host, flags.port).into())?;
        println!("The expansion service is at {address}");
        let expansion = ExpansionServiceServer::new(Service { providers, environment })
            .max_decoding_message_size(rpc::LARGEST_MESSAGE);
        let services = Server::builder()
            .add_service(expansion)
            .add_service(ArtifactRetrievalServiceServer::new(offered));
        Ok(services.serve_with_incoming(incoming).await?)
    })
}

impl Service {
    fn answer(&self, request: ExpansionRequest) -> Result<ExpansionResponse> {
        let transform = request.transform.context("the request has no transform")?;
        let (identifier, schema, row) = match transform.urn() {
            urn::expansion::SCHEMA_TRANSFORM => {
                let payload = SchemaTransformPayload::decode(transform.payload())?;
                (payload.identifier, payload.configuration_schema, payload.configuration_row)
            }
            identifier => {
                Provider::find(&self.providers, identifier)?;
                let payload = ExternalConfigurationPayload::decode(transform.payload())?;
                (identifier.into(), payload.schema, payload.payload)
            }
        };
        let provider = Provider::find(&self.providers, &identifier)?;
        let expand = || {
            let configuration = provider.configure(&schema.unwrap_or_default(), &row)?;
            let mut graph = Graph::new(
                Recipe::here(Origin::Transform { identifier, configuration: configuration.clone() }),
                &request.namespace,
            );
            // The caller's transforms only stand in for the producers of the inputs.
            graph.components =
                pb::Components { transforms: Default::default(), ..request.components.unwrap_or_default() };
            graph.components.environments.insert(graph.environment_id(), self.environment.clone());
            let root = graph.open_composite(&transform.unique_name, None);
            let pipeline = Pipeline::of(graph);
            let outputs = provider.expand(&pipeline, &configuration, Some(transform.inputs.clone()))?;

            let mut graph = pipeline.graph();
            graph.check()?;
            anyhow::ensure!(
                graph.downloads.is_empty(),
                "it calls a transform that has artifacts, which cannot be passed on"
            );
            let subtransforms = graph.components.transforms.remove(&root).unwrap_or_default().subtransforms;
            Ok(ExpansionResponse {
                transform: Some(pb::PTransform {
                    spec: None,
                    subtransforms,
                    outputs,
                    environment_id: String::new(),
                    ..transform
                }),
                components: Some(std::mem::take(&mut graph.components)),
                requirements: graph.requirements.iter().cloned().chain(request.requirements).collect(),
                error: String::new(),
            })
        };
        catching_panics(expand).with_context(|| format!("cannot expand '{}'", provider.identifier))
    }
}

#[tonic::async_trait]
impl ExpansionService for Service {
    async fn expand(
        &self,
        request: Request<ExpansionRequest>,
    ) -> Result<Response<ExpansionResponse>, Status> {
        let service = self.clone();
        let answer = tokio::task::spawn_blocking(move || service.answer(request.into_inner())).await;
        let answer = answer.map_err(|error| Status::internal(error.to_string()))?;
        Ok(Response::new(
            answer.unwrap_or_else(|error| ExpansionResponse {
                error: format!("{error:#}"),
                ..Default::default()
            }),
        ))
    }

    async fn discover_schema_transform(
        &self,
        _: Request<DiscoverSchemaTransformRequest>,
    ) -> Result<Response<DiscoverSchemaTransformResponse>, Status> {
        let configs =
            self.providers.iter().map(|provider| Ok((provider.identifier.into(), provider.describe()?)));
        let schema_transform_configs =
            configs.collect::<Result<_>>().map_err(|error| Status::internal(format!("{error:#}")))?;
        Ok(Response::new(DiscoverSchemaTransformResponse { schema_transform_configs, error: String::new() }))
    }
}
