//! Finds a network for containers, and an address on it at which they reach the Fn API.
//!
//! They never share the host's network, where the Job API listens.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;

use super::Docker;
use crate::fn_api;

const DEFAULT_NETWORK: &str = "bridge";

#[derive(Clone)]
pub struct Route {
    pub network: String,
    pub endpoint: String,
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub async fn route(docker: &Docker, client: &bollard::Docker) -> Result<Route> {
    let wanted = docker.config.docker_network.as_deref();
    let network = wanted.unwrap_or(DEFAULT_NETWORK).to_owned();
    let (worker_url, is_advertised) = &docker.worker_url;
    if *is_advertised {
        return Ok(Route { network, endpoint: worker_url.clone() });
    }
    // Docker Desktop runs containers in a virtual machine, and forwards this name to the host's loopback.
    if client.info().await?.operating_system.is_some_and(|system| system.contains("Docker Desktop"))
        && own_addresses(client).await.is_empty()
    {
        let port = worker_url.rsplit(':').next().unwrap_or_default();
        return Ok(Route { network, endpoint: format!("host.docker.internal:{port}") });
    }

    // A server in a container has an address on each of its networks. One on the host has their gateways.
    let mut candidates = own_addresses(client).await;
    candidates.retain(|(name, _)| wanted.is_none_or(|wanted| wanted == name));
    let inspected = client
        .inspect_network(&network, None)
        .await
        .with_context(|| format!("cannot use the Docker network '{network}'"))?;
    for range in inspected.ipam.and_then(|ipam| ipam.config).unwrap_or_default() {
        // A new engine leaves out its default gateway, which is the subnet's first address.
        let first = || {
            Some(IpAddr::V4(
                (range.subnet?.split('/').next()?.parse::<std::net::Ipv4Addr>().ok()?.to_bits() + 1).into(),
            ))
        };
        candidates.extend(
            range
                .gateway
                .and_then(|gateway| gateway.parse().ok())
                .or_else(first)
                .map(|gateway| (network.clone(), gateway)),
        );
    }
    for (network, address) in candidates {
        if let Ok(listener) = TcpListener::bind((address, 0)).await {
            let endpoint = listener.local_addr()?.to_string();
            tokio::spawn(fn_api::serve(docker.workers.clone(), listener));
            return Ok(Route { network, endpoint });
        }
    }
    bail!(
        "this server has no address on the Docker network '{network}'; give containers one with --worker-host and --advertised-host"
    )
}

/// If the server runs in a container of this engine, its host name is that container's id.
async fn own_addresses(client: &bollard::Docker) -> Vec<(String, IpAddr)> {
    addresses(client, &host_name()).await
}

/// A container's address on each of its networks.
pub async fn addresses(client: &bollard::Docker, container: &str) -> Vec<(String, IpAddr)> {
    let networks = client
        .inspect_container(container, None)
        .await
        .ok()
        .and_then(|found| found.network_settings?.networks);
    let mut addresses: Vec<_> = networks
        .into_iter()
        .flatten()
        .filter_map(|(name, settings)| Some((name, settings.ip_address?.parse().ok()?)))
        .collect();
    addresses.sort();
    addresses
}
