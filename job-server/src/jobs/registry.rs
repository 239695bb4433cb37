//! The server's jobs, from Prepare until they drop out of its history.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gantry_core::plan::Plan;
use gantry_proto::job::PrepareJobRequest;
use gantry_proto::pipeline::Pipeline;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::Ending;
use super::job::{Job, State};
use super::service::refusal;
use crate::artifacts::{ArtifactStore, Dependencies, Staged, Uploader};
use crate::engine::{Engine, offload};
use crate::environments::Selector;
use crate::flink::{self, Flink};
use crate::options::Options;
use crate::storage::DataFolder;

const PREPARATION_LIFETIME: Duration = Duration::from_secs(3600);

pub struct Registry {
    pub engine: Arc<Engine>,
    pub(super) flink: Option<Arc<Flink>>,
    pub(super) artifacts: ArtifactStore,
    pub selector: Selector,
    pub(super) folder: DataFolder,
    most_jobs: usize,
    prepared: Mutex<HashMap<String, Prepared>>,
    /// Those that the history does not have, oldest first.
    live: Mutex<Vec<Arc<Job>>>,
    running: TaskTracker,
}

struct Prepared {
    job: Job,
    /// Absent in a job for Flink.
    plan: Option<Arc<Plan>>,
    staging_token: String,
    dependencies: Dependencies,
    /// Present once all are staged.
    artifacts: Option<Staged>,
    since: Instant,
}

impl Registry {
    pub fn new(
        (engine, flink): (Engine, Option<Flink>),
        artifacts: ArtifactStore,
        selector: Selector,
        folder: DataFolder,
        most_jobs: usize,
    ) -> Self {
        let (prepared, live, running) = Default::default();
        let (engine, flink) = (Arc::new(engine), flink.map(Arc::new));
        Self { engine, flink, artifacts, selector, folder, most_jobs, prepared, live, running }
    }

    fn check_room(&self, jobs: usize, kind: &str) -> Result<(), Status> {
        let full = || {
            Status::resource_exhausted(format!(
                "the server has {jobs} {kind} jobs, which is its --most-jobs limit"
            ))
        };
        (jobs < self.most_jobs).then_some(()).ok_or_else(full)
    }

    /// Plans a job, or says why it cannot run. Returns its id and its staging token.
    pub async fn prepare(&self, request: PrepareJobRequest) -> Result<(String, String), Status> {
        self.prepared.lock().retain(|_, prepared| prepared.since.elapsed() < PREPARATION_LIFETIME);
        self.check_room(self.prepared.lock().len(), "prepared")?;
        let prepared = self.plan(request).await.map_err(refusal)?;
        let answer = (prepared.job.id.clone(), prepared.staging_token.clone());
        self.prepared.lock().insert(answer.0.clone(), prepared);
        Ok(answer)
    }

    async fn plan(&self, request: PrepareJobRequest) -> Result<Prepared> {
        let mut pipeline = request.pipeline.context("the request has no pipeline")?;
        let options = Options::new(request.pipeline_options.unwrap_or_default());
        let is_for_flink = flink::is_wanted(&options, self.flink.as_deref())?;
        let (plan, dependencies) = match self.flink.as_ref().filter(|_| is_for_flink) {
            Some(flink) => (None, flink.accept(&mut pipeline, &options).await?),
            None => {
                self.plan_natively(&mut pipeline, &options).await.map(|(plan, rest)| (Some(plan), rest))?
            }
        };
        let name = options.text("job_name").map_or(request.job_name, Into::into);
        let mut job = Job::new(format!("job-{}", &crate::secret()[..12]), name, pipeline, options);
        job.is_for_flink = is_for_flink;
        Ok(Prepared {
            job,
            plan,
            staging_token: crate::secret(),
            artifacts: dependencies.is_empty().then(Staged::new),
            dependencies,
            since: Instant::now(),
        })
    }

    async fn plan_natively(
        &self,
        pipeline: &mut Pipeline,
        options: &Options,
    ) -> Result<(Arc<Plan>, Dependencies)> {
        let selection = self.selector.for_job(pipeline, options);
        selection.choose_alternatives(pipeline).await;
        let (is_streaming, lent) = (options.flag("streaming"), std::mem::take(pipeline));
        let (plan, returned) = offload(true, move || (Plan::new(&lent, is_streaming), lent)).await;
        *pipeline = returned;
        let plan = Arc::new(plan?);
        let environments = plan.environments.iter().zip(selection.environments(&plan).await?);
        let dependencies = environments
            .filter(|(planned, chosen)| chosen.needs_artifacts && !planned.proto.dependencies.is_empty())
            .map(|(planned, _)| (planned.id.clone(), planned.proto.dependencies.clone()))
            .collect();
        Ok((plan, dependencies))
    }

