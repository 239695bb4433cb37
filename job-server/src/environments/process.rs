//! Workers that are processes on this host.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gantry_proto::pipeline::ProcessPayload;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::output::Capture;
use super::{Instance, Launch, Launcher, Stream};

/// Also the JSON payload of a command environment.
#[derive(serde::Deserialize)]
pub struct Program {
    command: String,
    args: Vec<String>,
    cwd: Option<PathBuf>,
    env: BTreeMap<String, String>,
    /// Beam's process environment adds to the server's variables. A command environment replaces them.
    #[serde(skip)]
    inherits_variables: bool,
    /// Beam's contract passes the worker's id as a flag, which other users can see.
    #[serde(skip)]
    shows_id: bool,
}

impl Program {
    pub fn from_beam(payload: ProcessPayload) -> Result<Self> {
        Ok(Self { env: payload.env, ..Self::following_beam(vec![payload.command])? })
    }

    /// `gantry boot`, with the server's variables.
    pub fn boot() -> Result<Self> {
        let gantry = std::env::current_exe()?.to_str().context("the server's path is not text")?.to_owned();
        Self::following_beam(vec![gantry, "boot".into()]).map(|boot| Self { shows_id: false, ..boot })
    }

    pub fn following_beam(mut words: Vec<String>) -> Result<Self> {
        ensure!(
            words.first().is_some_and(|command| !command.is_empty()),
            "its process environment has no command"
        );
        Ok(Self {
            command: words.remove(0),
            args: words,
            cwd: None,
            env: BTreeMap::new(),
            inherits_variables: true,
            shows_id: true,
        })
    }
}

#[tonic::async_trait]
impl Launcher for Program {
    async fn launch(&self, launch: Launch) -> Result<Box<dyn Instance>> {
        let folder = tempfile::Builder::new()
            .prefix("worker-")
            .tempdir_in(&launch.scratch)
            .context("cannot make a folder for a worker")?;
        let mut command = Command::new(&self.command);
        command.args(&self.args);
        command.args(self.shows_id.then(|| format!("--id={}", launch.worker_id)));
        if !self.inherits_variables {
            command.env_clear();
        }
        command
            .args(launch.endpoint_flags())
            .arg(format!("--semi_persist_dir={}", folder.path().display()))
            .env_remove(crate::config::POOL_SECRET_VARIABLE)
            .envs(&self.env)
            .env("WORKER_ID", &launch.worker_id)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        let mut child = tie_to_this_process(&mut command)
            .spawn()
            .with_context(|| format!("cannot run '{}'", self.command))?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32)).map(Group);
        let mut output = Capture::default();
        output.pump(
            child.stdout.take().context("a worker has no output")?,
            Stream::Out,
            launch.console.clone(),
        );
        output.pump(child.stderr.take().context("a worker has no output")?, Stream::Err, launch.console);
        Ok(Box::new(Process { child, group, output, _folder: folder }))
    }
}

/// The child dies with this process, and does not hear the terminal.
pub fn tie_to_this_process(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    // SAFETY: the hook makes one system call, which is safe between fork and exec. The signal
    // comes when the spawning thread ends, and the runtime's threads last as long as the server.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    command.stdin(Stdio::null()).process_group(0)
}

/// Kills a worker and whatever it has started, when dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if all of them have already ended.
        let _ = rustix::process::kill_process_group(self.0, Signal::KILL);
    }
}

struct Process {
    child: Child,
    group: Option<Group>,
    output: Capture,
    _folder: TempDir,
}

#[tonic::async_trait]
impl Instance for Process {
    async fn ended(&mut self) {
        let _ = self.child.wait().await;
    }

    async fn stop(mut self: Box<Self>, grace: Duration) -> Option<String> {
        let ending = match tokio::time::timeout(grace, self.child.wait()).await {
            Ok(Ok(status)) => format!("It ended with {status}."),
            _ => "It was still running, and was killed.".into(),
        };
        self.group = None;
        self.ended().await;
        Some(self.output.report(&ending).await)
    }
}
