//! The folder of a job that has not ended: its record, its artifacts, and its checkpoint or its
//! handover to Flink.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use anyhow::Result;
use gantry_core::store::file;
use gantry_proto::stored;

use super::DataFolder;
use crate::artifacts::{Artifact, ArtifactStore, Staged};

const RECORD: &str = "job";
const HANDOVER: &str = "handover";

#[derive(Clone)]
pub struct JobFolder {
    pub id: String,
    pub path: PathBuf,
}

impl DataFolder {
    pub fn job_folder(&self, id: &str) -> JobFolder {
        JobFolder { id: id.into(), path: self.jobs.join(id) }
    }

    pub fn job_folders(&self) -> io::Result<Vec<JobFolder>> {
        Ok(super::entries(&self.jobs)?.iter().map(|(id, _)| self.job_folder(id)).collect())
    }
}

impl JobFolder {
    pub fn create(&self) -> io::Result<()> {
        super::make_private(&self.path)?;
        file::sync_entry(&self.path)
    }

    pub fn remove(&self) -> io::Result<()> {
        super::remove(&self.path)
    }

    /// From here on the job exists, and a restart resumes it.
    pub fn write_record(&self, mut record: stored::Job, artifacts: &Staged) -> io::Result<()> {
        let files: BTreeMap<_, _> = artifacts
            .values()
            .flatten()
            .map(|artifact| (&artifact.file.sha256, &artifact.file.path))
            .collect();
        for (sha256, path) in files {
            fs::File::open(path)?.sync_data()?;
            fs::hard_link(path, self.path.join(sha256))?;
        }
        for (environment, artifacts) in artifacts {
            let all = artifacts.iter().map(|artifact| artifact.info.clone()).collect();
            record.artifacts.insert(environment.clone(), stored::job::Artifacts { all });
        }
        file::replace(&self.path.join(RECORD), &file::encode(&record), true)
    }

    pub fn read_record(&self) -> io::Result<stored::Job> {
        file::read(&self.path.join(RECORD))
    }

    pub fn write_handover(&self, handover: &stored::Handover) -> io::Result<()> {
        file::replace(&self.path.join(HANDOVER), &file::encode(handover), true)
    }

    pub fn read_handover(&self) -> io::Result<Option<stored::Handover>> {
        let path = self.path.join(HANDOVER);
        path.try_exists()?.then(|| file::read(&path)).transpose()
    }

    pub fn read_artifacts(
        &self,
        listed: BTreeMap<String, stored::job::Artifacts>,
        store: &ArtifactStore,
    ) -> Result<Staged> {
        let adopt = |info| Artifact::adopt(info, &self.path, store);
        listed
            .into_iter()
            .map(|(id, listed)| Ok((id, listed.all.into_iter().map(adopt).collect::<Result<_>>()?)))
            .collect()
    }

    /// Leaves only the checkpoint. The record holds the submitter's variables.
    pub(super) fn strip(&self) -> io::Result<()> {
        let is_artifact = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut names = super::entries(&self.path)?
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| name == RECORD || is_artifact(name));
        names.try_for_each(|name| fs::remove_file(self.path.join(name)))
    }
}
