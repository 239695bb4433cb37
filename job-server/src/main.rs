//! The `gantry` command.

mod allocator;
mod artifacts;
mod boot;
mod client;
mod config;
mod engine;
mod environments;
mod flink;
mod fn_api;
mod jobs;
mod listen;
mod logging;
mod options;
mod pools;
mod secrets;
mod serve;
mod status;
mod storage;
mod web;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};

/// A portable Apache Beam runner.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The form of this process's own log.
    #[arg(long, env = "GANTRY_LOG_FORMAT", global = true, default_value = "text", help_heading = "Logging")]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job server that any Beam SDK can submit to.
    Serve(Box<config::Serve>),
    #[command(flatten)]
    Client(client::Command),
    /// Offer this host's cores to a server's jobs.
    Pool(config::Pool),
    /// Start SDK workers for the Flink TaskManager on this host.
    FlinkPool(flink::pool::Flags),
    /// Be a Java or Go worker, as the command of a process environment or a pool.
    Boot(boot::Boot),
    /// Succeed if a server answers, or a pool is joined.
    Health(client::health::Health),
    /// Save the state of a running job, or list or delete what was saved.
    Snapshot(client::snapshot::Flags),
    /// Print a script that completes commands and flags in a shell.
    Completions { shell: clap_complete::Shell },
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
    let Cli { command, log_format } = Cli::parse_from(words);
    let is_client = matches!(command, Command::Client(_));
    // A private server shares the terminal with a client that already shows its jobs' messages.
    let level = if matches!(command, Command::ServePrivate(_)) { "error" } else { "warn,gantry=info" };
    logging::start(log_format, level);

    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(run(command));
        // A read of standard input would keep it waiting.
        let patience = if is_client { Duration::ZERO } else { Duration::from_secs(1) };
        runtime.shutdown_timeout(patience);
        outcome
    });
    outcome.unwrap_or_else(|error| {
        match log_format {
            logging::Format::Text => eprintln!("gantry: {error:#}"),
            logging::Format::Json => tracing::error!("{error:#}"),
        }
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(config) => serve::public(*config).await?,
        Command::Client(command) => return Ok(command.run().await),
        Command::Pool(config) => pools::agent::run(config).await?,
        Command::FlinkPool(flags) => flink::pool::run(flags).await?,
        Command::Boot(flags) => boot::run(flags).await?,
        Command::Health(target) => client::health::check(target).await?,
        Command::Snapshot(flags) => client::snapshot::run(flags).await?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "gantry", &mut script);
            std::io::stdout().write_all(&script)?
        }
        Command::ServePrivate(resources) => serve::private(resources).await?,
    }
    Ok(ExitCode::SUCCESS)
}

/// An id that nobody can guess.
fn secret() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
