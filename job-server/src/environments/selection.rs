//! Decides at Prepare whether and how each environment of a pipeline can be provided.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use gantry_core::plan::{Plan, Sdk};
use gantry_proto::pipeline::{
    self as pb, AnyOfEnvironmentPayload, DockerPayload, ExternalPayload, Pipeline, ProcessPayload,
};
use gantry_proto::urn::{environment as urn, protocol};
use prost::Message;

use super::docker::Docker;
use super::external::Pool;
use super::{Launcher, Program, fits};
use crate::artifacts;
use crate::boot::java;
use crate::options::Options;

/// Gantry's own kind of process environment, which `GantryRunner` uses. See [`Program`].
const COMMAND_URN: &str = "gantry:env:command:v1";
const MOST_WORKERS: usize = 1024;
const DEEPEST_ANY_OF: usize = 10;
/// Beam's own Java images. An expansion service names them for jars that bring a harness along.
const STOCK_JAVA_IMAGE: &str = "apache/beam_java*";

/// What jobs may use.
pub enum Policy {
    /// Only the server's own user can submit.
    Anything,
    Listed {
        processes: bool,
        images: Vec<String>,
        pools: Vec<String>,
    },
}

pub struct Environment {
    /// How this server starts its workers, if it can.
    pub launcher: Option<Arc<dyn Launcher>>,
    /// The container image, which pools that have joined may serve too.
    pub image: Option<String>,
    pub fewest: usize,
    pub most: usize,
    /// How many workers to ask for before there is any load to go by.
    pub at_first: usize,
    /// One worker can use all the cores of its host.
    pub is_multi_core: bool,
    /// False for workers that already have the job's files.
    pub needs_artifacts: bool,
    pub is_in_submitter: bool,
    /// Its workers run only where other jobs leave room.
    pub is_deferrable: bool,
}

pub struct Selector {
    pub policy: Policy,
    pub docker: Arc<Docker>,
    pub takes_pools: bool,
}

type Provision = (Option<Arc<dyn Launcher>>, Option<String>);

/// The choices for one job.
pub struct Selection<'a> {
    selector: &'a Selector,
    options: &'a Options,
    /// The job's own workers are not in containers, so its users expect those of other languages
    /// to see the same files and ports.
    prefers_host: bool,
}

impl Selector {
    pub fn for_job<'a>(&'a self, pipeline: &Pipeline, options: &'a Options) -> Selection<'a> {
        let mut all = pipeline.components.iter().flat_map(|components| components.environments.values());
        let prefers_host = options.is_loopback()
            || all.any(|environment| [COMMAND_URN, urn::PROCESS].contains(&&*environment.urn));
        Selection { selector: self, options, prefers_host }
    }
}

