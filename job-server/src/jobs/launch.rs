//! How a job comes to run: afresh, from a snapshot, in place of another job, or after a restart.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use gantry_core::plan::Plan;
use gantry_core::scheduler::{Limits, Renames, Scheduler};
use gantry_core::store::{Checkpoint, Retained, Store};
use gantry_proto::stored;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::job::{CopyOrder, Job, State};
use super::{Ending, Importance, Registry, feed};
use crate::artifacts::Staged;
use crate::engine::{Submission, offload, wall_clock};
use crate::flink;
use crate::storage::JobFolder;

/// What either engine makes of a job.
pub(super) type Life = BoxFuture<'static, Ending>;

enum Origin {
    /// The folder has a checkpoint if the job is an update or starts from a snapshot.
    Submitted {
        plan: Arc<Plan>,
        renames: Renames,
    },
    Restart,
}

/// Takes up the checkpoint in the store's folder, and leaves one there that a restart can use.
fn restore(
    job: &Job,
    origin: Origin,
    store: &Store,
    limits: Limits,
) -> Result<(Scheduler, Arc<Plan>, Retained)> {
    let (checkpoint, mut retained) =
        if store.is_durable() { Checkpoint::load(store)? } else { Default::default() };
    let continued = |checkpoint: &Checkpoint, renames: &Renames| {
        let plan =
            Arc::new(Plan::pinned(&job.pipeline, job.options.flag("streaming"), &renames.pins(checkpoint))?);
        anyhow::Ok((
            Scheduler::restore(plan.clone(), limits, (checkpoint, renames), store, wall_clock())?,
            plan,
        ))
    };
    let (mut scheduler, plan) = match (origin, checkpoint) {
        (Origin::Restart, None) => bail!("its checkpoint is missing from {}", store.folder().display()),
        (Origin::Restart, Some(mut checkpoint)) => {
            job.restore_metrics(std::mem::take(&mut checkpoint.manifest.metrics));
            return continued(&checkpoint, &Renames::default())
                .map(|(scheduler, plan)| (scheduler, plan, retained));
        }
        (Origin::Submitted { plan, .. }, None) => (Scheduler::new(plan.clone(), limits), plan),
        (Origin::Submitted { renames, .. }, Some(mut checkpoint)) => {
            checkpoint.manifest.draining = false;
            continued(&checkpoint, &renames)?
        }
    };
    if store.is_durable() {
        scheduler.checkpoint().save(store, &mut retained)?;
        scheduler.checkpoint_saved(wall_clock());
    }
    Ok((scheduler, plan, retained))
}

impl Registry {
    /// Once this has returned, the job survives a restart.
    pub(super) async fn submit(&self, job: Arc<Job>, plan: Arc<Plan>, artifacts: Staged) -> Result<Life> {
        let (options, folder) = (&job.options, self.folder.job_folder(&job.id));
        let (is_update, snapshot) =
            (options.flag("update"), options.text("create_from_snapshot").filter(|id| !id.is_empty()));
        let origin =
            Origin::Submitted { plan, renames: Renames(options.text_map("transform_name_mapping")?) };
        if !self.folder.is_durable {
            ensure!(
                !is_update && snapshot.is_none(),
                "--update and --create_from_snapshot need the --job_endpoint of a `gantry serve`"
            );
            return Ok(self.engine.clone().run(self.load(job, artifacts, origin).await?).boxed());
        }
        folder.create()?;
        let replaced = match (is_update, snapshot) {
            (true, Some(_)) => bail!("a job takes --update or --create_from_snapshot, but not both"),
            (true, None) => Some(self.pause_namesake(&job, &folder).await?),
            (false, Some(id)) => {
                Checkpoint::copy(&self.folder.snapshots.find(id)?.1, &folder.path)?;
                None
            }
            (false, None) => None,
        };

        let submission = self.load(job.clone(), artifacts.clone(), origin).await?;
        let replaces = replaced.as_ref().map(|(old, _)| old.id.clone()).unwrap_or_default();
        let record = stored::Job { replaces, ..job.record() };
        offload(true, move || folder.write_record(record, &artifacts)).await?;
        if let Some((old, replace)) = replaced {
            old.log(Importance::JobMessageBasic, format!("Replaced by {}.", job.id));
            let _ = replace.send(());
            feed::ended(old.subscribe()).await;
        }
        Ok(self.engine.clone().run(submission).boxed())
    }

    /// Once this has returned, the job survives a restart.
    pub(super) async fn submit_to_flink(&self, job: Arc<Job>, artifacts: Staged) -> Result<Life> {
        let (folder, record, files) = (self.folder.job_folder(&job.id), job.record(), artifacts.clone());
        offload(true, move || folder.create().and_then(|()| folder.write_record(record, &files))).await?;
        Ok(self.life_on_flink(job, artifacts))
    }

    fn life_on_flink(&self, job: Arc<Job>, artifacts: Staged) -> Life {
        let (flink, folder) = (self.flink.clone(), self.folder.job_folder(&job.id));
        flink::Assignment { flink, job, folder, artifacts, stopping: self.engine.stopping.clone() }
            .run()
            .boxed()
    }

