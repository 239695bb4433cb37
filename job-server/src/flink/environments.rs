//! Where a job's workers run on Flink. A TaskManager in a container cannot start containers, so the
//! pool beside it stands in for them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use gantry_core::plan::Sdk;
use gantry_proto::pipeline::{
    AnyOfEnvironmentPayload, ApiServiceDescriptor, ArtifactFilePayload, ArtifactInformation, DockerPayload,
    Environment, ExternalPayload, Pipeline,
};
use gantry_proto::urn::environment as urn;
use prost::Message;

use super::pool;
use crate::artifacts::{self, Artifact, Dependencies, Extent, Staged, StoredFile, packages};
use crate::environments::{fits, is_in_java_submitter};
use crate::options::Options;

/// A TaskManager buffers all of an artifact that a worker asks for, in memory that it has little of.
const PIECE_BYTES: u64 = 4 << 20;

/// Settles on an alternative where there are several, and refuses what TaskManagers cannot start.
pub fn choose(pipeline: &mut Pipeline, options: &Options, images: &[String]) -> Result<Dependencies> {
    let (components, mut dependencies) = (pipeline.components.get_or_insert_default(), Dependencies::new());
    for (id, environment) in &mut components.environments {
        let Some(user) = components.transforms.values().find(|one| one.environment_id == *id) else {
            continue;
        };
        *environment = usable(environment, images)
            .with_context(|| format!("transform '{}' cannot run on Flink", user.unique_name))?;
        if !environment.dependencies.is_empty() && !is_in_java_submitter(environment, options)? {
            dependencies.insert(id.clone(), environment.dependencies.clone());
        }
    }
    Ok(dependencies)
}

fn usable(environment: &Environment, images: &[String]) -> Result<Environment> {
    if environment.urn != urn::ANYOF {
        return check(environment, images).map(|()| environment.clone());
    }
    let mut alternatives = AnyOfEnvironmentPayload::decode(environment.payload.clone())?.environments;
    // The others name commands and ports of the host that the pipeline was built on.
    alternatives.sort_by_key(|alternative| alternative.urn != urn::DOCKER);
    let first = alternatives.iter().find(|alternative| check(alternative, images).is_ok());
    let first = first.or(alternatives.first()).context("its any-of environment is empty")?;
    check(first, images).map(|()| first.clone())
}

fn check(environment: &Environment, images: &[String]) -> Result<()> {
    environment.dependencies.iter().try_for_each(artifacts::check_name)?;
    match environment.urn.as_str() {
        urn::DOCKER => {
            let image = DockerPayload::decode(environment.payload.clone())?.container_image;
            ensure!(
                images.iter().any(|listed| fits(listed, &image)),
                "the pools beside the TaskManagers stand in for {}, and not for '{image}'. Use one of \
                 those, or build the pools on that image and list it in --flink-images",
                images.join(", ")
            );
            Ok(())
        }
        urn::EXTERNAL | urn::PROCESS => Ok(()),
        other => {
            bail!("TaskManagers start no workers in '{other}' environments. Use --environment_type=DOCKER")
        }
    }
}

/// The pipeline as Flink gets it, and the bytes of its artifacts by their type payloads. It reads source
/// archives, so it may take a while.
pub fn provide(mut pipeline: Pipeline, staged: &Staged) -> Result<(Pipeline, HashMap<Bytes, Extent>)> {
    let mut files = HashMap::new();
    for (id, environment) in pipeline.components.iter_mut().flat_map(|all| &mut all.environments) {
        let artifacts = staged.get(id).map_or(&[][..], Vec::as_slice);
        // Only Gantry's own workers put pieces together.
        let most_bytes = if environment.urn == urn::DOCKER { PIECE_BYTES } else { u64::MAX };
        environment.dependencies.clear();
        for artifact in artifacts {
            for (info, extent) in pieces(artifact, most_bytes)? {
                files.insert(info.type_payload.clone(), extent);
                environment.dependencies.push(info);
            }
        }
        if environment.urn == urn::DOCKER {
            let python = (Sdk::of(Some(environment)) == Sdk::Python)
                .then(|| (pool::PYTHON_PARAMETER.into(), packages::key(artifacts).unwrap_or_default()));
            let endpoint = Some(ApiServiceDescriptor::at(pool::ADDRESS));
            let payload = ExternalPayload { endpoint, params: python.into_iter().collect() };
            (environment.urn, environment.payload) = (urn::EXTERNAL.into(), payload.encode_to_vec().into());
        }
    }
    Ok((pipeline, files))
}

fn pieces(artifact: &Artifact, most_bytes: u64) -> Result<Vec<(ArtifactInformation, Extent)>> {
    let StoredFile { path, sha256 } = &*artifact.file;
    let piece = |start| {
        let payload =
            ArtifactFilePayload { path: format!("{sha256}-{start}-{most_bytes}"), sha256: String::new() };
        let mut info =
            ArtifactInformation { type_payload: payload.encode_to_vec().into(), ..artifact.info.clone() };
        if start > 0 {
            (info.role_urn, info.role_payload) = (artifacts::CONTINUATION.into(), Bytes::new());
        }
        (info, Extent { path: path.to_path_buf(), start, most_bytes })
    };
    let count = path.metadata()?.len().div_ceil(most_bytes).max(1);
    Ok((0..count).map(|index| piece(index * most_bytes)).collect())
}
