//! The server's jobs, from Prepare until they drop out of its history.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gantry_core::plan::Plan;
use gantry_proto::job::PrepareJobRequest;
use gantry_proto::pipeline::ArtifactInformation;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::job::{Job, State, is_final};
use crate::artifacts::{self, Artifact, ArtifactStore, Uploader};
use crate::engine::{Engine, Submission, offload};
use crate::environments::{self, Environment, Selector};
use crate::options::Options;

const PREPARATION_LIFETIME: Duration = Duration::from_secs(3600);
const MOST_ENDED_JOBS: usize = 1000;

pub struct Registry {
    pub engine: Arc<Engine>,
    artifacts: ArtifactStore,
    pub selector: Selector,
    prepared: Mutex<HashMap<String, Prepared>>,
    /// Oldest first.
    jobs: Mutex<Vec<Arc<Job>>>,
    running: TaskTracker,
}

struct Prepared {
    job: Job,
    plan: Arc<Plan>,
    environments: Vec<Environment>,
    staging_token: String,
    /// What to stage for each environment.
    dependencies: Vec<Vec<ArtifactInformation>>,
    /// For each environment, once all are staged.
    artifacts: Option<Vec<Vec<Artifact>>>,
    since: Instant,
}

impl Registry {
    pub fn new(engine: Engine, artifacts: ArtifactStore, selector: Selector) -> Self {
        let (prepared, jobs, running) = Default::default();
        Self { engine: Arc::new(engine), artifacts, selector, prepared, jobs, running }
    }

    /// Plans a job, or says why it cannot run. Returns its id and its staging token.
    pub async fn prepare(&self, request: PrepareJobRequest) -> Result<(String, String)> {
        let mut pipeline = request.pipeline.context("the request has no pipeline")?;
        let options = Options::new(request.pipeline_options.unwrap_or_default());
        let selection = self.selector.for_job(&pipeline, &options);
        selection.choose_alternatives(&mut pipeline).await;
        let is_streaming = options.flag("streaming");
        let (plan, mut pipeline) =
            offload(true, move || (Plan::new(&pipeline, is_streaming), pipeline)).await;
        let (plan, mut environments) = (Arc::new(plan?), Vec::new());
        for planned in &plan.environments {
            let environment = async {
                planned.proto.dependencies.iter().try_for_each(artifacts::check_name)?;
                selection.environment(&planned.proto).await
            };
            environments.push(
                environment.await.with_context(|| format!("transform '{}' cannot run", planned.used_by))?,
            );
        }
        environments::hide_secrets(&mut pipeline);

        let (id, staging_token) = (format!("job-{}", &crate::secret()[..12]), crate::secret());
        let name = options.text("job_name").map_or(request.job_name, Into::into);
        let dependencies: Vec<_> = plan
            .environments
            .iter()
            .zip(&environments)
            .map(
                |(planned, chosen)| {
                    if chosen.needs_artifacts { planned.proto.dependencies.clone() } else { Vec::new() }
                },
            )
            .collect();
        let artifacts = dependencies.iter().all(Vec::is_empty).then(|| vec![Vec::new(); environments.len()]);
        let job = Job::new(id.clone(), name, pipeline, options);
        let mut prepared = self.prepared.lock();
        prepared.retain(|_, prepared| prepared.since.elapsed() < PREPARATION_LIFETIME);
        prepared.insert(
            id.clone(),
            Prepared {
                job,
                plan,
                environments,
                staging_token: staging_token.clone(),
                dependencies,
                artifacts,
                since: Instant::now(),
            },
        );
        Ok((id, staging_token))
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
        let mut artifacts = Vec::new();
        for wanted in &dependencies {
            let fetched = client.fetch_all(wanted, &self.artifacts).await;
            artifacts.push(fetched.map_err(|error| Status::invalid_argument(format!("{error:#}")))?);
        }
        self.prepared.lock().entry(id).and_modify(|prepared| prepared.artifacts = Some(artifacts));
        Ok(())
    }

    pub fn run(&self, id: &str) -> Result<(), Status> {
        let mut prepared = self.prepared.lock();
        if self.running.is_closed() {
            return Err(Status::unavailable("the server is shutting down"));
        }
        if prepared.get(id).is_some_and(|prepared| prepared.artifacts.is_none()) {
            return Err(Status::failed_precondition("the job's artifacts have not been staged"));
        }
        // A client that retries Run gets the job that it already started.
        let Some(Prepared { job, plan, environments, artifacts, .. }) = prepared.remove(id) else {
            return self.get(id).map(drop);
        };
        let job = Arc::new(job);
        job.move_to(State::Starting);
        let mut jobs = self.jobs.lock();
        let has_ended = |job: &Arc<Job>| is_final(job.state().state());
        if jobs.iter().filter(|job| has_ended(job)).count() >= MOST_ENDED_JOBS
            && let Some(oldest) = jobs.iter().position(has_ended)
        {
            jobs.remove(oldest);
        }
        jobs.push(job.clone());
        self.running.spawn(self.engine.clone().run(Submission {
            job,
            plan,
            environments,
            artifacts: artifacts.unwrap_or_default(),
        }));
        Ok(())
    }

    /// A job is unknown until it runs. Python then follows it without a deadline.
    pub fn get(&self, id: &str) -> Result<Arc<Job>, Status> {
        self.jobs
            .lock()
            .iter()
            .rfind(|job| job.id == id)
            .cloned()
            .ok_or_else(|| Status::not_found(format!("there is no job '{id}'")))
    }

    pub fn all(&self) -> Vec<Arc<Job>> {
        self.jobs.lock().clone()
    }

    pub async fn cancel_all(&self) {
        // Under the lock that `run` holds, so that no job slips in between.
        drop((self.prepared.lock(), self.running.close()));
        let had_jobs = !self.running.is_empty();
        self.all().iter().for_each(|job| job.cancel());
        self.running.wait().await;
        if had_jobs {
            // Lets the final states reach their clients.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
