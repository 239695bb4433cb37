//! Starts the services, and stops them with all their workers.

use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::Stream;
use futures::future::OptionFuture;
use gantry_core::store::Store;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::Connected;

use crate::artifacts::ArtifactStore;
use crate::config::{Flink, Resources, Serve};
use crate::engine::{Engine, Fleet};
use crate::environments::docker::{Docker, Owner};
use crate::environments::{Policy, Selector};
use crate::jobs::{self, Monitor, Registry, StagingEndpoint};
use crate::listen::{self, Strangers};
use crate::storage::{self, DataFolder};
use crate::{flink, fn_api, pools, web};

pub async fn public(config: Serve) -> Result<()> {
    let default_folder = || dirs::data_local_dir().map(|folder| folder.join("gantry"));
    let data_dir = config
        .resources
        .data_dir
        .clone()
        .or_else(default_folder)
        .context("there is no home folder; pass --data-dir")?;
    let folder = DataFolder::claim(&data_dir, true, config.resources.history)
        .with_context(|| format!("cannot use the data folder {}", data_dir.display()))?;

    let job_listener = listen::bind(&config.job_host, config.job_port, "--job-port").await?;
    let worker_listener = listen::bind(&config.worker_host, config.worker_port, "--worker-port").await?;
    let default_web_port = if config.job_port == 0 { 0 } else { web::DEFAULT_PORT };
    let site =
        web::Site::bind(&config.resources.web, config.resources.web.web_port.unwrap_or(default_web_port))
            .await?;
    tracing::info!("The dashboard is at {}", site.url);
    let (job_address, worker_address) = (job_listener.local_addr()?, worker_listener.local_addr()?);
    let worker_url = match config.advertised_host {
        Some(host) => (format!("{host}:{}", worker_address.port()), true),
        None if worker_address.ip().is_unspecified() => {
            bail!("--worker-host {} needs --advertised-host", config.worker_host)
        }
        None => (worker_address.to_string(), false),
    };
    let is_local = job_address.ip().is_loopback();
    // Beam's job server loads classes and settings that a job names.
    let Flink { flink_master, flink_job_endpoint, .. } = &config.flink;
    ensure!(
        is_local || config.allow_processes || flink_master.is_none() || flink_job_endpoint.is_some(),
        "off loopback, --flink-master needs --flink-job-endpoint, or --allow-processes to start that here"
    );
    let flink = flink::Flink::new(config.flink, &folder.scratch)?;
    let policy = if is_local {
        Policy::Anything
    } else {
        Policy::Listed {
            processes: config.allow_processes,
            images: config.allow_images,
            pools: config.allow_pools,
        }
    };
    let owner = Owner::DataFolder(folder.id.clone());
    let registry =
        registry(&config.resources, folder, worker_url, (policy, config.pool_secret.is_some()), owner, flink);
    registry
        .resume_all()
        .await
        .with_context(|| format!("cannot use the data folder {}", data_dir.display()))?;

    let clients =
        listen::connections(job_listener, is_local.then(|| registry.selector.docker.strangers.clone()));
    let fleet = registry.engine.fleet.clone();
    let pools = match config.pool_secret {
        Some(secret) => {
            Some((listen::bind(&config.pool_host, config.pool_port, "--pool-port").await?, secret))
        }
        None => None,
    };
    let announce = async {
        if let Some((listener, _)) = &pools {
            tracing::info!("Pools can join at {}.", listener.local_addr()?);
        }
        println!("Gantry is listening. Submit with --job_endpoint={job_address}");
        let Some((listener, secret)) = pools else { return std::future::pending().await };
        // In a task of its own, so that pools stay connected while jobs stop at shutdown.
        tokio::spawn(pools::serve(listener, secret, fleet, worker_address)).await?
    };
    run(registry, (clients, StagingEndpoint::AsDialled), worker_listener, Some(site), announce).await
}