    pub async fn stage(&self, client: &mut Uploader) -> Result<(), Status> {
        let token = client.responses.message().await?.map(|first| first.staging_token).unwrap_or_default();
        let found = self
            .prepared
            .lock()
            .iter()
            .find(|(_, job)| job.staging_token == token)
            .map(|(id, job)| (id.clone(), job.dependencies.clone()));
        let (id, dependencies) = found
            .ok_or_else(|| Status::permission_denied("this staging token belongs to no prepared job"))?;
        let mut artifacts = Staged::new();
        for (environment, wanted) in dependencies {
            artifacts.insert(environment, client.fetch_all(&wanted, &self.artifacts).await.map_err(refusal)?);
        }
        self.prepared.lock().entry(id).and_modify(|prepared| prepared.artifacts = Some(artifacts));
        Ok(())
    }

    pub async fn run(self: Arc<Self>, id: &str) -> Result<(), Status> {
        // Taken before the check, so that a server that stops waits for this job too.
        let _starting = self.running.token();
        if self.running.is_closed() {
            return Err(Status::unavailable("the server is shutting down"));
        }
        if self.prepared.lock().get(id).is_some_and(|prepared| prepared.artifacts.is_none()) {
            return Err(Status::failed_precondition("the job's artifacts have not been staged"));
        }
        // A client that retries Run gets the job that it already started.
        let Some(Prepared { job, plan, artifacts, .. }) = self.prepared.lock().remove(id) else {
            return self.get(id).map(drop);
        };
        self.check_room(self.live.lock().len(), "running")?;
        let job = Arc::new(job);
        let artifacts = artifacts.unwrap_or_default();
        let life = match plan {
            Some(plan) => self.submit(job.clone(), plan, artifacts).await,
            None => self.submit_to_flink(job.clone(), artifacts).await,
        };
        self.spawn(job, life.inspect_err(|_| drop(self.folder.job_folder(id).remove())).map_err(refusal)?);
        Ok(())
    }

    pub(super) fn spawn(
        self: &Arc<Self>,
        job: Arc<Job>,
        life: impl Future<Output = Ending> + Send + 'static,
    ) {
        job.move_to(State::Starting);
        self.live.lock().push(job.clone());
        if self.running.is_closed() && !self.folder.is_durable {
            job.cancel();
        }
        let registry = self.clone();
        self.running.spawn(async move {
            if registry.clone().end(job.clone(), life.await).await {
                registry.live.lock().retain(|other| other.id != job.id);
            }
        });
    }

    /// A job is unknown until it runs. Python then follows it without a deadline.
    pub fn get(&self, id: &str) -> Result<Arc<Job>, Status> {
        if let Some(job) = self.live.lock().iter().find(|job| job.id == id) {
            return Ok(job.clone());
        }
        let history = &self.folder.history;
        if !history.has(id) {
            return Err(Status::not_found(format!("there is no job '{id}'")));
        }
        let lost = |error: std::io::Error| Status::data_loss(error.to_string());
        Ok(Arc::new(Job::from_history(
            id.into(),
            history.summary(id).map_err(lost)?,
            history.details(id).map_err(lost)?,
        )))
    }

    pub(super) fn live(&self) -> Vec<Arc<Job>> {
        self.live.lock().clone()
    }

    /// By its id, or else the newest with that name. An empty name stands for any.
    pub fn find(&self, id_or_name: &str) -> Result<Arc<Job>, Status> {
        self.get(id_or_name).or_else(|error| {
            let newest = self
                .recent(usize::MAX)
                .into_iter()
                .rfind(|job| id_or_name.is_empty() || job.name == id_or_name);
            let error =
                if id_or_name.is_empty() { Status::not_found("the server has no jobs") } else { error };
            self.get(&newest.ok_or(error)?.id)
        })
    }

    /// Oldest first. Ended jobs come without their pipelines, messages and metrics.
    pub fn recent(&self, most_ended: usize) -> Vec<Arc<Job>> {
        let (mut jobs, history) = (self.live(), &self.folder.history);
        let ended = history.ids().into_iter().rev().filter(|id| jobs.iter().all(|job| job.id != *id));
        let read = |id: String| {
            Some(Arc::new(Job::from_history(id.clone(), history.summary(&id).ok()?, Default::default())))
        };
        jobs.extend(ended.take(most_ended).filter_map(read).collect::<Vec<_>>());
        jobs.sort_by_key(|job| job.submitted);
        jobs
    }

    /// Jobs take a last checkpoint or, if nothing could resume them, are cancelled.
    pub async fn stop_all(&self) {
        self.running.close();
        let cancels = !self.folder.is_durable && !self.running.is_empty();
        if self.folder.is_durable {
            self.engine.stopping.cancel();
        } else {
            self.live().iter().for_each(|job| job.cancel());
        }
        self.running.wait().await;
        if cancels {
            // Lets the final states reach their clients.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
