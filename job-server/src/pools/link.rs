//! The server's end of one agent's connection, as a launcher of workers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::messages::{Channel, FromAgent, FromServer};
use crate::engine::{Fleet, Site};
use crate::environments::{Console, Instance, Launch, Launcher, Setup};
use crate::fn_api::Assignment;

/// `None` once the connection has ended.
type Started = Arc<Mutex<Option<HashMap<String, Watch>>>>;

/// Dropping it tells the worker's instance that the worker has ended.
struct Watch {
    console: Console,
    alive: Option<DropGuard>,
    report: oneshot::Sender<Option<String>>,
}

pub async fn serve(channel: Channel<impl AsyncRead + AsyncWrite + Unpin>, fleet: Arc<Fleet>) -> Result<()> {
    let (orders, outbound) = mpsc::unbounded_channel();
    let (started, mut membership): (Started, _) = (Arc::new(Mutex::new(Some(HashMap::new()))), None);
    let handle = |message| {
        let mut watches = started.lock();
        let Some(watches) = watches.as_mut() else { return };
        match message {
            FromAgent::JoinV1 { name, slots, images, endpoint, is_preemptible } => {
                let launcher = Arc::new(Link {
                    name: name.clone(),
                    endpoint,
                    is_preemptible,
                    orders: orders.clone(),
                    started: started.clone(),
                });
                membership = Some(fleet.join(Site { name, slots, images, launcher }));
            }
            FromAgent::Leave => membership = None,
            FromAgent::Output { worker, stream, text } => {
                watches.get(&worker).into_iter().for_each(|watch| watch.console.pass_on(stream, text.clone()))
            }
            FromAgent::Ended { worker } => {
                watches.get_mut(&worker).into_iter().for_each(|watch| watch.alive = None)
            }
            FromAgent::Stopped { worker, report } => {
                drop(watches.remove(&worker).map(|watch| watch.report.send(report)))
            }
        }
    };
    let outcome = channel.run(outbound, handle).await;
    // The pool leaves first, so that its lost workers are not replaced on it.
    drop(membership);
    *started.lock() = None;
    outcome
}

struct Link {
    name: String,
    is_preemptible: bool,
    endpoint: String,
    orders: mpsc::UnboundedSender<FromServer>,
    started: Started,
}

#[tonic::async_trait]
impl Launcher for Link {
    async fn set_up(&self, _assignment: &Assignment) -> Result<Setup> {
        Ok(Setup {
            endpoint: Some(self.endpoint.clone()),
            has_packages: false,
            is_preemptible: self.is_preemptible,
        })
    }

    async fn launch(&self, Launch { worker_id: worker, console, .. }: Launch) -> Result<Box<dyn Instance>> {
        let (ended, (report, reported)) = (CancellationToken::new(), oneshot::channel());
        let watch = Watch { console, alive: Some(ended.clone().drop_guard()), report };
        self.started
            .lock()
            .as_mut()
            .with_context(|| format!("the pool '{}' has gone", self.name))?
            .insert(worker.clone(), watch);
        let _ = self.orders.send(FromServer::Start { worker: worker.clone() });
        Ok(Box::new(Remote { pool: self.name.clone(), worker, orders: self.orders.clone(), ended, reported }))
    }
}

struct Remote {
    pool: String,
    worker: String,
    orders: mpsc::UnboundedSender<FromServer>,
    ended: CancellationToken,
    reported: oneshot::Receiver<Option<String>>,
}

#[tonic::async_trait]
impl Instance for Remote {
    async fn ended(&mut self) {
        self.ended.cancelled().await;
    }

    async fn stop(self: Box<Self>, grace: Duration) -> Option<String> {
        let _ = self.orders.send(FromServer::Stop { worker: self.worker, grace });
        Some(match self.reported.await {
            Ok(report) => format!("It ran in the pool '{}'. {}", self.pool, report.unwrap_or_default()),
            Err(_) => format!("Its pool '{}' is no longer connected.", self.pool),
        })
    }
}