impl Selection<'_> {
    /// One for each environment of the plan.
    pub async fn environments(&self, plan: &Plan) -> Result<Vec<Environment>> {
        let mut environments = Vec::new();
        for planned in &plan.environments {
            let environment = self.environment(&planned.proto).await;
            environments
                .push(environment.with_context(|| format!("transform '{}' cannot run", planned.used_by))?);
        }
        Ok(environments)
    }

    async fn environment(&self, proto: &pb::Environment) -> Result<Environment> {
        proto.dependencies.iter().try_for_each(artifacts::check_name)?;
        let (options, (launcher, image)) = (self.options, self.provide(proto).await?);
        let is_in_submitter = is_in_submitter(proto, options);
        let parallelism = options.count("sdk_worker_parallelism")?.filter(|count| *count > 1);
        let (requested, limit) =
            (options.count("num_workers")?.or(parallelism), options.count("max_num_workers")?);
        let most = limit
            .or(if is_in_submitter { requested.or(Some(1)) } else { parallelism })
            .unwrap_or(MOST_WORKERS);
        let (fewest, most) = (requested.unwrap_or(1), most.min(MOST_WORKERS));
        ensure!(fewest <= most, "it asks for {fewest} workers, and the limit is {most}");
        let is_multi_core = proto.supports(protocol::MULTI_CORE_BUNDLE_PROCESSING);
        Ok(Environment {
            launcher,
            image,
            fewest,
            most,
            at_first: requested.unwrap_or(most),
            is_multi_core,
            is_in_submitter,
            is_deferrable: options.text("flexrs_goal").or(options.text("flex_r_s_goal"))
                == Some("COST_OPTIMIZED"),
            needs_artifacts: !is_in_java_submitter(proto, options)?,
        })
    }

    fn allows_processes(&self) -> bool {
        !matches!(self.selector.policy, Policy::Listed { processes: false, .. })
    }

    async fn provide(&self, proto: &pb::Environment) -> Result<Provision> {
        let payload = proto.payload.clone();
        let launcher: Arc<dyn Launcher> = match proto.urn.as_str() {
            urn::DOCKER => return self.container(proto).await,
            urn::PROCESS | COMMAND_URN if !self.allows_processes() => {
                bail!(
                    "this server starts no processes for jobs; its operator can allow that with --allow-processes"
                )
            }
            urn::PROCESS => Arc::new(Program::from_beam(ProcessPayload::decode(payload)?)?),
            COMMAND_URN => Arc::new(serde_json::from_slice::<Program>(&payload)?),
            urn::EXTERNAL => {
                let pool = Pool::new(ExternalPayload::decode(payload)?, Sdk::of(Some(proto)))?;
                if let Policy::Listed { pools, .. } = &self.selector.policy {
                    ensure!(
                        pools.iter().any(|listed| fits(listed, &pool.address)),
                        "this server does not use the worker pool at {}; its operator can list it in --allow-pools",
                        pool.address
                    );
                }
                Arc::new(pool)
            }
            urn::ANYOF => {
                bail!("{}", self.first_usable(proto).await.err().context("any-of was not resolved")?)
            }
            other => bail!(
                "Gantry does not start workers in '{other}' environments. Use --runner=gantry_beam.GantryRunner, \
                 or an --environment_type of DOCKER, LOOPBACK, PROCESS or EXTERNAL"
            ),
        };
        Ok((Some(launcher), None))
    }

    async fn container(&self, proto: &pb::Environment) -> Result<Provision> {
        let Selector { policy, docker, takes_pools } = self.selector;
        let image =
            docker.image_for(DockerPayload::decode(proto.payload.clone())?.container_image, self.options)?;
        if self.prefers_host
            && self.allows_processes()
            && fits(STOCK_JAVA_IMAGE, &image)
            && java::find().is_some()
        {
            return Ok((Some(Arc::new(Program::boot()?)), None));
        }
        let on_engine = async {
            if let Policy::Listed { images, .. } = policy {
                ensure!(
                    images.iter().any(|listed| fits(listed, &image)),
                    "this server does not run the image '{image}'; its operator can list it in --allow-images"
                );
            }
            docker.launcher(image.clone(), proto).await
        };
        match on_engine.await {
            Ok(launcher) => Ok((Some(launcher), Some(image))),
            Err(_) if *takes_pools => Ok((None, Some(image))),
            Err(error) => Err(error),
        }
    }

    /// Prefers what this server can start itself to what a pool might.
    async fn first_usable(&self, any_of: &pb::Environment) -> Result<pb::Environment> {
        let (mut unvisited, mut reasons, mut for_pools) = (vec![(any_of.clone(), 0)], Vec::new(), None);
        while let Some((environment, depth)) = unvisited.pop() {
            if environment.urn == urn::ANYOF {
                ensure!(depth < DEEPEST_ANY_OF, "its any-of environments are nested too deeply");
                let mut alternatives = AnyOfEnvironmentPayload::decode(environment.payload)?.environments;
                alternatives.sort_by_key(|alternative| self.prefers_host && alternative.urn == urn::DOCKER);
                unvisited.extend(alternatives.into_iter().rev().map(|alternative| (alternative, depth + 1)));
                continue;
            }
            match Box::pin(self.provide(&environment)).await {
                Ok((Some(_), _)) => return Ok(environment),
                Ok(_) => for_pools = for_pools.or(Some(environment)),
                Err(reason) => reasons.push(format!("{reason:#}")),
            }
        }
        for_pools.with_context(|| {
            format!("none of its alternative environments is usable: {}", reasons.join("; "))
        })
    }

    /// Replaces each any-of environment with one of its alternatives. One that has none is refused
    /// later, if a transform uses it.
    pub async fn choose_alternatives(&self, pipeline: &mut Pipeline) {
        for environment in
            environments(pipeline).filter(|environment| environment.urn == urn::ANYOF).collect::<Vec<_>>()
        {
            if let Ok(chosen) = self.first_usable(environment).await {
                *environment = chosen;
            }
        }
    }
}

/// Such workers are threads of the submitter, so more of them gain nothing.
fn is_in_submitter(proto: &pb::Environment, options: &Options) -> bool {
    proto.urn == urn::EXTERNAL
        && options.is_loopback()
        && !options.has_experiment("use_loopback_process_worker")
}

/// Java offers its whole class path even to workers in its own JVM.
pub fn is_in_java_submitter(proto: &pb::Environment, options: &Options) -> Result<bool> {
    Ok(is_in_submitter(proto, options)
        && ExternalPayload::decode(proto.payload.clone())?
            .endpoint
            .is_some_and(|pool| Some(&*pool.url) == options.text("default_environment_config")))
}

fn environments(pipeline: &mut Pipeline) -> impl Iterator<Item = &mut pb::Environment> {
    pipeline.components.iter_mut().flat_map(|components| components.environments.values_mut())
}

/// A command environment holds all the submitter's variables, which GetPipeline must not show.
pub fn hide_secrets(pipeline: &mut Pipeline) {
    environments(pipeline)
        .filter(|environment| environment.urn == COMMAND_URN)
        .for_each(|environment| environment.payload.clear());
}