pub async fn private(resources: Resources) -> Result<()> {
    let owner = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    owner.set_nonblocking(true)?;
    let mut owner = UnixStream::from_std(owner)?;
    let scratch = storage::temporary_folder(&resources.data_dir.clone().unwrap_or_else(std::env::temp_dir))?;
    let socket_folder = storage::socket_folder()?;
    let socket = socket_folder.path().join("jobs");
    let clients = UnixListenerStream::new(UnixListener::bind(&socket)?);
    let endpoint = format!("unix:{}", socket.display());

    let worker_listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let worker_url = (worker_listener.local_addr()?.to_string(), false);
    let site = OptionFuture::from(resources.web.web_port.map(|port| web::Site::bind(&resources.web, port)));
    let site = site.await.transpose()?.inspect(|site| eprintln!("Gantry's dashboard is at {}", site.url));
    let folder = DataFolder::claim(scratch.path(), false, resources.history)?;
    let registry =
        registry(&resources, folder, worker_url, (Policy::Anything, false), Owner::PrivateServers, None);
    let owner_leaves = async {
        owner.write_all(format!("{endpoint}\n").as_bytes()).await?;
        // Whether it closed the socket or was killed makes no difference.
        let _ = owner.read_to_end(&mut Vec::new()).await;
        Ok(())
    };
    run(registry, (clients, StagingEndpoint::Fixed(endpoint.clone())), worker_listener, site, owner_leaves)
        .await
}

fn registry(
    resources: &Resources,
    folder: DataFolder,
    worker_url: (String, bool),
    (policy, takes_pools): (Policy, bool),
    owner: Owner,
    flink: Option<flink::Flink>,
) -> Arc<Registry> {
    crate::allocator::fit_to(resources.memory);
    let scratch = folder.scratch.as_path();
    let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let engine = Engine {
        store: Store::new(resources.memory, scratch.into()),
        workers: fn_api::Workers::default(),
        fleet: Arc::new(Fleet::new(resources.workers.unwrap_or(cores).get())),
        worker_url: worker_url.0.clone(),
        scratch: scratch.into(),
        cores: cores.get(),
        worker_start_timeout: Duration::from_secs(resources.worker_start_timeout),
        worker_idle_timeout: Duration::from_secs(resources.worker_idle_timeout),
        worker_hang_timeout: Duration::from_secs(resources.worker_hang_timeout),
        stopping: Default::default(),
        shares_terminal: matches!(owner, Owner::PrivateServers),
    };
    let (config, workers) = (resources.containers.clone(), engine.workers.clone());
    let docker = Arc::new(Docker {
        config,
        owner,
        workers,
        strangers: Strangers::default(),
        worker_url,
        state: Default::default(),
    });
    tokio::spawn(docker.clone().remove_leftovers());
    let artifacts = ArtifactStore::new(scratch.into(), resources.largest_artifact);
    Arc::new(Registry::new(
        (engine, flink),
        artifacts,
        Selector { policy, docker, takes_pools },
        folder,
        resources.most_jobs,
    ))
}

/// Ctrl-C and SIGTERM.
pub struct StopSignals(Signal, Signal);

impl StopSignals {
    pub fn new() -> Result<Self> {
        Ok(Self(signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

async fn run<C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static>(
    registry: Arc<Registry>,
    (clients, staging): (impl Stream<Item = std::io::Result<C>>, StagingEndpoint),
    worker_listener: TcpListener,
    site: Option<web::Site>,
    until: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut stop_signals = StopSignals::new()?;
    let strangers = registry.selector.docker.strangers.clone();
    let mut status_wanted = signal(SignalKind::user_defined1())?;
    let workers = registry.engine.workers.clone();
    let monitor =
        Monitor { registry: registry.clone(), dashboard: site.as_ref().map(|site| site.url.clone()) };
    let site = OptionFuture::from(site.map(|site| site.serve(monitor.clone(), strangers.for_another_port())));
    let stop = async {
        let log_statuses = async {
            while status_wanted.recv().await.is_some() {
                workers.log_statuses().await;
            }
        };
        let outcome = tokio::select! {
            outcome = until => outcome,
            () = stop_signals.next() => Ok(()),
            () = log_statuses => Ok(()),
        };
        // The services stay up meanwhile, so that clients hear how their jobs ended.
        registry.stop_all().await;
        registry.selector.docker.finish_removals().await;
        outcome
    };
    tokio::select! {
        outcome = stop => outcome,
        Some(outcome) = site => outcome.context("the dashboard stopped"),
        outcome = jobs::serve(monitor, clients, strangers, staging) => outcome.context("the Job API stopped"),
        outcome = fn_api::serve(workers.clone(), worker_listener) => outcome.context("the Fn API stopped"),
    }
}
