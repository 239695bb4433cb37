//! Calls the transforms of other SDKs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use gantry_proto::expansion::expansion_service_client::ExpansionServiceClient;
use gantry_proto::expansion::{ExpansionRequest, ExpansionResponse};
use gantry_proto::job::artifact_retrieval_service_client::ArtifactRetrievalServiceClient;
use gantry_proto::pipeline::{self as pb, FunctionSpec};
use gantry_proto::urn;
use prost::Message;
use tonic::transport::Channel;

use crate::coder::Coder;
use crate::pipeline::graph::{Graph, MAIN};
use crate::{Data, PCollection, Pipeline, artifacts, rpc};

/// A transform of another SDK, which an expansion service turns into part of this pipeline.
///
/// ```no_run
/// use gantry_sdk::{External, PCollection, Result};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Order {
///     price: f64,
/// }
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Sql {
///     query: String,
/// }
///
/// fn expensive(orders: &PCollection<Order>) -> Result<PCollection<Order>> {
///     let sql = Sql { query: "SELECT price FROM PCOLLECTION WHERE price > 100".into() };
///     External::new("beam:external:java:sql:v1", &sql)?
///         .input("PCOLLECTION", orders)
///         .expand(orders.pipeline(), "localhost:8097")?
///         .only_output()
/// }
/// ```
pub struct External {
    name: String,
    spec: FunctionSpec,
    inputs: BTreeMap<String, String>,
}

fn row<C: Data>(configuration: &C) -> Result<(Option<pb::Schema>, bytes::Bytes)> {
    Ok((Some(Coder::schema_of::<C>()?), Coder::of::<C>().to_bytes(configuration)?.into()))
}

impl External {
    /// A transform that a service has under a URN of its own, and that is configured with a row.
    pub fn new(urn: &str, configuration: &impl Data) -> Result<Self> {
        let (schema, payload) = row(configuration)?;
        Ok(Self::with_payload(urn, pb::ExternalConfigurationPayload { schema, payload }.encode_to_vec()))
    }

    pub fn schema_transform(identifier: &str, configuration: &impl Data) -> Result<Self> {
        let (configuration_schema, configuration_row) = row(configuration)?;
        let payload = pb::SchemaTransformPayload {
            identifier: identifier.into(),
            configuration_schema,
            configuration_row,
        };
        Ok(Self {
            name: identifier.into(),
            ..Self::with_payload(urn::expansion::SCHEMA_TRANSFORM, payload.encode_to_vec())
        })
    }

    pub fn with_payload(urn: &str, payload: Vec<u8>) -> Self {
        Self { name: urn.into(), spec: FunctionSpec::new(urn, payload), inputs: BTreeMap::new() }
    }

    pub fn input<T>(mut self, name: &str, collection: &PCollection<T>) -> Self {
        self.inputs.insert(name.into(), collection.id.clone());
        self
    }

    /// Asks the service at `HOST:PORT`, and fetches the files that the transform needs.
    pub fn expand(self, pipeline: &Pipeline, service: &str) -> Result<ExternalOutputs> {
        let (name, graph) = (self.name.clone(), &mut *pipeline.graph());
        graph.check()?;
        let outputs = (!graph.is_on_worker).then(|| rpc::block_on(self.call(graph, service)));
        let outputs = outputs.transpose().with_context(|| format!("cannot expand '{name}'"))?;
        Ok(ExternalOutputs { pipeline: pipeline.clone(), name, outputs })
    }

    async fn call(self, graph: &mut Graph, service: &str) -> Result<BTreeMap<String, String>> {
        let channel = rpc::connect(service).await?;
        let request = self.request(graph);
        let sent = request.components.clone().unwrap_or_default();
        let mut client =
            ExpansionServiceClient::new(channel.clone()).max_decoding_message_size(rpc::LARGEST_MESSAGE);
        let ExpansionResponse { components, transform, requirements, error } =
            client.expand(request).await.map_err(rpc::reason)?.into_inner();
        ensure!(error.is_empty(), "{error}");
        let (theirs, transform) = components.zip(transform).context("the service returned no transform")?;

        for (id, mut environment) in
            theirs.environments.into_iter().filter(|(id, _)| !sent.environments.contains_key(id))
        {
            fetch_dependencies(&mut environment, &channel, graph).await?;
            graph.components.environments.insert(id, environment);
        }
        fn add_new<V>(
            ours: &mut BTreeMap<String, V>,
            theirs: BTreeMap<String, V>,
            sent: &BTreeMap<String, V>,
        ) {
            ours.extend(theirs.into_iter().filter(|(id, _)| !sent.contains_key(id)));
        }
        let ours = &mut graph.components;
        add_new(&mut ours.transforms, theirs.transforms, &sent.transforms);
        add_new(&mut ours.pcollections, theirs.pcollections, &sent.pcollections);
        add_new(&mut ours.windowing_strategies, theirs.windowing_strategies, &sent.windowing_strategies);
        add_new(&mut ours.coders, theirs.coders, &sent.coders);
        // Some services also list the transform itself among the components.
        ours.transforms.retain(|_, listed| listed.unique_name != transform.unique_name);
        graph.requirements.extend(requirements);
        let outputs = transform.outputs.clone();
        graph.insert_transform(transform);
        Ok(outputs)
    }

    /// A service cannot read Rust's transforms, so it is told that impulses produce the inputs.
    fn request(self, graph: &mut Graph) -> ExpansionRequest {
        let mut components = pb::Components {
            transforms: BTreeMap::new(),
            pcollections: BTreeMap::new(),
            ..graph.components.clone()
        };
        let stand_in = pb::Environment { urn: urn::environment::DOCKER.into(), ..Default::default() };
        components.environments.insert(graph.environment_id(), stand_in);
        for input in self.inputs.values() {
            let impulse = pb::PTransform {
                unique_name: format!("impulse_{input}"),
                spec: Some(FunctionSpec::new(urn::transform::IMPULSE, Vec::new())),
                outputs: [(MAIN.into(), input.clone())].into(),
                ..Default::default()
            };
            components.transforms.insert(impulse.unique_name.clone(), impulse);
            components.pcollections.insert(input.clone(), graph.collection(input).clone());
        }
        let transform = pb::PTransform {
            unique_name: graph.unique_name(&self.name),
            spec: Some(self.spec),
            inputs: self.inputs,
            ..Default::default()
        };
        ExpansionRequest {
            components: Some(components),
            transform: Some(transform),
            namespace: graph.new_id("external") + "_",
            ..Default::default()
        }
    }
}

/// Makes them local files, which the job then stages.
async fn fetch_dependencies(
    environment: &mut pb::Environment,
    service: &Channel,
    graph: &mut Graph,
) -> Result<()> {
    if environment.urn == urn::environment::ANYOF {
        let mut any_of = pb::AnyOfEnvironmentPayload::decode(&environment.payload[..])?;
        for alternative in &mut any_of.environments {
            Box::pin(fetch_dependencies(alternative, service, graph)).await?;
        }
        environment.payload = any_of.encode_to_vec().into();
    }
    if !environment.dependencies.is_empty() {
        let (folder, client) = (tempfile::tempdir()?, ArtifactRetrievalServiceClient::new(service.clone()));
        for (path, artifact) in
            artifacts::download(client, std::mem::take(&mut environment.dependencies), folder.path()).await?
        {
            graph.offered.add(path, &artifact);
            environment.dependencies.push(artifact);
        }
        graph.downloads.push(folder);
    }
    Ok(())
}

/// The collections that an [`External`] transform writes. Rows are matched to `T` by their fields' names.
pub struct ExternalOutputs {
    pipeline: Pipeline,
    name: String,
    /// Absent on a worker.
    outputs: Option<BTreeMap<String, String>>,
}

impl ExternalOutputs {
    pub fn output<T: Data>(&self, name: &str) -> Result<PCollection<T>> {
        self.adopt(|outputs| outputs.get(name))
    }

    pub fn only_output<T: Data>(&self) -> Result<PCollection<T>> {
        self.adopt(|outputs| outputs.values().next().filter(|_| outputs.len() == 1))
    }

    fn adopt<T: Data>(
        &self,
        choose: impl Fn(&BTreeMap<String, String>) -> Option<&String>,
    ) -> Result<PCollection<T>> {
        let chosen = self.outputs.as_ref().map(|outputs| {
            choose(outputs).with_context(|| format!("'{}' has the outputs {:?}", self.name, outputs.keys()))
        });
        super::adopt(&self.pipeline, chosen.transpose()?, "ReadExternal")
            .with_context(|| format!("in an output of '{}'", self.name))
    }
}
