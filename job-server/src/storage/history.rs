//! Ended jobs. They are on disk only, so that memory does not grow with their number.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::{fs, io};

use gantry_core::store::file;
use gantry_proto::stored::{Details, Summary};
use parking_lot::Mutex;

const SUMMARY: &str = ".summary";
const DETAILS: &str = ".details";
const MOST_BYTES: u64 = 1 << 30;

pub struct History {
    folder: PathBuf,
    syncs: bool,
    most_jobs: usize,
    /// Each job's id and size, oldest first.
    index: Mutex<VecDeque<(String, u64)>>,
}

impl History {
    pub(super) fn open(folder: PathBuf, syncs: bool, most_jobs: usize) -> io::Result<Self> {
        let history = Self { folder, syncs, most_jobs, index: Mutex::default() };
        for (name, metadata) in super::entries(&history.folder)? {
            match name.strip_suffix(DETAILS) {
                Some(id) if history.path(id, SUMMARY).exists() => history.remember(id, metadata.len()),
                _ if name.ends_with(SUMMARY) => {}
                // The server stopped while it wrote this.
                _ => fs::remove_file(history.folder.join(name))?,
            }
        }
        Ok(history)
    }

    fn path(&self, id: &str, ending: &str) -> PathBuf {
        self.folder.join(format!("{id}{ending}"))
    }

    pub fn add(&self, id: &str, summary: &Summary, details: &Details) -> io::Result<()> {
        let details = file::encode(details);
        file::replace(&self.path(id, DETAILS), &details, self.syncs)?;
        file::replace(&self.path(id, SUMMARY), &file::encode(summary), self.syncs)?;
        self.remember(id, details.len() as u64);
        Ok(())
    }

    fn remember(&self, id: &str, bytes: u64) {
        let mut index = self.index.lock();
        index.push_back((id.into(), bytes));
        let mut total: u64 = index.iter().map(|(_, bytes)| bytes).sum();
        while index.len() > 1 && (index.len() > self.most_jobs || total > MOST_BYTES) {
            let Some((oldest, bytes)) = index.pop_front() else { break };
            total -= bytes;
            // What stays behind is removed at the next start.
            let _ =
                [SUMMARY, DETAILS].iter().try_for_each(|ending| fs::remove_file(self.path(&oldest, ending)));
        }
    }

    /// Oldest first.
    pub fn ids(&self) -> Vec<String> {
        self.index.lock().iter().map(|(id, _)| id.clone()).collect()
    }

    /// Clients name the job, so nothing is read unless this is true.
    pub fn has(&self, id: &str) -> bool {
        self.index.lock().iter().any(|(known, _)| known == id)
    }

    pub fn summary(&self, id: &str) -> io::Result<Summary> {
        file::read(&self.path(id, SUMMARY))
    }

    pub fn details(&self, id: &str) -> io::Result<Details> {
        file::read(&self.path(id, DETAILS))
    }
}
