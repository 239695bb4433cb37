//! Workers that are containers, started the way Beam's container contract describes.

mod container;
mod image;
mod limits;
mod network;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bollard::models::{ContainerCreateBody, HostConfig};
use bollard::query_parameters::ListContainersOptions;
use gantry_proto::pipeline as pb;
use regex_lite::Regex;
use rustix::process::Pid;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::{Instance, Launch, Launcher, Setup};
use crate::config::Containers;
use crate::fn_api::{Assignment, Workers};
use crate::listen::Strangers;
use crate::options::Options;
use container::Container;
use network::Route;
pub use network::host_name;

const OWNER_LABEL: &str = "gantry.owner";
const RUN_LABEL: &str = "gantry.run";
const PID_LABEL: &str = "gantry.pid";
const JOB_LABEL: &str = "gantry.job";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Committing a large container keeps the engine silent for long.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(900);

/// Whose containers they are, which outlasts one run of a server.
pub enum Owner {
    /// Only one server at a time has a data folder.
    DataFolder(String),
    /// All of this user's private servers on this host.
    PrivateServers,
}

/// A server's use of the Docker engine.
pub struct Docker {
    pub config: Containers,
    pub owner: Owner,
    pub workers: Workers,
    pub strangers: Strangers,
    /// The Fn API's own address, and whether the operator says that containers can reach it.
    pub worker_url: (String, bool),
    pub state: State,
}

pub struct State {
    run: String,
    route: OnceCell<Route>,
    removals: TaskTracker,
    /// Jobs that need the same packages wait for each other, and install them once.
    installing: tokio::sync::Mutex<()>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            run: crate::secret(),
            route: OnceCell::new(),
            removals: TaskTracker::new(),
            installing: Default::default(),
        }
    }
}

async fn connect() -> Result<bollard::Docker> {
    let client = async {
        anyhow::Ok(
            tokio::time::timeout(
                CONNECT_TIMEOUT,
                bollard::Docker::connect_with_defaults()?.negotiate_version(),
            )
            .await??,
        )
    };
    let client = client.await.map_err(|error| {
        anyhow!(
            "cannot reach a Docker engine ({error:#}). Start one or set DOCKER_HOST; or use \
             --runner=gantry_beam.GantryRunner or --environment_type=LOOPBACK, which need none"
        )
    })?;
    Ok(client.with_timeout(REQUEST_TIMEOUT))
}

impl Docker {
    /// Applies the job's overrides, and then the operator's.
    pub fn image_for(&self, image: String, options: &Options) -> Result<String> {
        let mut overrides = options
            .texts("sdk_harness_container_image_overrides")
            .chain(self.config.docker_image_override.iter().map(String::as_str));
        overrides.try_fold(image, |image, entry| {
            let (pattern, replacement) = entry
                .rsplit_once(',')
                .with_context(|| format!("the image override '{entry}' is not REGEX,IMAGE"))?;
            let pattern = Regex::new(pattern)
                .with_context(|| format!("the image override '{entry}' has a bad pattern"))?;
            Ok(pattern.replace(&image, regex_lite::NoExpand(replacement)).into_owned())
        })
    }

    pub async fn launcher(
        self: &Arc<Self>,
        image: String,
        environment: &pb::Environment,
    ) -> Result<Arc<dyn Launcher>> {
        let limits = limits::host_config(&self.config, &environment.resource_hints)?;
        Ok(Arc::new(Image {
            docker: self.clone(),
            client: connect().await?,
            name: image,
            limits,
            ready: OnceCell::new(),
        }))
    }

    fn owner(&self) -> String {
        match &self.owner {
            Owner::DataFolder(id) => id.clone(),
            Owner::PrivateServers => format!("{}@{}", rustix::process::geteuid().as_raw(), host_name()),
        }
    }

