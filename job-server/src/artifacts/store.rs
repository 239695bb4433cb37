//! Files stored by content. Each lasts as long as some job refers to it.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytesize::ByteSize;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;

pub struct ArtifactStore {
    folder: PathBuf,
    largest: ByteSize,
    by_hash: Mutex<HashMap<String, Weak<StoredFile>>>,
}

pub struct StoredFile {
    pub sha256: String,
    pub path: TempPath,
}

pub struct Upload {
    file: tokio::fs::File,
    path: TempPath,
    hasher: Sha256,
    length: u64,
    largest: ByteSize,
}

impl ArtifactStore {
    pub fn new(folder: PathBuf, largest: ByteSize) -> Self {
        Self { folder, largest, by_hash: Mutex::default() }
    }

    pub fn start_upload(&self) -> io::Result<Upload> {
        let (file, path) =
            tempfile::Builder::new().prefix("artifact-").tempfile_in(&self.folder)?.into_parts();
        Ok(Upload { file: file.into(), path, hasher: Sha256::new(), length: 0, largest: self.largest })
    }

    pub async fn finish_upload(&self, mut upload: Upload) -> io::Result<Arc<StoredFile>> {
        upload.file.flush().await?;
        Ok(self.keep(hex::encode(upload.hasher.finalize()), upload.path))
    }

    pub fn link(&self, original: &Path, sha256: String) -> io::Result<Arc<StoredFile>> {
        let link = tempfile::Builder::new()
            .prefix("artifact-")
            .make_in(&self.folder, |link| std::fs::hard_link(original, link))?;
        Ok(self.keep(sha256, link.into_temp_path()))
    }

    fn keep(&self, sha256: String, path: TempPath) -> Arc<StoredFile> {
        let mut by_hash = self.by_hash.lock();
        by_hash.retain(|_, file| file.strong_count() > 0);
        by_hash.get(&sha256).and_then(Weak::upgrade).unwrap_or_else(|| {
            let file = Arc::new(StoredFile { sha256: sha256.clone(), path });
            by_hash.insert(sha256, Arc::downgrade(&file));
            file
        })
    }
}

impl Upload {
    pub async fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.length += chunk.len() as u64;
        if self.length > self.largest.as_u64() {
            return Err(io::Error::other(format!(
                "it is larger than the --largest-artifact limit of {}",
                self.largest
            )));
        }
        self.hasher.update(chunk);
        self.file.write_all(chunk).await
    }
}
