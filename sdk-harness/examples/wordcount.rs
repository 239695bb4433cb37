//! Counts words, as a pipeline of its own or as a transform for other SDKs.
//!
//! ```sh
//! wordcount --input LICENSE --output counts
//! wordcount expansion-service
//! ```

use std::path::PathBuf;

use compact_str::CompactString;
use gantry_sdk::{Call, Counter, PCollection, Pipeline, Program, Result, SchemaTransform};
use serde::{Deserialize, Serialize};

const EMPTY_LINES: Counter = Counter::new("wordcount", "empty_lines");

/// A word of up to 24 bytes needs no allocation as a `CompactString`. To Beam it is a string.
fn count_words(lines: &PCollection<String>) -> PCollection<(CompactString, i64)> {
    let words = lines.process(|line, context| {
        if line.is_empty() {
            EMPTY_LINES.add(1);
        }
        line.split(|character: char| !(character.is_alphanumeric() || matches!(character, '_' | '\'')))
            .filter(|word| !word.is_empty())
            .try_for_each(|word| context.emit(CompactString::new(word)))
    });
    words.named("Split").count_per_element()
}

/// Counts the words in text files
#[derive(clap::Args, Serialize, Deserialize)]
struct Arguments {
    /// A file, or a pattern
    #[arg(long)]
    input: PathBuf,
    /// The start of the names of the files to write
    #[arg(long)]
    output: PathBuf,
}

fn build(pipeline: &Pipeline, arguments: Arguments) -> Result<()> {
    count_words(&pipeline.read_text(arguments.input))
        .map(|(word, count)| format!("{word}: {count}"))
        .write_text(arguments.output);
    Ok(())
}

#[derive(Clone, Serialize, Deserialize)]
struct CountWords {
    path: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
struct WordCount {
    word: CompactString,
    count: i64,
}

impl SchemaTransform for CountWords {
    const IDENTIFIER: &str = "gantry:example:count_words:v1";
    const DESCRIPTION: &str = "Reads the files that match `path`, and counts their words.";
    const INPUTS: &[&str] = &[];

    fn expand(self, call: &mut Call) -> Result<()> {
        let counts = count_words(&call.pipeline().read_text(self.path));
        call.output("output", counts.map(|(word, count)| WordCount { word, count }))
    }
}

fn main() -> Result<()> {
    let job = Program::new().pipeline(build).transform::<CountWords>().run()?;
    println!("Empty lines: {}", job.counter(EMPTY_LINES));
    Ok(())
}
