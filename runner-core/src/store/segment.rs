//! Files of compressed, checksummed blocks. A file only grows, and is deleted with its last block.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::file::damaged;

const PREFIX: &str = "segment-";
/// A new segment may grow by this for each that exists. Small ones are freed sooner, and large
/// ones need fewer descriptors.
const GROWTH: u64 = 4 << 20;

#[derive(Debug)]
pub struct Segments {
    pub folder: PathBuf,
    pub are_named: bool,
    /// Oldest first.
    live: Mutex<Vec<Weak<Segment>>>,
    next_number: AtomicU64,
    bytes_written: AtomicU64,
}

#[derive(Debug)]
pub struct Segment {
    pub number: u64,
    file: File,
    path: Option<PathBuf>,
    length: AtomicU64,
    /// It takes no block once it is this long.
    limit: u64,
    needs_sync: AtomicBool,
    pub outlives_us: AtomicBool,
}

#[derive(Clone, Debug)]
pub struct Spilled {
    pub segment: Arc<Segment>,
    pub offset: u64,
    pub stored_length: u32,
    pub checksum: u64,
}

pub fn path(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("{PREFIX}{number}"))
}

impl Segments {
    pub fn new(folder: PathBuf, are_named: bool) -> Self {
        let (live, next_number, bytes_written) = Default::default();
        Self { folder, are_named, live, next_number, bytes_written }
    }

    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.load(SeqCst)
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<Spilled> {
        let compressed = lz4_flex::block::compress(bytes);
        let stored_length = compressed.len().try_into().map_err(io::Error::other)?;
        let (segment, offset) = self.allocate(compressed.len() as u64)?;
        segment.file.write_all_at(&compressed, offset)?;
        segment.needs_sync.store(true, SeqCst);
        self.bytes_written.fetch_add(bytes.len() as u64, SeqCst);
        Ok(Spilled { segment, offset, stored_length, checksum: xxh3_64(&compressed) })
    }

    fn allocate(&self, length: u64) -> io::Result<(Arc<Segment>, u64)> {
        let mut live = self.live.lock();
        let segment = match live.last().and_then(Weak::upgrade).filter(|last| !last.is_full()) {
            Some(last) => last,
            None => {
                live.retain(|segment| segment.strong_count() > 0);
                let segment = Arc::new(self.create(GROWTH * (live.len() as u64 + 1))?);
                live.push(Arc::downgrade(&segment));
                segment
            }
        };
        let offset = segment.length.fetch_add(length, SeqCst);
        Ok((segment, offset))
    }

    fn create(&self, limit: u64) -> io::Result<Segment> {
        let number = self.next_number.fetch_add(1, SeqCst);
        if !self.are_named {
            return Segment::new(number, tempfile::tempfile_in(&self.folder)?, None, limit);
        }
        let path = path(&self.folder, number);
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        Segment::new(number, file, Some(path), limit)
    }

    /// Opens a file of an earlier run, which a snapshot may share, so it is never written.
    pub fn open(&self, number: u64) -> io::Result<Arc<Segment>> {
        let path = path(&self.folder, number);
        let file = File::open(&path).map_err(|error| damaged(&path, &error.to_string()))?;
        let segment = Arc::new(Segment::new(number, file, Some(path), 0)?);
        self.live.lock().push(Arc::downgrade(&segment));
        self.next_number.fetch_max(number.saturating_add(1), SeqCst);
        Ok(segment)
    }

    /// Deletes what an earlier run wrote after its last checkpoint.
    pub fn remove_all_but(&self, is_wanted: impl Fn(u64) -> bool) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let number = entry.file_name().to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse().ok());
            if number.is_some_and(|number| !is_wanted(number)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }
}

impl Segment {
    fn new(number: u64, file: File, path: Option<PathBuf>, limit: u64) -> io::Result<Self> {
        let (length, (needs_sync, outlives_us)) = (file.metadata()?.len().into(), Default::default());
        Ok(Self { number, file, path, length, limit, needs_sync, outlives_us })
    }

    pub fn length(&self) -> u64 {
        self.length.load(SeqCst)
    }

    pub fn is_full(&self) -> bool {
        self.length() >= self.limit
    }

    pub fn sync(&self) -> io::Result<()> {
        if self.needs_sync.swap(false, SeqCst) { self.file.sync_data() } else { Ok(()) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if let Some(path) = self.path.as_ref().filter(|_| !self.outlives_us.load(SeqCst)) {
            // The next start, or the job's end, removes it otherwise.
            let _ = fs::remove_file(path);
        }
    }
}

impl Spilled {
    pub fn read(&self, length: usize) -> io::Result<Vec<u8>> {
        let damaged = |how| damaged(self.segment.path.as_deref().unwrap_or("a spill file".as_ref()), how);
        let mut compressed = vec![0; self.stored_length as usize];
        self.segment.file.read_exact_at(&mut compressed, self.offset)?;
        if xxh3_64(&compressed) != self.checksum {
            return Err(damaged("a block fails its checksum"));
        }
        let bytes =
            lz4_flex::block::decompress(&compressed, length).ok().filter(|bytes| bytes.len() == length);
        bytes.ok_or_else(|| damaged("a block has the wrong length"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_block_is_an_error() {
        let spilled = Segments::new(std::env::temp_dir(), false).write(b"some elements").unwrap();
        assert_eq!(spilled.read(13).unwrap(), b"some elements");
        spilled.segment.file.write_all_at(b"X", 3).unwrap();
        assert!(spilled.read(13).unwrap_err().to_string().contains("checksum"));
    }
}
