//! Starts the services, and stops them with all their workers.

use std::fs::{self, DirBuilder, File, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::Stream;
use gantry_core::store::Store;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::server::Connected;

use crate::artifacts::ArtifactStore;
use crate::config::{Resources, Serve};
use crate::engine::Engine;
use crate::environments::Policy;
use crate::jobs::{self, Registry};
use crate::listen::{self, Strangers};
use crate::{fn_api, jobs::StagingEndpoint};

pub async fn public(config: Serve) -> Result<()> {
    let default_folder = || dirs::data_local_dir().map(|folder| folder.join("gantry"));
    let data_dir = config
        .resources
        .data_dir
        .clone()
        .or_else(default_folder)
        .context("there is no home folder; pass --data-dir")?;
    let (_lock, scratch) =
        claim(&data_dir).with_context(|| format!("cannot use the data folder {}", data_dir.display()))?;

    let job_listener = listen::bind((config.job_host, config.job_port).into(), "--job-port").await?;
    let worker_listener =
        listen::bind((config.worker_host, config.worker_port).into(), "--worker-port").await?;
    let worker_address = worker_listener.local_addr()?;
    let worker_url = match config.advertised_host {
        Some(host) => format!("{host}:{}", worker_address.port()),
        None if config.worker_host.is_unspecified() => {
            bail!("--worker-host {} needs --advertised-host", config.worker_host)
        }
        None => worker_address.to_string(),
    };
    let is_local = config.job_host.is_loopback();
    let policy = if is_local {
        Policy::Anything
    } else {
        Policy::Listed { processes: config.allow_processes, pools: config.allow_pools }
    };
    let registry = registry(&config.resources, &scratch, worker_url, policy, false);

    let strangers = Strangers::default();
    let job_address = job_listener.local_addr()?;
    let clients = listen::connections(job_listener, is_local.then(|| strangers.clone()));
    let announce = async {
        println!("Gantry is listening. Submit with --job_endpoint={job_address}");
        std::future::pending().await
    };
    run(registry, (clients, strangers, StagingEndpoint::AsDialled), worker_listener, announce).await
}

pub async fn private(resources: Resources) -> Result<()> {
    let owner = std::os::unix::net::UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    owner.set_nonblocking(true)?;
    let mut owner = UnixStream::from_std(owner)?;
    let private_folder = |parent: &Path| {
        let folder = fs::create_dir_all(parent).and_then(|()| {
            tempfile::Builder::new()
                .prefix("gantry-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent)
        });
        folder.with_context(|| format!("cannot make a folder in {}", parent.display()))
    };
    let scratch = private_folder(&resources.data_dir.clone().unwrap_or_else(std::env::temp_dir))?;
    // A socket's path must be short, which the temporary folder's may not be.
    let socket_folder = private_folder(Path::new("/tmp"))?;
    let socket = socket_folder.path().join("jobs");
    let clients = UnixListenerStream::new(UnixListener::bind(&socket)?);
    let endpoint = format!("unix:{}", socket.display());

    let worker_listener =
        listen::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), "another loopback address").await?;
    let registry = registry(
        &resources,
        scratch.path(),
        worker_listener.local_addr()?.to_string(),
        Policy::Anything,
        true,
    );
    let owner_leaves = async {
        owner.write_all(format!("{endpoint}\n").as_bytes()).await?;
        // Whether it closed the socket or was killed makes no difference.
        let _ = owner.read_to_end(&mut Vec::new()).await;
        Ok(())
    };
    run(
        registry,
        (clients, Strangers::default(), StagingEndpoint::Fixed(endpoint.clone())),
        worker_listener,
        owner_leaves,
    )
    .await
}

/// Locks the data folder, and returns an empty scratch folder within it.
fn claim(data_dir: &Path) -> Result<(File, PathBuf)> {
    let mut private = DirBuilder::new();
    private.recursive(true).mode(0o700).create(data_dir)?;
    let lock = File::create(data_dir.join("gantry.lock"))?;
    lock.try_lock().context("another server has it; pass a different --data-dir")?;
    // The name is unlikely to be anybody else's, in case the data folder has other uses.
    let scratch = data_dir.join("gantry-scratch");
    if scratch.exists() {
        fs::remove_dir_all(&scratch)?;
    }
    private.create(&scratch)?;
    Ok((lock, fs::canonicalize(scratch)?))
}

fn registry(
    resources: &Resources,
    scratch: &Path,
    worker_url: String,
    policy: Policy,
    shares_terminal: bool,
) -> Arc<Registry> {
    let cores = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let engine = Engine {
        store: Store::new(resources.memory, scratch.into()),
        workers: fn_api::Workers::default(),
        worker_url,
        scratch: scratch.into(),
        cores: cores.get(),
        worker_cores: resources.workers.unwrap_or(cores).get(),
        worker_start_timeout: Duration::from_secs(resources.worker_start_timeout),
        shares_terminal,
    };
    Arc::new(Registry::new(engine, ArtifactStore::new(scratch.into()), policy))
}

async fn run<C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static>(
    registry: Arc<Registry>,
    (clients, strangers, staging): (impl Stream<Item = std::io::Result<C>>, Strangers, StagingEndpoint),
    worker_listener: TcpListener,
    until: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut status_wanted = signal(SignalKind::user_defined1())?;
    let workers = registry.engine.workers.clone();
    let stop = async {
        let log_statuses = async {
            while status_wanted.recv().await.is_some() {
                workers.log_statuses().await;
            }
        };
        let outcome = tokio::select! {
            outcome = until => outcome,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            () = log_statuses => Ok(()),
        };
        // The services stay up meanwhile, so that clients hear how their jobs ended.
        registry.cancel_all().await;
        outcome
    };
    tokio::select! {
        outcome = stop => outcome,
        outcome = jobs::serve(registry.clone(), clients, strangers, staging) => outcome.context("the Job API stopped"),
        outcome = fn_api::serve(workers.clone(), worker_listener) => outcome.context("the Fn API stopped"),
    }
}
