//! The JSON that the dashboard reads, and its two actions.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use gantry_proto::status::{JobStatus, Jobs, JobsQuery, LogQuery, Logs, Stacks, StacksQuery, StatusQuery};
use tonic::{Code, Status};

use super::graph::{self, Drawing};
use crate::jobs::Monitor;

const MOST_ENDED_JOBS: u32 = 100;

pub struct Refusal(Status);
type Answer<T> = Result<Json<T>, Refusal>;

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = match self.0.code() {
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (code, self.0.message().to_owned()).into_response()
    }
}

pub fn routes() -> Router<Monitor> {
    Router::new()
        .route("/api/jobs", get(jobs))
        .route("/api/jobs/{job}", get(status))
        .route("/api/jobs/{job}/graph", get(drawing))
        .route("/api/jobs/{job}/logs", get(logs))
        .route("/api/jobs/{job}/stacks/{worker}", get(stacks))
        .route("/api/jobs/{job}/cancel", post(cancel))
        .route("/api/jobs/{job}/drain", post(drain))
}

async fn jobs(State(monitor): State<Monitor>) -> Json<Jobs> {
    Json(monitor.jobs(JobsQuery { most_ended: MOST_ENDED_JOBS }).await)
}

async fn status(State(monitor): State<Monitor>, Path(job): Path<String>) -> Answer<JobStatus> {
    Ok(Json(monitor.status(StatusQuery { job, is_brief: false }).await?))
}

#[derive(serde::Deserialize)]
struct Unfolded {
    /// Indexes into the status's transforms, with commas between.
    #[serde(default)]
    open: String,
}

async fn drawing(
    State(monitor): State<Monitor>,
    Path(job): Path<String>,
    query: Query<Unfolded>,
) -> Answer<Drawing> {
    let open = query.open.split(',').filter_map(|index| index.parse().ok()).collect();
    Ok(Json(monitor.with_job(job, move |job| graph::draw(job.outline(), &open)).await??))
}

async fn logs(
    State(monitor): State<Monitor>,
    Path(job): Path<String>,
    query: Query<LogQuery>,
) -> Answer<Logs> {
    Ok(Json(monitor.logs(LogQuery { job, ..query.0 }).await?))
}

async fn stacks(
    State(monitor): State<Monitor>,
    Path((job, worker)): Path<(String, String)>,
) -> Answer<Stacks> {
    Ok(Json(monitor.stacks(StacksQuery { job, worker }).await?))
}

async fn cancel(State(monitor): State<Monitor>, Path(job): Path<String>) -> Answer<()> {
    Ok(Json(monitor.with_job(job, |job| job.cancel()).await?))
}

async fn drain(State(monitor): State<Monitor>, Path(job): Path<String>) -> Answer<()> {
    Ok(Json(monitor.with_job(job, |job| job.drain()).await??))
}
