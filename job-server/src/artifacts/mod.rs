//! The files that a job's workers need. Clients stream them in and workers stream them out, so no
//! two of the three share a file system.

mod offer;
pub mod packages;
mod staging;
mod store;

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use anyhow::{Result, ensure};
use gantry_proto::pipeline::{ArtifactFilePayload, ArtifactInformation, ArtifactStagingToRolePayload};
use gantry_proto::urn;
use prost::Message;

pub use offer::{Extent, offer};
pub use staging::Uploader;
pub use store::{ArtifactStore, StoredFile};

/// The role of an artifact whose bytes continue those of the one before it.
pub const CONTINUATION: &str = "gantry:artifact:role:continuation:v1";

/// What a job has to stage, by the id of its environment.
pub type Dependencies = BTreeMap<String, Vec<ArtifactInformation>>;

/// A job's artifacts, by the id of their environment.
pub type Staged = BTreeMap<String, Vec<Artifact>>;

/// A stored file in the role that an environment gave it.
#[derive(Clone)]
pub struct Artifact {
    pub file: Arc<StoredFile>,
    /// How workers ask for it. It is named by its hash, never by a path.
    pub info: ArtifactInformation,
}

impl Artifact {
    /// Takes up a file that an earlier server left in `folder`. Workers check its hash.
    pub fn adopt(info: ArtifactInformation, folder: &Path, store: &ArtifactStore) -> Result<Self> {
        let sha256 = ArtifactFilePayload::decode(info.type_payload.clone())?.sha256;
        Ok(Self { file: store.link(&folder.join(&sha256), sha256)?, info })
    }
    fn new(file: Arc<StoredFile>, offered: ArtifactInformation) -> Self {
        let payload = ArtifactFilePayload { path: file.sha256.clone(), sha256: file.sha256.clone() };
        let info = ArtifactInformation {
            type_urn: urn::artifact_type::FILE.into(),
            type_payload: payload.encode_to_vec().into(),
            ..offered
        };
        Self { file, info }
    }
}

pub fn staged_name(artifact: &ArtifactInformation) -> Option<String> {
    if artifact.role_urn == urn::artifact_role::PIP_REQUIREMENTS_FILE {
        return Some(packages::TRANSFORM_REQUIREMENTS.into());
    }
    let payload =
        (artifact.role_urn == urn::artifact_role::STAGING_TO).then(|| artifact.role_payload.clone())?;
    Some(ArtifactStagingToRolePayload::decode(payload).ok()?.staged_name)
}

/// Workers write an artifact under its staged name, which therefore must stay within their folder.
pub fn check_name(artifact: &ArtifactInformation) -> Result<()> {
    let name = staged_name(artifact).unwrap_or_default();
    let stays_inside =
        Path::new(&name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays_inside, "the artifact name '{name}' leads out of the staging folder");
    Ok(())
}
