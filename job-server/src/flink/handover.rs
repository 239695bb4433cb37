//! Gives a job to Flink, at most once.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use gantry_proto::job::job_messages_response::Response;
use gantry_proto::job::job_service_client::JobServiceClient;
use gantry_proto::job::{JobMessagesRequest, JobMessagesResponse, PrepareJobRequest, RunJobRequest};
use gantry_proto::pipeline::ArtifactInformation;
use gantry_proto::stored::Handover;
use tonic::Streaming;
use tonic::transport::Channel;

use super::settings::{self, Settings};
use super::{Assignment, Flink, environments, job_server};
use crate::artifacts;
use crate::engine::offload;
use crate::jobs::{Ending, Importance, Job, State};
use crate::listen::LARGEST_MESSAGE;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A cancel or a shutdown lets a submission finish, as its outcome would otherwise be unknown.
const LONGEST_WAIT_TO_STOP: Duration = Duration::from_secs(20);
const LONGEST_WAIT_FOR_SLOTS: Duration = Duration::from_secs(5);

struct Prepared {
    client: JobServiceClient<Channel>,
    id: String,
    handover: Handover,
    free_slots: usize,
}

/// Gives an ending if the job was cancelled or the server stopped before Flink could have it.
pub async fn attempt(flink: &Flink, assignment: &Assignment) -> Result<Result<Handover, Ending>> {
    let Assignment { job, stopping, .. } = assignment;
    let (_turn, Prepared { mut client, id, handover, free_slots }) = tokio::select! {
        prepared = prepare(flink, assignment) => prepared.context("The job cannot be handed to Flink")?,
        () = job.cancel_requested.cancelled() => return Ok(Err(Ending::Reached(State::Cancelled))),
        () = stopping.cancelled() => return Ok(Err(Ending::Suspended)),
    };
    // From here on Flink may have the job, so a restart looks for it and does not submit it.
    let (folder, record) = (assignment.folder.clone(), handover.clone());
    offload(true, move || folder.write_handover(&record)).await?;
    let submitting = async {
        let job_id =
            client.run(RunJobRequest { preparation_id: id, ..Default::default() }).await?.into_inner().job_id;
        client.get_message_stream(JobMessagesRequest { job_id }).await
    };
    let complaint = async {
        match submitting.await {
            Ok(messages) => relay(messages.into_inner(), job).await,
            Err(status) => Err(status),
        }
    };
    let arrival = async {
        while !matches!(flink.cluster.find(&job.id).await, Ok(Some(_))) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    };
    let impatience = async {
        job.cancel_requested.run_until_cancelled(stopping.cancelled()).await;
        tokio::time::sleep(LONGEST_WAIT_TO_STOP).await;
    };
    let complaint = tokio::select! {
        complaint = complaint => complaint,
        () = arrival => {
            let _ = tokio::time::timeout(LONGEST_WAIT_FOR_SLOTS, slots_taken(flink, free_slots)).await;
            return Ok(Ok(handover));
        }
        () = impatience => return Ok(Ok(handover)),
    };
    match complaint {
        // If Flink has the job after all, or might have, it knows best.
        Ok(Some(error)) if matches!(flink.cluster.find(&job.id).await, Ok(None)) => {
            bail!("Beam's Flink runner refused the job: {error}")
        }
        Ok(error) => error.into_iter().for_each(|error| job.log(Importance::JobMessageWarning, error)),
        Err(status) => {
            let output = flink.job_server.last_output().await;
            let text = format!("Beam's job server failed: {} {} {output}", status.code(), status.message());
            job.log(Importance::JobMessageWarning, text);
        }
    }
    Ok(Ok(handover))
}

/// Until then, the next job would count on the same slots.
async fn slots_taken(flink: &Flink, free_before: usize) {
    while free_before > 0 && flink.cluster.facts().await.is_ok_and(|facts| facts.free_slots >= free_before) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Passes on the job server's messages until the job has ended there. Returns its error.
async fn relay(mut messages: Streaming<JobMessagesResponse>, job: &Job) -> tonic::Result<Option<String>> {
    let mut error = None;
    while let Some(entry) = messages.message().await? {
        let Some(Response::MessageResponse(message)) = entry.response else { continue };
        match message.importance() {
            Importance::JobMessageError => error = Some(message.message_text),
            importance => job.log(importance, message.message_text),
        }
    }
    Ok(error)
}

async fn prepare<'a>(
    flink: &'a Flink,
    assignment: &Assignment,
) -> Result<(tokio::sync::MutexGuard<'a, ()>, Prepared)> {
    let job = &assignment.job;
    let mut has_waited = false;
    let (turn, facts, Settings { mut options, parallelism, takes_checkpoints }) = loop {
        let (turn, facts) = (flink.turn.lock().await, flink.cluster.facts().await?);
        let settings = settings::for_job(&job.pipeline, &job.options, &facts)?;
        if settings.parallelism > 0 {
            break (turn, facts, settings);
        }
        drop(turn);
        if !std::mem::replace(&mut has_waited, true) {
            let text = format!("Waiting for one of Flink's {} slots to come free.", facts.slots);
            job.log(Importance::JobMessageWarning, text);
        }
        tokio::time::sleep(POLL_INTERVAL * 4).await;
    };
    let master = flink.cluster.master.clone();
    let text =
        format!("Handing the job to Flink {} at {master}, with parallelism {parallelism}.", facts.version);
    job.log(Importance::JobMessageBasic, text);
    if !takes_checkpoints && !facts.has_restart_strategy {
        let text = "Flink will fail this job with its first task that fails. To have it retry, set the \
                    cluster's restart-strategy.type to exponential-delay.";
        job.log(Importance::JobMessageWarning, text.into());
    }
    options.set("job_name", format!("{}-{}", job.name, job.id));
    options.set("flink_master", &*master);

    let (pipeline, staged) = (job.pipeline.clone(), assignment.artifacts.clone());
    let (pipeline, files) = offload(true, move || environments::provide(pipeline, &staged)).await?;
    let channel = flink.job_server.channel(&facts.version).await?;
    let mut client = JobServiceClient::new(channel).max_decoding_message_size(LARGEST_MESSAGE);
    let request = PrepareJobRequest {
        pipeline: Some(pipeline),
        pipeline_options: Some(options.all),
        job_name: job.id.clone(),
    };
    let answer = client.prepare(request).await;
    let answer = answer
        .map_err(|status| anyhow!("Beam's job server: {} {}", status.code(), status.message()))?
        .into_inner();
    let staging = job_server::connect(&answer.artifact_staging_endpoint.unwrap_or_default().url).await?;
    let locate = |wanted: &ArtifactInformation| Ok(files.get(&wanted.type_payload).cloned());
    artifacts::offer(staging, answer.staging_session_token, locate).await?;
    let checkpoint_folder = facts.checkpoint_folder.filter(|_| takes_checkpoints);
    let handover = Handover { master, url: flink.url.clone(), checkpoint_folder };
    Ok((turn, Prepared { client, id: answer.preparation_id, handover, free_slots: facts.free_slots }))
}