    /// Removes the containers that a killed server left. Without an engine there are none.
    pub async fn remove_leftovers(self: Arc<Self>) {
        let Ok(client) = connect().await else { return };
        let filters = HashMap::from([("label".into(), vec![format!("{OWNER_LABEL}={}", self.owner())])]);
        let options = ListContainersOptions { all: true, filters: Some(filters), ..Default::default() };
        for found in client.list_containers(Some(options)).await.unwrap_or_default() {
            let labels = found.labels.unwrap_or_default();
            let is_in_use = match self.owner {
                Owner::DataFolder(_) => labels.get(RUN_LABEL) == Some(&self.state.run),
                Owner::PrivateServers => {
                    let pid = labels.get(PID_LABEL).and_then(|pid| Pid::from_raw(pid.parse().ok()?));
                    pid.is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
                }
            };
            if let Some(id) = found.id.filter(|_| !is_in_use) {
                self.state.removals.spawn(container::remove(client.clone(), id));
            }
        }
    }

    pub async fn finish_removals(&self) {
        self.state.removals.close();
        let _ = tokio::time::timeout(CONNECT_TIMEOUT, self.state.removals.wait()).await;
    }
}

/// One environment of one job.
struct Image {
    docker: Arc<Docker>,
    client: bollard::Docker,
    name: String,
    limits: HostConfig,
    ready: OnceCell<Result<Ready, String>>,
}

struct Ready {
    /// The environment's image, or one made from it that has the job's packages.
    image: String,
    has_packages: bool,
    route: Route,
    job_id: String,
}

impl Image {
    async fn get_ready(&self, assignment: &Assignment) -> Result<Ready> {
        let route = self
            .docker
            .state
            .route
            .get_or_try_init(|| network::route(&self.docker, &self.client))
            .await?
            .clone();
        let image = image::pull_if_missing(&self.client, &self.name, &assignment.job).await?;
        let mut ready = Ready { image, has_packages: false, route, job_id: assignment.job.id.clone() };
        if let Some(key) = &assignment.packages_key {
            (ready.image, ready.has_packages) =
                (image::with_packages(self, &ready, key, assignment).await?, true);
        }
        Ok(ready)
    }

    fn container_config(&self, ready: &Ready, arguments: Vec<String>) -> ContainerCreateBody {
        let Docker { config, state, .. } = &*self.docker;
        let labels = [
            (OWNER_LABEL, self.docker.owner()),
            (RUN_LABEL, state.run.clone()),
            (PID_LABEL, std::process::id().to_string()),
            (JOB_LABEL, ready.job_id.clone()),
        ];
        // A container serves one worker, so Python's boot need not spend seconds on a virtualenv.
        let variables = ["RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1".to_owned()].into_iter().chain(
            config.docker_env.iter().map(|variable| {
                std::env::var(variable).map_or(variable.clone(), |value| format!("{variable}={value}"))
            }),
        );
        ContainerCreateBody {
            image: Some(ready.image.clone()),
            cmd: Some(arguments),
            env: Some(variables.collect()),
            user: config.docker_user.clone(),
            labels: Some(labels.map(|(label, value)| (label.into(), value)).into()),
            host_config: Some(HostConfig {
                binds: Some(config.docker_mount.clone()),
                network_mode: Some(ready.route.network.clone()),
                ..self.limits.clone()
            }),
            ..Default::default()
        }
    }
}

#[tonic::async_trait]
impl Launcher for Image {
    async fn set_up(&self, assignment: &Assignment) -> Result<Setup> {
        let ready = self
            .ready
            .get_or_init(|| async { self.get_ready(assignment).await.map_err(|error| format!("{error:#}")) })
            .await;
        let ready = ready.as_ref().map_err(|error| anyhow!("{error}"))?;
        Ok(Setup {
            endpoint: Some(ready.route.endpoint.clone()),
            has_packages: ready.has_packages,
            is_preemptible: false,
        })
    }

    async fn launch(&self, launch: Launch) -> Result<Box<dyn Instance>> {
        let ready =
            self.ready.get().and_then(|ready| ready.as_ref().ok()).context("the image is not ready")?;
        let arguments =
            [format!("--id={}", launch.worker_id)].into_iter().chain(launch.endpoint_flags()).collect();
        let started = async {
            let mut container = Container::create(self, self.container_config(ready, arguments)).await?;
            container.start(launch.console.quietly()).await?;
            anyhow::Ok(container)
        };
        Ok(Box::new(started.await.with_context(|| format!("cannot start a container of '{}'", self.name))?))
    }
}
