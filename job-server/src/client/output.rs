//! What commands print. Names and logs are users' text, and must never steer a terminal.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(clap::Args, Clone, Copy)]
pub struct Output {
    /// Print JSON.
    #[arg(long)]
    pub json: bool,
}

/// Standard output has no reader any more.
#[derive(Debug)]
pub struct Closed;

impl std::fmt::Display for Closed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the output was closed")
    }
}

impl Output {
    pub fn print<T: Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        let text = if self.json {
            // JSON itself lets some control characters through.
            escape(&serde_json::to_string(value)?, |character| format!("\\u{:04x}", character as u32))
        } else {
            lines(as_text(value).trim_end())
        };
        match writeln!(std::io::stdout(), "{text}") {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(anyhow::Error::msg(Closed)),
            outcome => Ok(outcome?),
        }
    }
}

fn escape(text: &str, escaped: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let turns_text_around = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || turns_text_around {
            safe += &escaped(character)
        } else {
            safe.push(character)
        }
    }
    safe
}

/// Text that stays on its line.
pub fn line(text: &str) -> String {
    escape(text, |character| character.escape_default().collect())
}

/// Text that keeps its line breaks and tabs.
pub fn lines(text: &str) -> String {
    escape(text, |character| {
        if "\n\t".contains(character) { character.into() } else { character.escape_default().collect() }
    })
}

pub fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = TabWriter::new(Vec::new());
    for row in [heads.map(String::from)].into_iter().chain(rows) {
        // Writing to memory cannot fail.
        let _ = writeln!(table, "{}", row.map(|cell| line(&cell)).join("\t"));
    }
    let table = String::from_utf8(table.into_inner().unwrap_or_default()).unwrap_or_default();
    table.lines().flat_map(|row| [row.trim_end(), "\n"]).collect()
}

pub fn or_dash<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".into(), show)
}
