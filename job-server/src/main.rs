//! The `gantry` command.

mod allocator;
mod artifacts;
mod boot;
mod client;
mod config;
mod engine;
mod environments;
mod fn_api;

mod jobs;
mod listen;
mod options;
mod pools;
mod serve;
mod storage;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

/// A portable Apache Beam runner.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job server that any Beam SDK can submit to.
    Serve(config::Serve),
    /// Offer this host's cores to a server's jobs.
    Pool(config::Pool),
    /// Be a Java or Go worker, as the command of a process environment or a pool.
    Boot(boot::Boot),
    /// Succeed if a server answers, or a pool is joined.
    Health(client::health::Health),
    /// Save the state of a running job, or list or delete what was saved.
    Snapshot(client::snapshot::Flags),
    /// Serve the process at the other end of standard input, which must be a socket, until it closes.
    #[command(hide = true)]
    ServePrivate(config::Resources),
}

fn main() -> ExitCode {
    let mut words: Vec<_> = std::env::args_os().collect();
    // The command of a process environment is one word, and the contract's first flag follows it.
    if words.get(1).is_some_and(|word| word.as_encoded_bytes().starts_with(b"--id=")) {
        words.insert(1, "boot".into());
    }
    let command = Cli::parse_from(words).command;
    // A private server shares the terminal with a client that already shows its jobs' messages.
    let level = if matches!(command, Command::ServePrivate(_)) { "error" } else { "warn,gantry=info" };
    let filter = EnvFilter::try_from_env("GANTRY_LOG").unwrap_or_else(|_| level.into());
    let is_terminal = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(is_terminal)
        .with_target(false)
        .init();

    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = match command {
            Command::Serve(config) => runtime.block_on(serve::public(config)),
            Command::Pool(config) => runtime.block_on(pools::agent::run(config)),
            Command::Boot(flags) => runtime.block_on(boot::run(flags)),
            Command::Health(target) => runtime.block_on(client::health::check(target)),
            Command::Snapshot(flags) => runtime.block_on(client::snapshot::run(flags)),
            Command::ServePrivate(resources) => runtime.block_on(serve::private(resources)),
        };
        runtime.shutdown_timeout(std::time::Duration::from_secs(1));
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("gantry: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// An id that nobody can guess.
fn secret() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
