//! Gets a job's image: pulls it, and installs the job's Python packages in a copy that is kept.

use std::collections::BTreeMap;
use std::io::Seek;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bollard::auth::DockerCredentials;
use bollard::models::ContainerConfig;
use bollard::query_parameters::{
    CommitContainerOptions, CreateImageOptions, InspectImageOptions, UploadToContainerOptions,
};
use bytesize::ByteSize;
use docker_credential::DockerCredential;
use futures::StreamExt;
use gantry_proto::pipeline::ArtifactFilePayload;
use gantry_proto::urn;
use prost::Message;
use sha2::{Digest, Sha256};
use tokio_util::io::ReaderStream;

use super::container::Container;
use super::{Image, Ready};
use crate::artifacts::Artifact;
use crate::engine::offload;
use crate::environments::{Console, Instance};
use crate::fn_api::Assignment;
use crate::jobs::{Importance, Job};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const PACKAGES_REPOSITORY: &str = "gantry-packages";
const PACKAGES_FOLDER: &str = "gantry-packages";
const MANIFEST: &str = "gantry-manifest.json";
/// The name under which Docker keeps the login to its default registry.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";

async fn id_of(client: &bollard::Docker, image: &str) -> Option<String> {
    client.inspect_image(image, None::<InspectImageOptions>).await.ok()?.id
}

/// Returns the image's id, so that all workers of a job run the same bits.
pub async fn pull_if_missing(client: &bollard::Docker, image: &str, job: &Job) -> Result<String> {
    // The name becomes part of a request's path.
    let is_plain = |part: &str| {
        !part.is_empty()
            && part != ".."
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@[]".contains(c))
    };
    if !image.split('/').all(is_plain) {
        bail!("'{image}' is not the name of an image");
    }
    if let Some(id) = id_of(client, image).await {
        return Ok(id);
    }
    job.log(Importance::JobMessageBasic, format!("Pulling {image}."));
    // Without a tag the engine would pull all of them.
    let is_tagged = image.rsplit('/').next().is_some_and(|last| last.contains(':'));
    let options = CreateImageOptions {
        from_image: Some(image.into()),
        tag: (!is_tagged).then(|| "latest".into()),
        ..Default::default()
    };
    let registry = registry_of(image).to_owned();
    let mut events =
        client.create_image(Some(options), None, offload(true, move || login(registry)).await).boxed();
    let (mut layers, mut last_told) = (BTreeMap::new(), Instant::now());
    while let Some(event) = events.next().await {
        let event = event.with_context(|| format!("cannot pull the image '{image}'"))?;
        if let (Some("Downloading"), Some(progress)) = (event.status.as_deref(), event.progress_detail) {
            layers.insert(
                event.id,
                [progress.current, progress.total].map(|bytes| bytes.unwrap_or(0).max(0) as u64),
            );
        }
        if last_told.elapsed() > PROGRESS_INTERVAL {
            let [done, total] = [0, 1].map(|which| ByteSize(layers.values().map(|layer| layer[which]).sum()));
            job.log(Importance::JobMessageBasic, format!("Pulling {image}: {done} of {total}."));
            last_told = Instant::now();
        }
    }
    id_of(client, image).await.with_context(|| format!("the image '{image}' is missing after its pull"))
}

fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some((host, _)) if host != "docker.io" && (host.contains(['.', ':']) || host == "localhost") => host,
        _ => DEFAULT_REGISTRY,
    }
}

/// What `docker login` stored for the server's user, in its file or through a helper.
fn login(registry: String) -> Option<DockerCredentials> {
    let mut login = DockerCredentials::default();
    match docker_credential::get_credential(&registry).ok()? {
        DockerCredential::IdentityToken(token) => login.identitytoken = Some(token),
        DockerCredential::UsernamePassword(user, password) => {
            (login.username, login.password) = (Some(user), Some(password))
        }
    }
    Some(DockerCredentials { serveraddress: Some(registry), ..login })
}

/// Runs the boot program in its set-up mode, unless an earlier job did with the same image and packages.
pub(super) async fn with_packages(
    image: &Image,
    base: &Ready,
    key: &str,
    assignment: &Assignment,
) -> Result<String> {
    let tag =
        hex::encode(Sha256::digest(format!("{} {key} {:?}", base.image, image.docker.config.docker_user)));
    let (client, name) = (&image.client, format!("{PACKAGES_REPOSITORY}:{tag}"));
    if let Some(id) = id_of(client, &name).await {
        return Ok(id);
    }
    let _turn = image.docker.state.installing.lock().await;
    if let Some(id) = id_of(client, &name).await {
        return Ok(id);
    }
    assignment.job.log(
        Importance::JobMessageBasic,
        format!("Installing the job's packages in a copy of {}.", image.name),
    );
    let arguments = vec!["--setup_only".into(), format!("--artifacts=/tmp/{PACKAGES_FOLDER}/{MANIFEST}")];
    let mut container = Container::create(image, image.container_config(base, arguments)).await?;
    let artifacts = assignment.artifacts.clone();
    let archive = tokio::fs::File::from_std(offload(true, move || archive(&artifacts)).await?);
    let options = UploadToContainerOptions { path: "/tmp".into(), ..Default::default() };
    client
        .upload_to_container(
            &container.id,
            Some(options),
            bollard::body_try_stream(ReaderStream::new(archive)),
        )
        .await?;
    container.start(Console::Log(assignment.job.clone())).await?;
    container.ended().await;
    if container.state().await.and_then(|state| state.exit_code) != Some(0) {
        bail!(
            "cannot install the job's packages. {}",
            Box::new(container).stop(Duration::ZERO).await.unwrap_or_default()
        );
    }
    // An image inherits its container's variables and labels, and the operator's may be secret.
    let blank = |variable: &String| format!("{}=", variable.split('=').next().unwrap_or_default());
    let config = ContainerConfig {
        env: Some(image.docker.config.docker_env.iter().map(blank).collect()),
        labels: Some([(super::OWNER_LABEL.into(), String::new())].into()),
        ..Default::default()
    };
    let options = CommitContainerOptions {
        container: Some(container.id.clone()),
        repo: Some(PACKAGES_REPOSITORY.into()),
        tag: Some(tag),
        ..Default::default()
    };
    let id = client.commit_container(options, config).await?.id;
    Box::new(container).stop(Duration::ZERO).await;
    Ok(id)
}

/// The packages, and the list of them that the boot program reads.
fn archive(artifacts: &[Artifact]) -> Result<std::fs::File> {
    let mut archive = tar::Builder::new(tempfile::tempfile()?);
    let mut append = |name: &str, size: u64, content: &mut dyn std::io::Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        archive.append_data(&mut header, format!("{PACKAGES_FOLDER}/{name}"), content)
    };
    let mut manifest = Vec::new();
    for (name, artifact) in crate::artifacts::packages::among(artifacts) {
        let mut file = std::fs::File::open(&artifact.file.path)?;
        append(&name, file.metadata()?.len(), &mut file)?;
        let payload =
            BASE64_STANDARD.encode(ArtifactFilePayload { path: name, sha256: String::new() }.encode_to_vec());
        manifest.push(
            serde_json::json!({"typeUrn": urn::artifact_type::FILE, "typePayload": payload, "roleUrn": artifact.info.role_urn}).to_string(),
        );
    }
    let manifest = serde_json::to_vec(&manifest)?;
    append(MANIFEST, manifest.len() as u64, &mut &manifest[..])?;
    let mut file = archive.into_inner()?;
    file.rewind()?;
    Ok(file)
}
