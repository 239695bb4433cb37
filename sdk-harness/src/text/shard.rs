//! One file of a sink, under a random name.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;

const BUFFER_BYTES: usize = 256 << 10;

enum Encoder {
    Plain(File),
    Gzip(GzEncoder<File>),
}

impl Write for Encoder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Gzip(gzip) => gzip.write(bytes),
        }
    }

    /// Completes the file, and waits until it is on disk.
    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.sync_data(),
            Self::Gzip(gzip) => gzip.try_finish().and_then(|()| gzip.get_ref().sync_data()),
        }
    }
}

pub struct Shard {
    path: PathBuf,
    writer: BufWriter<Encoder>,
}

impl Shard {
    pub fn create(folder: &Path, suffix: &str) -> Result<Self> {
        let path = folder.join(uuid::Uuid::new_v4().to_string());
        let file = fs::create_dir_all(folder).and_then(|()| File::create_new(&path));
        let file =
            file.with_context(|| format!("cannot write to {}", folder.parent().unwrap_or(folder).display()))?;
        let encoder = if super::is_gzip(suffix) {
            Encoder::Gzip(GzEncoder::new(file, Compression::default()))
        } else {
            Encoder::Plain(file)
        };
        Ok(Self { path, writer: BufWriter::with_capacity(BUFFER_BYTES, encoder) })
    }

    pub fn write(&mut self, line: &str) -> Result<()> {
        writeln!(self.writer, "{line}").with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn finish(mut self) -> Result<PathBuf> {
        self.writer.flush().with_context(|| format!("cannot write {}", self.path.display()))?;
        Ok(self.path)
    }
}
