//! `gantry pool`: offers this host's cores to a server.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;

use super::messages::{Channel, FromAgent, FromServer};
use super::{HANDSHAKE_TIMEOUT, dial, relay, tls};
use crate::config::Pool;
use crate::environments::docker::host_name;
use crate::environments::{Console, Launch, Launcher, Program};
use crate::listen;

const REJOIN_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Server {
    address: String,
    tls: TlsConnector,
}

impl Server {
    async fn connect(&self, purpose: &'static str) -> Result<TlsStream<TcpStream>> {
        let handshake = self.tls.connect(purpose.try_into()?, dial(&self.address).await?);
        Ok(tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await??)
    }
}

struct Agent {
    config: Pool,
    program: Program,
    endpoint: String,
    scratch: PathBuf,
    leaving: CancellationToken,
}

pub async fn run(config: Pool) -> Result<()> {
    let server = Server { address: config.server.clone(), tls: config.pool_secret.connector()? };
    let tunnel = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let scratch = tempfile::Builder::new().prefix("gantry-pool-").tempdir()?;
    let agent = Arc::new(Agent {
        program: Program::following_beam(config.command.clone())?,
        endpoint: tunnel.local_addr()?.to_string(),
        scratch: scratch.path().into(),
        leaving: CancellationToken::new(),
        config,
    });
    tokio::spawn(carry(tunnel, server.clone()));
    let mut stop = crate::serve::StopSignals::new()?;
    let signals = async {
        stop.next().await;
        tracing::info!("Leaving once running bundles have ended. Another signal stops them now.");
        agent.leaving.cancel();
        stop.next().await;
    };
    tokio::select! {
        () = signals => Ok(()),
        outcome = agent.stay_joined(&server) => outcome,
    }
}

async fn carry(tunnel: TcpListener, server: Server) {
    let mut connections = std::pin::pin!(listen::connections(tunnel, None));
    while let Some(Ok(mut connection)) = connections.next().await {
        let server = server.clone();
        tokio::spawn(async move {
            match server.connect(tls::WORKER).await {
                Ok(mut secure) => relay(&mut secure, &mut connection).await,
                Err(error) => tracing::warn!("cannot carry a worker's connection: {error:#}"),
            }
        });
    }
}

impl Agent {
    async fn stay_joined(self: &Arc<Self>, server: &Server) -> Result<()> {
        let mut last_error = String::new();
        while let Some(connection) = self.leaving.run_until_cancelled(server.connect(tls::AGENT)).await {
            let error = match connection {
                Ok(connection) => {
                    last_error.clear();
                    self.work(connection)
                        .await
                        .err()
                        .map_or("it closed the connection".into(), |error| format!("{error:#}"))
                }
                Err(error) if is_refused_certificate(&error) => {
                    bail!("the server at {} has a different pool secret", server.address)
                }
                Err(error) => format!("{error:#}"),
            };
            if error != last_error && !self.leaving.is_cancelled() {
                tracing::warn!("Trying to join {}: {error}", server.address);
            }
            last_error = error;
            self.leaving.run_until_cancelled(tokio::time::sleep(REJOIN_PAUSE)).await;
        }
        Ok(())
    }

    /// Serves one connection. Its workers end with it.
    async fn work(self: &Arc<Self>, connection: TlsStream<TcpStream>) -> Result<()> {
        let ((reports, outbound), (orders, mut inbound)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let slots = self.config.slots.or(std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let _ = reports.send(FromAgent::JoinV1 {
            name: host_name(),
            slots,
            images: self.config.image.clone(),
            is_preemptible: self.config.preemptible,
            endpoint: self.endpoint.clone(),
        });
        tracing::info!("Joined {} with {slots} slots.", self.config.server);
        let _joined = match &self.config.joined_file {
            Some(path) => {
                Some(std::fs::write(path, "").and_then(|()| tempfile::TempPath::try_from_path(path))?)
            }
            None => None,
        };
        let obey = async move {
            let (mut workers, mut stops, mut is_leaving) = (JoinSet::new(), HashMap::new(), false);
            while !(is_leaving && workers.is_empty()) {
                tokio::select! {
                    Some(order) = inbound.recv() => match order {
                        FromServer::Start { worker } => {
                            let (stop, stopped) = oneshot::channel();
                            stops.insert(worker.clone(), stop);
                            workers.spawn(self.clone().run_worker(worker, stopped, reports.clone()));
                        }
                        FromServer::Stop { worker, grace } => stops.remove(&worker).into_iter().for_each(|stop| _ = stop.send(grace)),
                    },
                    Some(_) = workers.join_next() => {}
                    () = self.leaving.cancelled(), if !is_leaving => {
                        is_leaving = true;
                        let _ = reports.send(FromAgent::Leave);
                    }
                }
            }
            // The channel ends once it has sent the last reports.
            drop(reports);
            std::future::pending().await
        };
        tokio::select! {
            outcome = Channel::new(connection).run(outbound, |order| drop(orders.send(order))) => outcome,
            outcome = obey => outcome,
        }
    }

    async fn run_worker(
        self: Arc<Self>,
        worker: String,
        mut stopped: oneshot::Receiver<Duration>,
        reports: mpsc::UnboundedSender<FromAgent>,
    ) {
        let (printer, output) = (worker.clone(), reports.clone());
        let console = Console::Relay(Arc::new(move |stream, text| {
            drop(output.send(FromAgent::Output { worker: printer.clone(), stream, text }))
        }));
        let launch = Launch {
            worker_id: worker.clone(),
            endpoint: self.endpoint.clone(),
            scratch: self.scratch.clone(),
            console,
        };
        let report = match self.program.launch(launch).await.context("The pool cannot start it") {
            Err(error) => Some(format!("{error:#}")),
            Ok(mut instance) => {
                let grace = tokio::select! {
                    grace = &mut stopped => grace,
                    () = instance.ended() => {
                        let _ = reports.send(FromAgent::Ended { worker: worker.clone() });
                        stopped.await
                    }
                };
                instance.stop(grace.unwrap_or_default()).await
            }
        };
        let _ = reports.send(FromAgent::Stopped { worker, report });
    }
}

fn is_refused_certificate(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()?.downcast_ref());
    matches!(cause, Some(tokio_rustls::rustls::Error::InvalidCertificate(_)))
}
