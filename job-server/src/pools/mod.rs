//! Worker pools on other hosts. An agent there dials the server, starts workers when asked, and
//! carries their clear-text connections over TLS. It needs no Docker socket and no shared folder.

pub mod agent;
mod link;
mod messages;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub use tls::Secret;

use crate::engine::Fleet;
use crate::listen;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Takes agents and their workers' connections. `fn_api` is where the latter go on to.
pub async fn serve(
    listener: TcpListener,
    secret: Secret,
    fleet: Arc<Fleet>,
    fn_api: SocketAddr,
) -> Result<()> {
    let acceptor = secret.acceptor()?;
    let mut connections = std::pin::pin!(listen::connections(listener, None));
    while let Some(connection) = connections.next().await {
        let (connection, acceptor, fleet) = (connection?, acceptor.clone(), fleet.clone());
        tokio::spawn(async move {
            let peer = connection.peer_addr().map_or("an unknown address".into(), |peer| peer.to_string());
            if let Err(error) = handle(connection, acceptor, fleet, fn_api).await {
                tracing::warn!("A pool connection from {peer} failed: {error:#}");
            }
        });
    }
    Ok(())
}

async fn handle(
    connection: TcpStream,
    acceptor: TlsAcceptor,
    fleet: Arc<Fleet>,
    fn_api: SocketAddr,
) -> Result<()> {
    let mut connection = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(connection)).await??;
    if connection.get_ref().1.server_name() == Some(tls::AGENT) {
        return link::serve(messages::Channel::new(connection), fleet).await;
    }
    relay(&mut connection, &mut dial(fn_api).await?).await;
    Ok(())
}

async fn dial(address: impl tokio::net::ToSocketAddrs) -> Result<TcpStream> {
    let connection = tokio::time::timeout(HANDSHAKE_TIMEOUT, TcpStream::connect(address)).await??;
    connection.set_nodelay(true)?;
    Ok(connection)
}

/// Workers end by dropping their connections, so an error here is no news.
async fn relay(
    secure: &mut (impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin),
    clear: &mut TcpStream,
) {
    const BUFFER_BYTES: usize = 128 << 10;
    let _ = tokio::io::copy_bidirectional_with_sizes(secure, clear, BUFFER_BYTES, BUFFER_BYTES).await;
}
