//! Where SDK workers run. Each kind of environment is a [`Launcher`].

pub mod docker;
mod external;
mod output;
mod process;
mod selection;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

pub use output::{Capture, Console, Stream};
pub use process::{Program, tie_to_this_process};
pub use selection::{Environment, Policy, Selector, hide_secrets, is_in_java_submitter};

use crate::fn_api::Assignment;

/// How a launcher's workers differ from the default.
#[derive(Clone, Default)]
pub struct Setup {
    /// Where they reach the Fn API, if not at its advertised address.
    pub endpoint: Option<String>,
    /// The job's Python packages are already installed where they run.
    pub has_packages: bool,
    /// They may be taken away at any moment.
    pub is_preemptible: bool,
}

/// What a worker needs to find the runner.
pub struct Launch {
    pub worker_id: String,
    pub endpoint: String,
    /// Where to make a folder for the worker, if it runs on this host.
    pub scratch: PathBuf,
    pub console: Console,
}

impl Launch {
    fn endpoint_flags(&self) -> [String; 4] {
        ["provision", "logging", "artifact", "control"]
            .map(|service| format!("--{service}_endpoint={}", self.endpoint))
    }
}

#[tonic::async_trait]
pub trait Launcher: Send + Sync {
    /// Comes before each launch. It may take long the first time, and its failure fails the job.
    async fn set_up(&self, _assignment: &Assignment) -> Result<Setup> {
        Ok(Setup::default())
    }

    async fn launch(&self, launch: Launch) -> Result<Box<dyn Instance>>;
}

/// A launched worker.
#[tonic::async_trait]
pub trait Instance: Send {
    /// Returns once the worker has ended, if its environment can tell.
    async fn ended(&mut self);

    /// Ends the worker, by force after `grace`. Says how it ended and what it last wrote, if known.
    async fn stop(self: Box<Self>, grace: Duration) -> Option<String>;
}

/// Whether a name fits a pattern, in which a final `*` stands for any rest.
pub fn fits(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}
