use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;

use super::is_gzip;
use crate::{Claims, Context, OffsetTracker, PCollection, Pipeline, Resume, SplittableDoFn};

/// Runners that cannot split a running bundle still get this much parallelism.
const PIECE_BYTES: u64 = 64 << 20;
const BUFFER_BYTES: usize = 256 << 10;
const OTHER_COMPRESSION: [&str; 6] = [".bz2", ".deflate", ".lzma", ".xz", ".zst", ".zstd"];

impl Pipeline {
    /// The lines of the files that match a pattern, without their `\n` or `\r\n`.
    ///
    /// The pattern may have `*`, `?`, `[a-z]` and `**`. Workers match it, and it must match some file.
    pub fn read_text(&self, pattern: impl AsRef<Path>) -> PCollection<String> {
        let folder = glob::Pattern::escape(&self.resolve("").to_string_lossy());
        let pattern = Path::new(&folder).join(pattern).to_string_lossy().into_owned();
        self.composite("ReadText", None, || self.impulse().map(move |_| pattern.clone()).read_files())
    }
}

impl PCollection<String> {
    /// Like [`Pipeline::read_text`], for each element as a pattern. Make these absolute.
    pub fn read_text(&self) -> PCollection<String> {
        self.apply("ReadText", Self::read_files)
    }

    fn read_files(&self) -> PCollection<String> {
        let files = self.process(|pattern, context| {
            matches(&pattern)?.into_iter().try_for_each(|file| context.emit(file))
        });
        files.named("Match").par_do_splittable(ReadLines).main
    }
}

fn matches(pattern: &str) -> Result<Vec<String>> {
    ensure!(!pattern.contains("://"), "cannot read '{pattern}': only local files are supported");
    let mut files = Vec::new();
    for path in glob::glob(pattern).with_context(|| format!("'{pattern}' is not a file pattern"))? {
        let path = path?
            .into_os_string()
            .into_string()
            .map_err(|name| anyhow!("the file name {name:?} is not UTF-8"))?;
        ensure!(
            !OTHER_COMPRESSION.iter().any(|end| path.ends_with(end)),
            "cannot read {path}: only gzip is supported"
        );
        files.extend(Some(path).filter(|path| !Path::new(path).is_dir()));
    }
    ensure!(!files.is_empty(), "no file matches '{pattern}'");
    Ok(files)
}

/// A line belongs to the range that holds its first byte. A gzip file is one position, since it cannot be divided.
#[derive(Clone)]
struct ReadLines;

impl SplittableDoFn for ReadLines {
    type Input = String;
    type Output = String;
    type Tracker = OffsetTracker;

    fn restriction(&self, path: &String) -> Result<Range<u64>> {
        let size = std::fs::metadata(path).with_context(|| format!("cannot read {path}"))?.len();
        Ok(0..if is_gzip(path) { size.min(1) } else { size })
    }

    fn split(&self, _: &String, whole: Range<u64>) -> Vec<Range<u64>> {
        whole
            .clone()
            .step_by(PIECE_BYTES as usize)
            .map(|start| start..whole.end.min(start + PIECE_BYTES))
            .collect()
    }

    fn process(
        &mut self,
        path: &String,
        claims: &Claims<OffsetTracker>,
        context: &mut Context<String>,
    ) -> Result<Resume> {
        let unreadable = || format!("cannot read {path}");
        let mut file = File::open(path).with_context(unreadable)?;
        if is_gzip(path) {
            if claims.try_claim(0)? {
                let mut lines = Lines::new(path, MultiGzDecoder::new(file), 0);
                while let Some(line) = lines.next()? {
                    context.emit(line)?;
                }
            }
            return Ok(Resume::Done);
        }
        let start = claims.restriction().start;
        let offset = file.seek(SeekFrom::Start(start.saturating_sub(1))).with_context(unreadable)?;
        let mut lines = Lines::new(path, file, offset);
        if start > 0 {
            lines.offset += lines.reader.skip_until(b'\n').with_context(unreadable)? as u64;
        }
        while claims.try_claim(lines.offset.max(start))? {
            context
                .emit(lines.next()?.with_context(|| format!("{path} became shorter while it was read"))?)?;
        }
        Ok(Resume::Done)
    }
}

struct Lines<'a, R> {
    path: &'a str,
    reader: BufReader<R>,
    /// Of the next line.
    offset: u64,
    line: Vec<u8>,
}

impl<'a, R: std::io::Read> Lines<'a, R> {
    fn new(path: &'a str, reader: R, offset: u64) -> Self {
        Self { path, reader: BufReader::with_capacity(BUFFER_BYTES, reader), offset, line: Vec::new() }
    }

    fn next(&mut self) -> Result<Option<String>> {
        self.line.clear();
        let length = self
            .reader
            .read_until(b'\n', &mut self.line)
            .with_context(|| format!("cannot read {}", self.path))?;
        let content = self
            .line
            .strip_suffix(b"\n")
            .map_or(&self.line[..], |line| line.strip_suffix(b"\r").unwrap_or(line));
        let text = str::from_utf8(content).map_err(|error| {
            let of = if is_gzip(self.path) { " of its decompressed content" } else { "" };
            anyhow!(
                "{} is not UTF-8 at byte offset {}{of}",
                self.path,
                self.offset + error.valid_up_to() as u64
            )
        })?;
        self.offset += length as u64;
        Ok((length > 0).then(|| text.to_owned()))
    }
}
