//! A server's data folder, which it has to itself.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub struct DataFolder {
    /// Stays the same from one run to the next.
    pub id: String,
    /// Emptied at every start.
    pub scratch: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn claim(path: &Path) -> Result<Self> {
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(path)?;
        let mut lock = File::options().read(true).append(true).create(true).open(path.join("gantry.lock"))?;
        lock.try_lock().context("another server has it; pass a different --data-dir")?;
        let mut id = String::new();
        if lock.read_to_string(&mut id)? == 0 {
            id = format!("v1-{}", crate::secret());
            lock.write_all(id.as_bytes())?;
        }
        // The name is unlikely to be anybody else's, in case the data folder has other uses.
        let scratch = path.join("gantry-scratch");
        if scratch.exists() {
            fs::remove_dir_all(&scratch)?;
        }
        private.create(&scratch)?;
        Ok(Self { id, scratch: fs::canonicalize(scratch)?, _lock: lock })
    }
}
