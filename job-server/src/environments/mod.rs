//! Where SDK workers run. Each kind of environment is a [`Launcher`].

mod external;
mod output;
mod process;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use gantry_proto::pipeline::{
    self as pb, AnyOfEnvironmentPayload, ExternalPayload, Pipeline, ProcessPayload,
};
use gantry_proto::urn::{environment as urn, protocol};
use prost::Message;

pub use output::Console;

use crate::options::Options;
use external::Pool;
use process::Program;

/// Gantry's own kind of process environment, which `GantryRunner` uses. See [`Program`].
const COMMAND_URN: &str = "gantry:env:command:v1";
const MOST_WORKERS: usize = 1024;

/// What a worker needs to find the runner.
pub struct Launch {
    pub worker_id: String,
    pub endpoint: String,
    /// Where to make a folder for the worker, if it runs on this host.
    pub scratch: PathBuf,
    pub console: Console,
}

#[tonic::async_trait]
pub trait Launcher: Send + Sync {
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

/// What jobs may use.
pub enum Policy {
    /// Only the server's own user can submit.
    Anything,
    Listed {
        processes: bool,
        pools: Vec<String>,
    },
}

pub struct Environment {
    pub launcher: Arc<dyn Launcher>,
    pub workers: usize,
    /// How many cores each worker can keep busy.
    pub slots: usize,
}

impl Environment {
    pub fn new(proto: &pb::Environment, options: &Options, policy: &Policy, cores: usize) -> Result<Self> {
        let launcher = launcher(proto, policy)?;
        let is_multi_core = proto.supports(protocol::MULTI_CORE_BUNDLE_PROCESSING);
        // Such workers are threads of the submitter, so more of them gain nothing.
        let is_in_submitter = proto.urn == urn::EXTERNAL
            && options.text("environment_type") == Some("LOOPBACK")
            && !options.has_experiment("use_loopback_process_worker");
        let requested = options
            .count("num_workers")?
            .or(options.count("sdk_worker_parallelism")?.filter(|count| *count > 1));
        let workers = requested.unwrap_or(if is_multi_core || is_in_submitter { 1 } else { cores });
        let workers = workers.min(options.count("max_num_workers")?.unwrap_or(usize::MAX));
        ensure!(workers <= MOST_WORKERS, "it asks for {workers} workers, and the limit is {MOST_WORKERS}");
        Ok(Self { launcher, workers, slots: if is_multi_core { cores.div_ceil(workers) } else { 1 } })
    }
}

fn launcher(proto: &pb::Environment, policy: &Policy) -> Result<Arc<dyn Launcher>> {
    let payload = proto.payload.clone();
    match proto.urn.as_str() {
        urn::PROCESS | COMMAND_URN if matches!(policy, Policy::Listed { processes: false, .. }) => {
            bail!(
                "this server starts no processes for jobs; its operator can allow that with --allow-processes"
            )
        }
        urn::PROCESS => Ok(Arc::new(Program::from_beam(ProcessPayload::decode(payload)?)?)),
        COMMAND_URN => Ok(Arc::new(serde_json::from_slice::<Program>(&payload)?)),
        urn::EXTERNAL => {
            let pool = Pool::new(ExternalPayload::decode(payload)?)?;
            if let Policy::Listed { pools, .. } = policy {
                let is_listed = pools.iter().any(|listed| listed == "*" || *listed == pool.address);
                ensure!(
                    is_listed,
                    "this server does not use the worker pool at {}; its operator can list it in --allow-pools",
                    pool.address
                );
            }
            Ok(Arc::new(pool))
        }
        urn::ANYOF => {
            let alternatives = AnyOfEnvironmentPayload::decode(payload)?.environments;
            let reasons = alternatives
                .iter()
                .filter(|one| one.urn != urn::ANYOF)
                .filter_map(|one| launcher(one, policy).err());
            bail!(
                "none of its alternative environments is usable: {}",
                reasons.map(|reason| reason.to_string()).collect::<Vec<_>>().join("; ")
            )
        }
        other => bail!(
            "Gantry does not start workers in '{other}' environments. Use --runner=gantry_beam.GantryRunner, \
             or an --environment_type of LOOPBACK, PROCESS or EXTERNAL"
        ),
    }
}

/// Replaces each any-of environment with the first of its alternatives that can be used.
pub fn choose_alternatives(pipeline: &mut Pipeline, policy: &Policy) {
    const DEEPEST_NESTING: usize = 10;
    fn choose(environment: &pb::Environment, policy: &Policy, depth: usize) -> Option<pb::Environment> {
        if environment.urn != urn::ANYOF {
            return launcher(environment, policy).is_ok().then(|| environment.clone());
        }
        let alternatives = AnyOfEnvironmentPayload::decode(environment.payload.clone()).ok()?.environments;
        alternatives.iter().find_map(|alternative| choose(alternative, policy, depth.checked_sub(1)?))
    }
    for environment in
        pipeline.components.iter_mut().flat_map(|components| components.environments.values_mut())
    {
        if let Some(chosen) = choose(environment, policy, DEEPEST_NESTING) {
            *environment = chosen;
        }
    }
}

/// A command environment holds all the submitter's variables, which GetPipeline must not show.
pub fn hide_secrets(pipeline: &mut Pipeline) {
    let environments =
        pipeline.components.iter_mut().flat_map(|components| components.environments.values_mut());
    environments
        .filter(|environment| environment.urn == COMMAND_URN)
        .for_each(|environment| environment.payload.clear());
}
