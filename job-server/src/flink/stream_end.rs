//! Ends a stream whose sources have all run dry.
//!
//! With checkpoints on, Beam's sources idle for ever instead of finishing, because what follows a
//! finished source can take no more checkpoints. So Gantry stops the job once no watermark is held.

use anyhow::Result;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::rest::{Cluster, Vertex};

/// More would make the URL too long for Flink.
const NAMES_PER_REQUEST: usize = 8;

pub struct StreamEnd<'a> {
    cluster: &'a Cluster,
    id: &'a str,
    checkpoint_folder: &'a str,
    /// Flink's id for the request to stop.
    request: Option<String>,
}

#[derive(Deserialize)]
struct Metric {
    id: String,
    sum: Option<f64>,
}

impl<'a> StreamEnd<'a> {
    pub fn new(cluster: &'a Cluster, id: &'a str, checkpoint_folder: &'a str) -> Self {
        Self { cluster, id, checkpoint_folder, request: None }
    }

    pub async fn stop_if_reached(&mut self, vertices: &[Vertex]) -> Result<()> {
        // Flink forgets old requests, and a failed one has to be made again.
        if self.request.is_some()
            && self.outcome().await.is_ok_and(|outcome| outcome["failure-cause"].is_null())
        {
            return Ok(());
        }
        // The last are the likeliest to be behind.
        for vertex in vertices.iter().rev() {
            if !self.is_at_end(vertex).await? {
                return Ok(());
            }
        }
        let order = json!({ "drain": true, "targetDirectory": self.checkpoint_folder });
        let request = self.cluster.request(Method::POST, &format!("jobs/{}/stop", self.id)).json(&order);
        self.request = self.cluster.send(request, "/request-id").await?;
        Ok(())
    }

    /// Flink stops a job only with a savepoint, which is of no use once the job is done.
    pub async fn remove_savepoint(&self) -> Result<()> {
        if self.request.is_some() {
            let order = json!({ "savepoint-path": self.outcome().await?["location"] });
            let request = self.cluster.request(Method::POST, "savepoint-disposal").json(&order);
            self.cluster.send::<Value>(request, "").await?;
        }
        Ok(())
    }

    async fn outcome(&self) -> Result<Value> {
        let request = self.request.as_deref().unwrap_or_default();
        self.cluster.get(&format!("jobs/{}/savepoints/{request}", self.id), "/operation").await
    }

    async fn is_at_end(&self, vertex: &Vertex) -> Result<bool> {
        let path = format!("jobs/{}/vertices/{}/subtasks/metrics", self.id, vertex.id);
        let all: Vec<Metric> = self.cluster.get(&path, "").await?;
        let names: Vec<_> =
            all.into_iter().map(|one| one.id).filter(|id| id.ends_with(".currentOutputWatermark")).collect();
        // Unlike the least, the sum also shows a subtask that has not reported.
        let enough = (f64::from(vertex.parallelism) - 0.5) * i64::MAX as f64;
        for names in names.chunks(NAMES_PER_REQUEST) {
            let request =
                self.cluster.request(Method::GET, &path).query(&[("get", &*names.join(",")), ("agg", "sum")]);
            let sums: Vec<Metric> = self.cluster.send(request, "").await?;
            if sums.iter().filter(|one| one.sum > Some(enough)).count() < names.len() {
                return Ok(false);
            }
        }
        Ok(!names.is_empty())
    }
}
