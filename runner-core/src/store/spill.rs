//! Compressed, checksummed blocks in unnamed files, which vanish even if the process is killed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

/// A file is freed only when all its blocks are, and costs a descriptor until then.
const SEGMENT_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub struct SpillFolder {
    path: PathBuf,
    /// The file being filled, and its length.
    segment: Mutex<(Weak<File>, u64)>,
}

#[derive(Debug)]
pub struct Spilled {
    file: Arc<File>,
    offset: u64,
    stored_length: usize,
    checksum: u64,
}

impl SpillFolder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, segment: Mutex::default() }
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<Spilled> {
        let compressed = lz4_flex::block::compress(bytes);
        let (file, offset) = self.allocate(compressed.len() as u64)?;
        file.write_all_at(&compressed, offset)?;
        Ok(Spilled { file, offset, stored_length: compressed.len(), checksum: xxh3_64(&compressed) })
    }

    fn allocate(&self, length: u64) -> io::Result<(Arc<File>, u64)> {
        let mut segment = self.segment.lock();
        let (file, offset) = match segment.0.upgrade() {
            Some(file) if segment.1 < SEGMENT_BYTES => (file, segment.1),
            _ => (Arc::new(tempfile::tempfile_in(&self.path)?), 0),
        };
        *segment = (Arc::downgrade(&file), offset + length);
        Ok((file, offset))
    }
}

impl Spilled {
    pub fn read(&self, length: usize) -> io::Result<Vec<u8>> {
        let mut compressed = vec![0; self.stored_length];
        self.file.read_exact_at(&mut compressed, self.offset)?;
        if xxh3_64(&compressed) != self.checksum {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a spilled block fails its checksum"));
        }
        lz4_flex::block::decompress(&compressed, length).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_block_is_an_error() {
        let spilled = SpillFolder::new(std::env::temp_dir()).write(b"some elements").unwrap();
        assert_eq!(spilled.read(13).unwrap(), b"some elements");
        spilled.file.write_all_at(b"X", 3).unwrap();
        assert!(spilled.read(13).unwrap_err().to_string().contains("checksum"));
    }
}
