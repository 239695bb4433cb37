//! The commands that talk to a running server.

pub mod health;
pub mod snapshot;

use std::time::Duration;

use anyhow::{Context, Result};
use tonic::transport::{Channel, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Server {
    /// The server's address.
    #[arg(long, env = "GANTRY_JOB_HOST", default_value = "127.0.0.1")]
    job_host: String,

    /// The port of its Job API.
    #[arg(long, env = "GANTRY_JOB_PORT", default_value_t = 8099)]
    job_port: u16,
}

impl Server {
    async fn connect(&self) -> Result<Channel> {
        let address = format!("{}:{}", self.job_host, self.job_port);
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?.connect_timeout(CONNECT_TIMEOUT);
        endpoint.connect().await.with_context(|| format!("no server answers at {address}"))
    }
}
