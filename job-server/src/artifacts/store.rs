//! Files stored by content. Each lasts as long as some job refers to it.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;

pub struct ArtifactStore {
    folder: PathBuf,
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
}

impl ArtifactStore {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, by_hash: Mutex::default() }
    }

    pub fn start_upload(&self) -> io::Result<Upload> {
        let (file, path) =
            tempfile::Builder::new().prefix("artifact-").tempfile_in(&self.folder)?.into_parts();
        Ok(Upload { file: file.into(), path, hasher: Sha256::new() })
    }

    pub async fn finish_upload(&self, mut upload: Upload) -> io::Result<Arc<StoredFile>> {
        upload.file.flush().await?;
        let sha256 = hex::encode(upload.hasher.finalize());
        let mut by_hash = self.by_hash.lock();
        by_hash.retain(|_, file| file.strong_count() > 0);
        Ok(by_hash.get(&sha256).and_then(Weak::upgrade).unwrap_or_else(|| {
            let file = Arc::new(StoredFile { sha256: sha256.clone(), path: upload.path });
            by_hash.insert(sha256, Arc::downgrade(&file));
            file
        }))
    }
}

impl Upload {
    pub async fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.hasher.update(chunk);
        self.file.write_all(chunk).await
    }
}
