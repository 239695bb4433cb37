//! A server's data folder, which it has to itself.
//!
//! `gantry-jobs` has a folder for each job that has not ended, `gantry-snapshots` has copies of
//! checkpoints, and `gantry-history` has what remains of ended jobs.

mod history;
mod job_folder;
mod snapshots;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

pub use history::History;
pub use job_folder::JobFolder;
pub use snapshots::Snapshots;

pub struct DataFolder {
    /// Stays the same from one run to the next.
    pub id: String,
    /// Emptied at every start.
    pub scratch: PathBuf,
    pub jobs: PathBuf,
    pub snapshots: Snapshots,
    pub history: History,
    /// False for a private server, which resumes nothing and so needs no syncs.
    pub is_durable: bool,
    _lock: File,
}

impl DataFolder {
    pub fn claim(path: &Path, is_durable: bool, jobs_remembered: usize) -> Result<Self> {
        make_private(path)?;
        let path = fs::canonicalize(path)?;
        let mut lock = File::options().read(true).append(true).create(true).open(path.join("gantry.lock"))?;
        lock.try_lock().context("another server has it; pass a different --data-dir")?;
        let mut id = String::new();
        if lock.read_to_string(&mut id)? == 0 {
            id = format!("v1-{}", crate::secret());
            lock.write_all(id.as_bytes())?;
        }
        // The names are unlikely to be anybody else's, in case the data folder has other uses.
        let folders =
            ["scratch", "jobs", "snapshots", "history"].map(|name| path.join(format!("gantry-{name}")));
        remove(&folders[0])?;
        folders.iter().try_for_each(|folder| make_private(folder))?;
        let [scratch, jobs, snapshots, history] = folders;
        if is_durable {
            gantry_core::store::file::sync_entry(&jobs)?;
        }
        let (snapshots, history) =
            (Snapshots(snapshots), History::open(history, is_durable, jobs_remembered)?);
        Ok(Self { id, scratch, jobs, snapshots, history, is_durable, _lock: lock })
    }
}

/// Only this user may enter it.
pub fn temporary_folder(parent: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("gantry-").permissions(Permissions::from_mode(0o700));
    let folder = fs::create_dir_all(parent).and_then(|()| builder.tempdir_in(parent));
    folder.with_context(|| format!("cannot make a folder in {}", parent.display()))
}

/// A socket's path must be short, which the temporary folder's may not be.
pub fn socket_folder() -> Result<TempDir> {
    temporary_folder(Path::new("/tmp"))
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Removes a folder, if it exists.
fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

/// The name and metadata of each entry, oldest first. One that vanishes meanwhile is left out.
fn entries(folder: &Path) -> io::Result<Vec<(String, fs::Metadata)>> {
    let described =
        |entry: fs::DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?));
    let mut entries: Vec<_> =
        fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?.into_iter().filter_map(described).collect();
    entries.sort_by_key(|(_, metadata)| metadata.modified().ok());
    Ok(entries)
}
