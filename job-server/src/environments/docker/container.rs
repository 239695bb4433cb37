//! One container, from its creation to its removal.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bollard::models::{ContainerCreateBody, ContainerState};
use bollard::query_parameters::{LogsOptions, RemoveContainerOptions};
use futures::{StreamExt, TryStreamExt};
use tokio_util::io::StreamReader;

use super::{Docker, Image, network};
use crate::environments::output::Capture;
use crate::environments::{Console, Instance, Stream};
use crate::listen::Ban;

pub struct Container {
    /// Empty once it has been removed.
    pub id: String,
    docker: Arc<Docker>,
    client: bollard::Docker,
    output: Capture,
    bans: Vec<Ban>,
}

pub async fn remove(client: bollard::Docker, id: String) {
    let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
    if let Err(error) = client.remove_container(&id, Some(options)).await {
        tracing::warn!("cannot remove container {id}: {error}");
    }
}

impl Container {
    pub(super) async fn create(image: &Image, config: ContainerCreateBody) -> Result<Self> {
        let (docker, client) = (image.docker.clone(), image.client.clone());
        // In a task of its own, so that a container is removed even if its job ends meanwhile.
        let creation = image.docker.state.removals.spawn(async move {
            let id = client.create_container(None, config).await?.id;
            anyhow::Ok(Self { id, docker, client, output: Capture::default(), bans: Vec::new() })
        });
        creation.await?
    }

    pub async fn start(&mut self, console: Console) -> Result<()> {
        self.client.start_container(&self.id, None).await?;
        let addresses = network::addresses(&self.client, &self.id).await;
        self.bans = addresses.into_iter().map(|(_, address)| self.docker.strangers.ban(address)).collect();
        let options = LogsOptions { follow: true, stdout: true, stderr: true, ..Default::default() };
        let output = self
            .client
            .logs(&self.id, Some(options))
            .map_ok(|output| output.into_bytes())
            .map_err(std::io::Error::other);
        self.output.pump(StreamReader::new(output.boxed()), Stream::Err, console);
        Ok(())
    }

    /// `None` if the engine has lost it.
    pub async fn state(&self) -> Option<ContainerState> {
        self.client.inspect_container(&self.id, None).await.ok()?.state
    }
}

#[tonic::async_trait]
impl Instance for Container {
    async fn ended(&mut self) {
        // A wait also returns when its request times out.
        while self.state().await.is_some_and(|state| state.running == Some(true)) {
            self.client.wait_container(&self.id, None).boxed().next().await;
        }
    }

    async fn stop(mut self: Box<Self>, grace: Duration) -> Option<String> {
        let _ = tokio::time::timeout(grace, self.ended()).await;
        let was_killed = self.client.kill_container(&self.id, None).await.is_ok();
        self.ended().await;
        let ending = match self.state().await {
            // Beam's boot program survives when the kernel kills the harness that it started.
            Some(state) if state.oom_killed == Some(true) => match self.docker.config.docker_memory {
                Some(limit) => {
                    format!("Its container ran out of memory, at the --docker-memory limit of {limit}.")
                }
                None => "Its container ran out of memory.".into(),
            },
            Some(_) if was_killed => "Its container was still running, and was killed.".into(),
            Some(state) => {
                format!("Its container ended with exit code {}.", state.exit_code.unwrap_or_default())
            }
            None => "The Docker engine no longer answers for its container.".into(),
        };
        let report = self.output.report(&ending).await;
        remove(self.client.clone(), std::mem::take(&mut self.id)).await;
        Some(report)
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if !self.id.is_empty() {
            self.docker.state.removals.spawn(remove(self.client.clone(), std::mem::take(&mut self.id)));
        }
    }
}
