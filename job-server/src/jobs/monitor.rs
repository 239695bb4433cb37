//! Answers questions about jobs, for the command line over gRPC and for the dashboard.

use std::sync::Arc;

use gantry_proto::status::monitor_server;
use gantry_proto::status::{self as pb, Jobs, JobsQuery, LogQuery, Logs, Stacks, StacksQuery, StatusQuery};
use tonic::{Request, Response, Status};

use super::service::Reply;
use super::{Job, Registry};
use crate::engine::offload;
use crate::status;

#[derive(Clone)]
pub struct Monitor {
    pub registry: Arc<Registry>,
    pub dashboard: Option<String>,
}

impl Monitor {
    /// Ended jobs are read from disk, and a large pipeline takes a while to describe.
    pub async fn with_job<T: Send + 'static>(
        &self,
        id_or_name: String,
        read: impl FnOnce(Arc<Job>) -> T + Send + 'static,
    ) -> Result<T, Status> {
        let registry = self.registry.clone();
        offload(true, move || registry.find(&id_or_name).map(read)).await
    }

    pub fn server(&self) -> Result<pb::Server, Status> {
        let engine = &self.registry.engine;
        let disk = rustix::fs::statvfs(&engine.scratch).map_err(std::io::Error::from)?;
        Ok(pb::Server {
            version: env!("CARGO_PKG_VERSION").into(),
            dashboard: self.dashboard.clone(),
            memory_used_bytes: engine.store.reserved_bytes() as u64,
            disk_free_bytes: disk.f_bavail * disk.f_frsize,
            disk_size_bytes: disk.f_blocks * disk.f_frsize,
            workers: engine.workers.connected() as u64,
        })
    }

    pub async fn jobs(&self, JobsQuery { most_ended }: JobsQuery) -> Jobs {
        let registry = self.registry.clone();
        let list = move || {
            registry.recent(most_ended as usize).iter().rev().map(|job| status::summary(job)).collect()
        };
        Jobs { jobs: offload(true, list).await }
    }

    pub async fn status(&self, StatusQuery { job, is_brief }: StatusQuery) -> Result<pb::JobStatus, Status> {
        self.with_job(job, move |job| if is_brief { status::brief(&job) } else { status::full(&job) }).await
    }

    pub async fn logs(&self, query: LogQuery) -> Result<Logs, Status> {
        self.with_job(query.job.clone(), move |job| job.subscribe().borrow().search(&query)).await?
    }

    pub async fn stacks(&self, StacksQuery { job, worker }: StacksQuery) -> Result<Stacks, Status> {
        let job = self.with_job(job, |job| job.id.clone()).await?;
        let found = self.registry.engine.workers.find(&job, &worker);
        let worker = found.ok_or_else(|| Status::not_found(format!("{job} has no '{worker}'")))?;
        Ok(Stacks { text: worker.stacks().await })
    }
}

#[tonic::async_trait]
impl monitor_server::Monitor for Monitor {
    async fn get_server(&self, _: Request<pb::ServerQuery>) -> Reply<pb::Server> {
        self.server().map(Response::new)
    }

    async fn list_jobs(&self, request: Request<JobsQuery>) -> Reply<Jobs> {
        Ok(Response::new(self.jobs(request.into_inner()).await))
    }

    async fn get_status(&self, request: Request<StatusQuery>) -> Reply<pb::JobStatus> {
        self.status(request.into_inner()).await.map(Response::new)
    }

    async fn get_logs(&self, request: Request<LogQuery>) -> Reply<Logs> {
        self.logs(request.into_inner()).await.map(Response::new)
    }

    async fn get_stacks(&self, request: Request<StacksQuery>) -> Reply<Stacks> {
        self.stacks(request.into_inner()).await.map(Response::new)
    }
}
