//! Checkpoints that stay until someone deletes them.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result};
use gantry_core::store::file;
use gantry_proto::api::Snapshot;

use super::JobFolder;

pub struct Snapshots(pub(super) PathBuf);

impl Snapshots {
    /// Takes over a folder's checkpoint, under the folder's id.
    pub fn keep(&self, folder: &JobFolder) -> io::Result<()> {
        let kept = JobFolder { id: folder.id.clone(), path: self.0.join(&folder.id) };
        fs::rename(&folder.path, &kept.path)?;
        file::sync_entry(&kept.path)?;
        kept.strip()
    }

    /// Oldest first.
    pub fn list(&self) -> io::Result<Vec<Snapshot>> {
        let describe = |(id, metadata): (String, fs::Metadata)| {
            let taken = jiff::Timestamp::try_from(metadata.modified()?).map_err(io::Error::other)?;
            let bytes = super::entries(&self.0.join(&id))?.iter().map(|(_, file)| file.len()).sum();
            Ok(Snapshot { id, taken: format!("{taken:.0}"), bytes })
        };
        super::entries(&self.0)?.into_iter().map(describe).collect()
    }

    /// Clients give the id, so it is looked up and never taken for a path.
    pub fn find(&self, id: &str) -> Result<(Snapshot, PathBuf)> {
        let found = self.list()?.into_iter().find(|snapshot| snapshot.id == id);
        Ok((found.with_context(|| format!("there is no snapshot '{id}'"))?, self.0.join(id)))
    }

    pub fn delete(&self, id: &str) -> Result<Snapshot> {
        let (snapshot, path) = self.find(id)?;
        super::remove(&path)?;
        Ok(snapshot)
    }
}
