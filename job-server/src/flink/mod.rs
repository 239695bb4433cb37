//! The second engine: hands a job to Beam's Flink runner, and follows it on the cluster.
//!
//! Beam's job server only submits. Everything after that is read from Flink itself, so neither that
//! server nor this one has to stay up for the job to go on.

mod environments;
mod failures;
mod features;
mod follow;
mod handover;
mod job_server;
mod metrics;
pub mod pool;
mod rest;
mod settings;
mod stream_end;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gantry_proto::pipeline::Pipeline;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::artifacts::{Dependencies, Staged};
use crate::config;
use crate::jobs::{Ending, Job};
use crate::options::Options;
use crate::storage::JobFolder;
use job_server::JobServer;
use rest::Cluster;

/// Those that Beam has a runner for.
const VERSIONS: [&str; 5] = ["1.19", "1.20", "2.0", "2.1", "2.2"];

pub struct Flink {
    cluster: Cluster,
    /// The cluster's own dashboard.
    url: String,
    images: Vec<String>,
    job_server: JobServer,
    /// Held while a job is handed over, so that the next one sees which slots are left.
    turn: Mutex<()>,
}

/// Whether a job asks for Flink. A server without Flink leaves other values to programs that have an
/// `engine` option of their own.
pub fn is_wanted(options: &Options, flink: Option<&Flink>) -> Result<bool> {
    match (options.setting("engine").as_deref(), flink) {
        (Some("flink"), None) => {
            bail!("--engine=flink needs the --job_endpoint of a `gantry serve --flink-master HOST:PORT`")
        }
        (Some("flink"), Some(_)) => Ok(true),
        (None | Some("native"), _) | (_, None) => Ok(false),
        (Some(other), Some(_)) => bail!("there is no engine '{other}'; choose 'native' or 'flink'"),
    }
}

impl Flink {
    pub fn new(config: config::Flink, scratch: &Path) -> Result<Option<Self>> {
        let Some(master) = config.flink_master else { return Ok(None) };
        let cluster = Cluster::at(&master)?;
        let url = config.flink_url.map_or_else(|| format!("http://{}", cluster.master), String::from);
        Ok(Some(Self {
            cluster,
            url: url.trim_end_matches('/').into(),
            images: config.flink_images,
            job_server: JobServer::new(config.flink_job_endpoint, config.flink_jars, scratch.into())?,
            turn: Mutex::default(),
        }))
    }

    /// Refuses a job that cannot work on this cluster. Says what it has to stage.
    pub async fn accept(&self, pipeline: &mut Pipeline, options: &Options) -> Result<Dependencies> {
        features::check(pipeline, options)?;
        let dependencies = environments::choose(pipeline, options, &self.images)?;
        let facts = self.cluster.facts().await?;
        ensure!(
            VERSIONS.contains(&&*facts.version),
            "the cluster runs Flink {}, and Beam's runner needs one of {}",
            facts.version,
            VERSIONS.join(", ")
        );
        ensure!(
            !options.is_loopback() || facts.is_on_this_host,
            "LOOPBACK workers are out of reach of TaskManagers on other hosts or in containers. \
             Leave out --environment_type, so that the pool beside each TaskManager starts them"
        );
        settings::for_job(pipeline, options, &facts)?;
        self.job_server.check(&facts.version).await?;
        Ok(dependencies)
    }
}

/// A job for Flink. It goes on from wherever its folder says that it has got to.
pub struct Assignment {
    pub flink: Option<Arc<Flink>>,
    pub job: Arc<Job>,
    pub folder: JobFolder,
    pub artifacts: Staged,
    /// The server is stopping. Flink is not.
    pub stopping: CancellationToken,
}

impl Assignment {
    pub async fn run(self) -> Ending {
        let ending = self.hand_over_and_follow().await;
        ending.unwrap_or_else(|error| Ending::Failed { cause: format!("{error:#}"), keeps_checkpoint: false })
    }

    async fn hand_over_and_follow(&self) -> Result<Ending> {
        let handover = match self.folder.read_handover()? {
            Some(handover) => handover,
            None => {
                let flink = self.flink.as_ref().context("The server no longer has a --flink-master.")?;
                match handover::attempt(flink, self).await? {
                    Ok(handover) => handover,
                    Err(ending) => return Ok(ending),
                }
            }
        };
        let following = self.stopping.run_until_cancelled(follow::until_end(&self.job, handover));
        following.await.unwrap_or(Ok(Ending::Suspended))
    }
}
