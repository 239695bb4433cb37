//! Listeners, and who may talk to them.

#[cfg(target_os = "linux")]
mod owner;

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::Stream;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tonic::{Request, Status};

/// gRPC's own limit. SDKs send elements and pipelines far above tonic's default.
pub const LARGEST_MESSAGE: usize = i32::MAX as usize;

pub async fn bind(host: &str, port: u16, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind((host, port))
        .await
        .with_context(|| format!("cannot listen on {host}:{port}; choose another with {flag}"))
}

pub fn grpc_server() -> tonic::transport::Server {
    tonic::transport::Server::builder()
        .initial_stream_window_size(Some(8 << 20))
        .initial_connection_window_size(Some(32 << 20))
        .max_frame_size(Some(1 << 20))
        .max_concurrent_streams(None)
}

pub enum Stranger {
    OtherUser,
    Worker,
}

/// Who must not use the Job API or the dashboard: other users of this machine, and worker containers.
#[derive(Clone, Default)]
pub struct Strangers {
    connections: Arc<Mutex<HashSet<SocketAddr>>>,
    hosts: Arc<Mutex<Vec<IpAddr>>>,
}

/// Keeps an address out until it is dropped.
pub struct Ban(Strangers, IpAddr);

impl Drop for Ban {
    fn drop(&mut self) {
        let mut hosts = self.0.hosts.lock();
        if let Some(at) = hosts.iter().position(|host| *host == self.1) {
            hosts.swap_remove(at);
        }
    }
}

impl Strangers {
    pub fn ban(&self, host: IpAddr) -> Ban {
        self.hosts.lock().push(host);
        Ban(self.clone(), host)
    }

    /// One address can be that of two connections, if they go to different ports.
    pub fn for_another_port(&self) -> Self {
        Self { connections: Arc::default(), hosts: self.hosts.clone() }
    }

    pub fn find(&self, peer: SocketAddr) -> Option<Stranger> {
        if self.connections.lock().contains(&peer) {
            return Some(Stranger::OtherUser);
        }
        self.hosts.lock().contains(&peer.ip().to_canonical()).then_some(Stranger::Worker)
    }

    /// They get an answer instead of a closed socket, so that their client shows the reason.
    pub fn turn_away(&self, request: Request<()>) -> Result<Request<()>, Status> {
        match request.remote_addr().and_then(|peer| self.find(peer)) {
            Some(Stranger::OtherUser) => Err(Status::permission_denied(
                "this Gantry server takes jobs only from the user who started it",
            )),
            Some(Stranger::Worker) => Err(Status::permission_denied("workers cannot use the Job API")),
            None => Ok(request),
        }
    }
}

/// Accepts connections, and notes in `strangers` those that another user made.
pub fn connections(
    listener: TcpListener,
    strangers: Option<Strangers>,
) -> impl Stream<Item = io::Result<TcpStream>> {
    futures::stream::unfold((listener, strangers), |(listener, strangers)| async {
        let stream = loop {
            match accept(&listener, strangers.as_ref()).await {
                Ok(stream) => break stream,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        };
        Some((Ok(stream), (listener, strangers)))
    })
}

async fn accept(listener: &TcpListener, strangers: Option<&Strangers>) -> io::Result<TcpStream> {
    let (stream, peer) = listener.accept().await?;
    stream.set_nodelay(true)?;
    if let Some(Strangers { connections: strangers, .. }) = strangers {
        let local = stream.local_addr()?;
        if tokio::task::spawn_blocking(move || is_own_user(peer, local)).await? {
            strangers.lock().remove(&peer);
        } else {
            strangers.lock().insert(peer);
        }
    }
    Ok(stream)
}

#[cfg(target_os = "linux")]
fn is_own_user(peer: SocketAddr, local: SocketAddr) -> bool {
    owner::user(peer, local) == Some(rustix::process::geteuid().as_raw())
}

/// Whether a process on this host has a connection to that port.
#[cfg(target_os = "linux")]
pub fn is_dialled(port: u16) -> bool {
    owner::connected_sockets().any(|socket| socket.remote_address.port() == port)
}

#[cfg(not(target_os = "linux"))]
pub fn is_dialled(_port: u16) -> bool {
    true
}

/// Other systems do not tell who owns the far end of a TCP connection.
#[cfg(not(target_os = "linux"))]
fn is_own_user(_peer: SocketAddr, _local: SocketAddr) -> bool {
    true
}
