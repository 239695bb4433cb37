//! A client of Beam's Job API.

pub mod options;
mod private_server;
mod staging;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gantry_proto::job::job_message::MessageImportance as Importance;
use gantry_proto::job::job_messages_response::Response;
use gantry_proto::job::job_service_client::JobServiceClient;
use gantry_proto::job::job_state::Enum as State;
use gantry_proto::{job, pipeline};
use prost_types::{Struct, Value};
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;

use crate::pipeline::graph::Graph;
use crate::pipeline::{Catalog, Origin};
use crate::{EnvironmentType, JobResult, RunOptions, rpc};
use private_server::PrivateServer;

type Client = JobServiceClient<Channel>;

/// Handling Ctrl-C changes the whole process for good, so only a `main` should ask for it.
pub fn run(graph: &Graph, options: &RunOptions, cancels_on_interrupt: bool) -> Result<JobResult> {
    graph.check()?;
    let is_loopback = options.workers.environment_type.is_none_or(|kind| kind == EnvironmentType::Loopback);
    ensure!(
        is_loopback || graph.recipe.origin != Origin::ThisProcess,
        "workers in other processes cannot build this pipeline; give it to a `Program`"
    );
    let private = options.job_endpoint.is_none().then(PrivateServer::start).transpose()?;
    let endpoint = options
        .job_endpoint
        .as_ref()
        .or(private.as_ref().map(|server| &server.endpoint))
        .cloned()
        .unwrap_or_default();
    rpc::block_on(async {
        let (closed, mut offered) = (CancellationToken::new(), graph.offered.clone());
        let _close_pool = closed.clone().drop_guard();
        let environment = options.workers.environment(
            EnvironmentType::Loopback,
            Arc::new(Catalog::of(graph)),
            &mut offered,
            closed,
        )?;
        let channel = rpc::connect(&endpoint).await?;
        let mut client = Client::new(channel.clone()).max_decoding_message_size(rpc::LARGEST_MESSAGE);
        let prepared = client.prepare(request(graph, environment, options, is_loopback)).await;
        let prepared = prepared.map_err(rpc::reason).context("the runner refused the pipeline")?.into_inner();

        // A private server names no address that could be dialled.
        let staging = match prepared.artifact_staging_endpoint.filter(|_| private.is_none()) {
            Some(staging) if !staging.url.is_empty() => rpc::connect(&staging.url).await?,
            _ => channel,
        };
        staging::offer(staging, prepared.staging_session_token, &offered)
            .await
            .context("cannot stage the job's files")?;
        let started = client
            .run(job::RunJobRequest {
                preparation_id: prepared.preparation_id,
                retrieval_token: String::new(),
            })
            .await;
        let id =
            started.map_err(rpc::reason).context("the runner did not start the job")?.into_inner().job_id;
        if cancels_on_interrupt {
            tokio::spawn(cancel_on_interrupt(client.clone(), id.clone()));
        }
        follow(&mut client, &id).await?;
        // Not every runner keeps metrics, and the job has succeeded either way.
        let metrics = client.get_job_metrics(job::GetJobMetricsRequest { job_id: id.clone() }).await.ok();
        let job::MetricResults { attempted, committed } =
            metrics.and_then(|reply| reply.into_inner().metrics).unwrap_or_default();
        Ok(JobResult { id, metrics: if committed.is_empty() { attempted } else { committed } })
    })
}

fn request(
    graph: &Graph,
    environment: pipeline::Environment,
    options: &RunOptions,
    is_loopback: bool,
) -> job::PrepareJobRequest {
    let mut components = graph.components.clone();
    components.environments.insert(graph.environment_id(), environment);
    let program = || Some(std::env::current_exe().ok()?.file_name()?.to_string_lossy().into_owned());
    let job_name = options.job_name.clone().or_else(program).unwrap_or_default();
    let is_streaming = components
        .pcollections
        .values()
        .any(|collection| collection.is_bounded() == pipeline::is_bounded::Enum::Unbounded);

    let mut values: Vec<(&str, Value)> =
        vec![("job_name", job_name.clone().into()), ("streaming", is_streaming.into())];
    values.extend(is_loopback.then(|| ("environment_type", "LOOPBACK".into())));
    values.extend(options.options.iter().map(|(name, value)| (name.as_str(), option_value(value))));
    let fields = values.into_iter().map(|(name, value)| (format!("beam:option:{name}:v1"), value)).collect();
    let pipeline = pipeline::Pipeline {
        components: Some(components),
        root_transform_ids: graph.roots.clone(),
        requirements: graph.requirements.iter().cloned().collect(),
        display_data: Vec::new(),
    };
    job::PrepareJobRequest { pipeline: Some(pipeline), pipeline_options: Some(Struct { fields }), job_name }
}

/// Numbers go as text, as Python sends them. `[a,b]` is a list.
fn option_value(text: &str) -> Value {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(items) => items.split(',').map(Value::from).collect::<Vec<_>>().into(),
        None => text.parse::<bool>().map_or_else(|_| text.into(), Value::from),
    }
}

async fn cancel_on_interrupt(mut client: Client, job_id: String) -> Result<()> {
    const INTERRUPTED: i32 = 130;
    tokio::signal::ctrl_c().await?;
    eprintln!("Cancelling {job_id}. Another Ctrl-C leaves without waiting.");
    tokio::spawn(async move { client.cancel(job::CancelJobRequest { job_id }).await });
    tokio::signal::ctrl_c().await?;
    std::process::exit(INTERRUPTED)
}

/// Prints the job's messages until it ends. Fails unless it has succeeded.
async fn follow(client: &mut Client, job_id: &str) -> Result<()> {
    let lost = |status| rpc::reason(status).context("lost contact with the runner");
    let mut messages = client
        .get_message_stream(job::JobMessagesRequest { job_id: job_id.into() })
        .await
        .map_err(lost)?
        .into_inner();
    let mut errors = Vec::new();
    while let Some(entry) = messages.message().await.map_err(lost)? {
        match entry.response {
            Some(Response::MessageResponse(message)) => match message.importance() {
                Importance::JobMessageError => errors.push(message.message_text),
                Importance::JobMessageWarning | Importance::JobMessageBasic => {
                    eprintln!("{}", message.message_text.trim_end())
                }
                _ => {}
            },
            Some(Response::StateResponse(event)) if matches!(event.state(), State::Done | State::Drained) => {
                return Ok(());
            }
            // The reason for a failure may come after the state.
            _ => {}
        }
    }
    match client
        .get_state(job::GetJobStateRequest { job_id: job_id.into() })
        .await
        .map_err(lost)?
        .into_inner()
        .state()
    {
        State::Done | State::Drained => Ok(()),
        State::Failed => bail!("the job failed: {}", errors.join("\n")),
        other => bail!("the job did not finish: it is {}", other.as_str_name()),
    }
}