    /// The job stands still until the sender is used, which ends it, or dropped.
    async fn pause_namesake(&self, job: &Job, folder: &JobFolder) -> Result<(Arc<Job>, oneshot::Sender<()>)> {
        let is_namesake = |old: &Arc<Job>| old.name == job.name && old.state().state() == State::Running;
        let namesakes: Vec<_> = self.live().into_iter().filter(is_namesake).collect();
        let [old] = &namesakes[..] else {
            bail!(
                "--update needs exactly one running job with the --job_name '{}', and there are {}",
                job.name,
                namesakes.len()
            );
        };
        let (replace, is_replaced) = oneshot::channel();
        old.copy_checkpoint(folder.path.clone(), Some(is_replaced)).await?;
        Ok((old.clone(), replace))
    }

    async fn load(&self, job: Arc<Job>, artifacts: Staged, origin: Origin) -> Result<Submission> {
        let is_resumed = matches!(origin, Origin::Restart);
        let store = match self.folder.is_durable {
            true => self.engine.store.durable_in(self.folder.job_folder(&job.id).path),
            false => self.engine.store.clone(),
        };
        let (limits, owned) = (self.engine.limits(&store), (job.clone(), store.clone()));
        let (scheduler, plan, retained) =
            offload(store.is_durable(), move || restore(&owned.0, origin, &owned.1, limits)).await?;
        let (selection, deadline) = (
            self.selector.for_job(&job.pipeline, &job.options),
            Instant::now() + self.engine.worker_start_timeout,
        );
        let environments = loop {
            match selection.environments(&plan).await {
                // After a reboot, the Docker engine may come up later than this server.
                Err(_)
                    if is_resumed
                        && Instant::now() < deadline
                        && !job.cancel_requested.is_cancelled()
                        && !self.engine.stopping.is_cancelled() =>
                {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                environments => break environments?,
            }
        };
        Ok(Submission { job, plan, scheduler, store, retained, environments, artifacts, is_resumed })
    }

    /// Takes up the jobs that the last server left. Their ids answer from here on.
    pub async fn resume_all(self: &Arc<Self>) -> Result<()> {
        let mut records = Vec::new();
        for folder in self.folder.job_folders()? {
            match folder.read_record() {
                Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error.into()),
                // It was never accepted.
                Err(error) if error.kind() == ErrorKind::NotFound => folder.remove()?,
                _ if self.folder.history.has(&folder.id) => {
                    let states = self.folder.history.summary(&folder.id)?.states;
                    self.dispose(&folder, states.last().is_some_and(|last| last.state() == State::Failed))?;
                }
                record => records.push((folder, record)),
            }
        }
        let replaced: Vec<String> =
            records.iter().flat_map(|(_, record)| record).map(|record| record.replaces.clone()).collect();
        for (folder, record) in records {
            let (mut record, damage) =
                record.map_or_else(|error| (stored::Job::default(), Some(error)), |record| (record, None));
            let artifacts = std::mem::take(&mut record.artifacts);
            let (job, is_replaced) =
                (Arc::new(Job::from_record(folder.id.clone(), record)), replaced.contains(&folder.id));
            let registry = self.clone();
            self.spawn(job.clone(), async move {
                if is_replaced {
                    return Ending::Reached(State::Updated);
                }
                let loading = async {
                    damage.map_or(Ok(()), Err)?;
                    let artifacts = folder
                        .read_artifacts(artifacts, &registry.artifacts)
                        .context("an artifact is missing")?;
                    if job.is_for_flink {
                        return Ok(registry.life_on_flink(job.clone(), artifacts));
                    }
                    let submission = registry.load(job.clone(), artifacts, Origin::Restart).await?;
                    anyhow::Ok(registry.engine.clone().run(submission).boxed())
                };
                match loading.await {
                    Ok(life) => {
                        job.log(
                            Importance::JobMessageBasic,
                            "Resuming after a restart of the server.".into(),
                        );
                        life.await
                    }
                    Err(_) if registry.engine.stopping.is_cancelled() => Ending::Suspended,
                    Err(_) if job.cancel_requested.is_cancelled() => Ending::Reached(State::Cancelled),
                    Err(error) => Ending::Failed {
                        cause: format!("The job cannot resume: {error:#}"),
                        keeps_checkpoint: !job.is_for_flink,
                    },
                }
            });
        }
        Ok(())
    }
}

impl Job {
    /// Has the running job copy its state to a folder. See [`CopyOrder`].
    pub(super) async fn copy_checkpoint(
        &self,
        to: std::path::PathBuf,
        is_replaced: Option<oneshot::Receiver<()>>,
    ) -> Result<()> {
        ensure!(!self.is_for_flink, "{} is on Flink, where `flink savepoint` saves its state", self.id);
        let (copied, outcome) = oneshot::channel();
        let order = async {
            self.orders.send(CopyOrder { to, copied, is_replaced }).ok()?;
            outcome.await.ok()
        };
        let outcome = tokio::select! {
            outcome = order => outcome,
            () = feed::ended(self.subscribe()) => None,
        };
        Ok(outcome.with_context(|| format!("{} is no longer running", self.id))??)
    }
}
