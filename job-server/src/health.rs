//! `gantry health`, for a container's health check.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Health {
    #[arg(long, env = "GANTRY_JOB_HOST", default_value = "127.0.0.1")]
    job_host: String,

    #[arg(long, env = "GANTRY_JOB_PORT", default_value_t = 8099)]
    job_port: u16,

    /// Check a pool instead, by the file that it keeps while it is joined.
    #[arg(long, env = "GANTRY_JOINED_FILE")]
    joined_file: Option<PathBuf>,
}

pub async fn check(Health { job_host, job_port, joined_file }: Health) -> Result<()> {
    if let Some(file) = joined_file {
        ensure!(file.exists(), "the pool has not joined its server");
        return Ok(());
    }
    let channel = Endpoint::from_shared(format!("http://{job_host}:{job_port}"))?
        .connect_timeout(TIMEOUT)
        .timeout(TIMEOUT)
        .connect()
        .await?;
    HealthClient::new(channel).check(HealthCheckRequest::default()).await?;
    Ok(())
}
