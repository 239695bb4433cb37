//! The operator's limits on a container, and the pipeline's resource hints.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bollard::models::HostConfig;
use bytes::Bytes;
use bytesize::ByteSize;

use crate::config::Containers;

const MIN_RAM: &str = "beam:resources:min_ram_bytes:v1";
const CPU_COUNT: &str = "beam:resources:cpu_count:v1";
/// Docker's default weight, which stands for one core here.
const SHARES_PER_CPU: i64 = 1024;
/// The engine rejects a smaller reservation.
const LEAST_RESERVATION: i64 = 6 << 20;

/// Hints say what a container needs at least. They count when the host is contended.
pub fn host_config(config: &Containers, hints: &BTreeMap<String, Bytes>) -> Result<HostConfig> {
    let hint = |urn: &str| {
        let number = |text: &Bytes| str::from_utf8(text).ok()?.parse::<i64>().ok();
        hints
            .get(urn)
            .map(|text| number(text).with_context(|| format!("its hint {urn} is not a number")))
            .transpose()
    };
    let (ram, cpus) = (hint(MIN_RAM)?, hint(CPU_COUNT)?);
    let memory = config.docker_memory.map(|limit| limit.as_u64() as i64);
    if let Some((needed, limit)) = ram.zip(memory) {
        let (needed_size, limit_size) = (ByteSize(needed as u64), ByteSize(limit as u64));
        ensure!(
            needed <= limit,
            "it needs {needed_size} of memory, and this server's --docker-memory is {limit_size}"
        );
    }
    if let Some((needed, limit)) = cpus.zip(config.docker_cpus) {
        ensure!(needed as f64 <= limit, "it needs {needed} CPUs, and this server's --docker-cpus is {limit}");
    }
    Ok(HostConfig {
        memory,
        memory_swap: memory,
        memory_reservation: ram.map(|ram| ram.max(LEAST_RESERVATION)),
        nano_cpus: config.docker_cpus.map(|cpus| (cpus * 1e9) as i64),
        cpu_shares: cpus.map(|cpus| cpus.clamp(1, 256) * SHARES_PER_CPU),
        ..Default::default()
    })
}
