//! `gantry health`, for a container's health check.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::{CONNECT_TIMEOUT, Server};

#[derive(clap::Args)]
pub struct Health {
    #[command(flatten)]
    server: Server,

    /// Check a pool instead, by the file that it keeps while it is joined.
    #[arg(long, env = "GANTRY_JOINED_FILE")]
    joined_file: Option<PathBuf>,
}

pub async fn check(Health { server, joined_file }: Health) -> Result<()> {
    if let Some(file) = joined_file {
        ensure!(file.exists(), "the pool has not joined its server");
        return Ok(());
    }
    let mut client = HealthClient::new(server.connect().await?);
    tokio::time::timeout(CONNECT_TIMEOUT, client.check(HealthCheckRequest::default())).await??;
    Ok(())
}
