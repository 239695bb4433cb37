//! A Gantry server for one job. It listens on a private Unix socket, and ends when this process lets go of it.

use std::io::{BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

pub struct PrivateServer {
    pub endpoint: String,
    process: Child,
    lifeline: UnixStream,
}

impl PrivateServer {
    pub fn start() -> Result<Self> {
        let binary = std::env::var_os("GANTRY_BINARY").unwrap_or("gantry".into());
        let (lifeline, theirs) = UnixStream::pair()?;
        // In its own group it misses Ctrl-C, and so can still cancel the job.
        let process =
            Command::new(&binary).arg("serve-private").stdin(OwnedFd::from(theirs)).process_group(0).spawn();
        let process = process.with_context(|| {
            format!(
                "cannot run {binary:?}. Put Gantry on the PATH or in GANTRY_BINARY, or give a --job_endpoint"
            )
        })?;
        let mut server = Self { endpoint: String::new(), process, lifeline };
        BufReader::new(&server.lifeline).read_line(&mut server.endpoint)?;
        ensure!(
            server.endpoint.pop().is_some(),
            "Gantry's server did not start; its reason is on standard error"
        );
        Ok(server)
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        if self.lifeline.shutdown(Shutdown::Both).is_ok() {
            let _ = self.process.wait();
        }
    }
}
