//! Shards are written to a hidden folder, and get their names only when all are complete.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use uuid::Uuid;

use super::shard::Shard;
use crate::{BundleEnd, Context, DoFn, Metadata, PCollection, SideInput, Uses, Values, Windows};

/// Where lines go: to files named like `PREFIX-00000-of-00003SUFFIX`.
///
/// ```
/// use gantry_sdk::{Pipeline, TextSink};
///
/// let folder = tempfile::tempdir()?;
/// let pipeline = Pipeline::new();
/// let lines = pipeline.create(["one", "two"].map(String::from));
/// let files = lines.write_text(TextSink::new(folder.path().join("lines")).suffix(".txt.gz").shards(2));
/// files.read_text().assert_unordered_eq(["one".into(), "two".into()]);
/// pipeline.run()?;
/// assert!(folder.path().join("lines-00001-of-00002.txt.gz").exists());
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct TextSink {
    prefix: PathBuf,
    suffix: String,
    shards: Option<u32>,
}

impl<P: AsRef<Path>> From<P> for TextSink {
    fn from(prefix: P) -> Self {
        Self::new(prefix)
    }
}

impl TextSink {
    pub fn new(prefix: impl AsRef<Path>) -> Self {
        Self { prefix: prefix.as_ref().into(), suffix: String::new(), shards: None }
    }

    /// One that ends in `.gz` compresses the shards.
    pub fn suffix(self, suffix: impl Into<String>) -> Self {
        Self { suffix: suffix.into(), ..self }
    }

    /// Writes exactly this many files, which takes a shuffle. Otherwise there is one for each bundle.
    pub fn shards(self, count: u32) -> Self {
        Self { shards: Some(count), ..self }
    }

    fn check(&self, is_bounded: bool) -> Result<()> {
        ensure!(is_bounded, "its input is unbounded, so its files could never be completed");
        ensure!(self.shards != Some(0), "it needs at least one shard");
        ensure!(!self.prefix.to_string_lossy().contains("://"), "only local files are supported");
        Ok(())
    }

    fn name(&self, middle: &str) -> PathBuf {
        let mut name = self.prefix.clone().into_os_string();
        name.push(middle);
        name.into()
    }

    /// A retry finds some of this already done.
    fn publish(&self, folder: &Path, mut drafts: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        drafts.sort();
        let count = self.shards.map_or(drafts.len().max(1), |count| count as usize);
        let names: Vec<_> =
            (0..count).map(|index| self.name(&format!("-{index:05}-of-{count:05}{}", self.suffix))).collect();
        for (index, name) in names.iter().enumerate() {
            let draft = drafts
                .get(index)
                .cloned()
                .map_or_else(|| Shard::create(folder, &self.suffix)?.finish(), Ok)?;
            if draft.exists() || !name.exists() {
                fs::rename(&draft, name).with_context(|| {
                    format!(
                        "cannot move {} to {}; do all workers see that folder?",
                        draft.display(),
                        name.display()
                    )
                })?;
            }
        }
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        Ok(names)
    }
}

impl PCollection<String> {
    /// Writes each element as a line. Returns the names of the files, once they all exist.
    pub fn write_text(&self, sink: impl Into<TextSink>) -> PCollection<String> {
        let sink = sink.into();
        let sink = TextSink { prefix: self.pipeline.resolve(&sink.prefix), ..sink };
        self.apply("WriteText", |lines| {
            let checked = sink.check(self.pipeline.graph().is_bounded(&self.id));
            self.pipeline.graph().note("Write", checked);
            // On the same file system as the shards, so that moving them is atomic.
            let sibling = sink.name("-");
            let folder = self
                .pipeline
                .impulse()
                .map(move |_| sibling.with_file_name(format!(".gantry-{}", Uuid::new_v4())));
            // A runner keeps the name once it has been shuffled, whatever is retried.
            let folder = folder.named("NameDrafts").reshuffle();

            let (lines, side, suffix) =
                (lines.window_into(Windows::global()), folder.as_singleton(), sink.suffix.clone());
            let drafts = match sink.shards {
                None => lines.par_do(WriteBundle { suffix, folder: side, open: None }).main,
                Some(count) => lines.key_by(move |_| fastrand::u32(..count)).group_by_key().process_with(
                    &side,
                    move |(_, lines): (_, Values<String>), folder, context| {
                        let mut shard = Shard::create(folder, &suffix)?;
                        lines.into_iter().try_for_each(|line| shard.write(&line))?;
                        context.emit(shard.finish()?)
                    },
                ),
            };
            let published =
                folder.process_with(&drafts.named("Write").as_list(), move |folder, drafts, context| {
                    let names = sink.publish(&folder, drafts.clone())?;
                    names.iter().try_for_each(|name| context.emit(name.display().to_string()))
                });
            published.named("Publish")
        })
    }
}

struct WriteBundle {
    suffix: String,
    folder: SideInput<PathBuf>,
    open: Option<(Shard, Metadata)>,
}

impl Clone for WriteBundle {
    fn clone(&self) -> Self {
        Self { suffix: self.suffix.clone(), folder: self.folder.clone(), open: None }
    }
}

impl DoFn for WriteBundle {
    type Input = String;
    type Output = PathBuf;

    fn declare(&self, uses: &mut Uses) {
        uses.side_input(&self.folder);
    }

    fn process(&mut self, line: String, context: &mut Context<PathBuf>) -> Result<()> {
        let (shard, _) = match &mut self.open {
            Some(open) => open,
            none => none.insert((
                Shard::create(&context.side_input(&self.folder)?, &self.suffix)?,
                context.metadata().clone(),
            )),
        };
        shard.write(&line)
    }

    fn finish_bundle(&mut self, end: &mut BundleEnd<PathBuf>) -> Result<()> {
        self.open.take().map_or(Ok(()), |(shard, metadata)| end.emit(shard.finish()?, &metadata))
    }
}
