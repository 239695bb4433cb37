//! What all gRPC clients and servers here have in common.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::{Builder, Runtime};
use tonic::Status;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint};

pub const LARGEST_MESSAGE: usize = i32::MAX as usize;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Each fused transform calls the next, and so adds to the stack.
const STACK_BYTES: usize = 16 << 20;
const WINDOW_BYTES: u32 = 8 << 20;

/// Runs a future to its end. A bundle that is stuck in user code does not delay the return.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    // Bundles have threads of their own, so this one only moves bytes.
    let runtime: Runtime =
        Builder::new_multi_thread().worker_threads(1).thread_stack_size(STACK_BYTES).enable_all().build()?;
    let outcome = runtime.block_on(future);
    runtime.shutdown_background();
    outcome
}

/// Opens a connection of its own, so that a stream under back-pressure stalls no other.
pub async fn connect(address: &str) -> Result<Channel> {
    Endpoint::from_shared(gantry_proto::uri(address))
        .with_context(|| format!("'{address}' is not of the form HOST:PORT"))?
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES)
        .connect()
        .await
        .map_err(|error| anyhow!("cannot reach {address}: {}", anyhow::Error::from(error).root_cause()))
}

pub fn listen(address: SocketAddr) -> Result<(TcpIncoming, SocketAddr)> {
    let incoming = TcpIncoming::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let bound = incoming.local_addr()?;
    Ok((incoming.with_nodelay(Some(true)), bound))
}

/// What the other side said, without gRPC's trimmings.
pub fn reason(status: Status) -> anyhow::Error {
    if status.message().is_empty() { anyhow!("{}", status.code()) } else { anyhow!("{}", status.message()) }
}
