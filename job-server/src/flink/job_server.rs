//! Beam's job server for Flink: one that runs already, or a process that this server keeps.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tonic::transport::{Channel, Endpoint};

use crate::boot::java;
use crate::environments::{Capture, Console, Stream, tie_to_this_process};
use crate::storage;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const START_TIMEOUT: Duration = Duration::from_secs(120);
const SOURCES: [(&str, &str); 2] =
    [("JobServer.java", include_str!("java/JobServer.java")), ("pom.xml", include_str!("java/pom.xml"))];

pub enum JobServer {
    Named(String),
    Own { jars: Option<PathBuf>, scratch: PathBuf, running: Box<Mutex<Option<Process>>> },
}

pub struct Process {
    child: Child,
    version: String,
    output: Capture,
    sockets: TempDir,
    _folder: TempDir,
}

pub async fn connect(address: &str) -> Result<Channel> {
    let uri = gantry_proto::uri(address);
    let connecting =
        async { anyhow::Ok(Endpoint::from_shared(uri)?.connect_timeout(CONNECT_TIMEOUT).connect().await?) };
    connecting.await.map_err(|error| {
        anyhow!("cannot reach Beam's job server for Flink at {address}: {}", error.root_cause())
    })
}

impl JobServer {
    pub fn new(endpoint: Option<String>, jars: Option<PathBuf>, scratch: PathBuf) -> Result<Self> {
        let find =
            |path| fs::canonicalize(&path).with_context(|| format!("cannot use --flink-jars {path:?}"));
        let jars = jars.map(find).transpose()?;
        Ok(endpoint.map_or(Self::Own { jars, scratch, running: Box::default() }, Self::Named))
    }

    /// Whatever can be known without waiting for a download.
    pub async fn check(&self, version: &str) -> Result<()> {
        match self {
            Self::Own { jars: None, .. } => jdk().and(maven()).map(drop),
            _ => self.channel(version).await.map(drop),
        }
    }

    /// Starts the process, unless it runs and is for this version of Flink.
    pub async fn channel(&self, version: &str) -> Result<Channel> {
        let (jars, scratch, mut running) = match self {
            Self::Named(address) => return connect(address).await,
            Self::Own { jars, scratch, running } => (jars, scratch, running.lock().await),
        };
        running
            .take_if(|process| process.version != version || !matches!(process.child.try_wait(), Ok(None)));
        let process = match &mut *running {
            Some(process) => process,
            none => none.insert(Process::start(jars.as_deref(), scratch, version).await?),
        };
        ensure!(
            process.version == version,
            "--flink-jars has Beam's runner for Flink {}, and the cluster runs {version}. Pass the jars \
             for that, or leave the flag out to have them fetched",
            process.version
        );
        connect(&socket(&process.sockets, "jobs")).await
    }

    /// Beam's job server logs why it refused a call, but does not tell the caller.
    pub async fn last_output(&self) -> String {
        let Self::Own { running, .. } = self else { return "Its log may say more.".into() };
        running.lock().await.as_ref().map(|process| process.output.tail()).unwrap_or_default()
    }
}

fn socket(folder: &TempDir, name: &str) -> String {
    format!("unix://{}/{name}", folder.path().display())
}

fn jdk() -> Result<PathBuf> {
    ensure!(
        cfg!(target_os = "linux"),
        "Gantry starts Beam's job server only on Linux; pass --flink-job-endpoint"
    );
    java::find()
        .context("Beam's Flink runner needs a JDK, and the server finds no 'java' on PATH or in JAVA_HOME")
}

fn maven() -> Result<PathBuf> {
    java::find_maven().context(
        "the server fetches Beam's Flink runner with Maven, and finds no 'mvn' on PATH. Install it, or pass --flink-jars",
    )
}

/// Maven knows the user's mirrors and proxies, and keeps what it has fetched.
async fn fetch(version: &str, folder: &Path) -> Result<OsString> {
    tracing::info!("Having Maven find Beam's runner for Flink {version}.");
    let mut command = Command::new(maven()?);
    command.args(["--batch-mode", "--quiet", "dependency:build-classpath", "-Dmdep.outputFile=class-path"]);
    command.arg(format!("-Dflink={version}")).current_dir(folder).kill_on_drop(true);
    let done = tie_to_this_process(&mut command).output().await.context("cannot run Maven")?;
    let output = [done.stdout, done.stderr].concat();
    let output = String::from_utf8_lossy(&output);
    ensure!(
        done.status.success(),
        "Maven cannot fetch Beam's runner for Flink {version}; --flink-jars takes a copy of it. {}",
        output.lines().find(|line| line.contains("ERROR")).unwrap_or(&output)
    );
    Ok(fs::read_to_string(folder.join("class-path"))?.into())
}

impl Process {
    async fn start(jars: Option<&Path>, scratch: &Path, version: &str) -> Result<Self> {
        let (folder, sockets) = (storage::temporary_folder(scratch)?, storage::socket_folder()?);
        SOURCES.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text))?;
        let class_path = match jars {
            Some(jars) if jars.is_dir() => jars.join("*").into(),
            Some(jar) => jar.into(),
            None => fetch(version, folder.path()).await?,
        };
        let mut command = Command::new(jdk()?);
        command
            .args([
                "-XX:+UseSerialGC",
                "-XX:TieredStopAtLevel=1",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            ])
            .args(["lang", "util"].map(|package| format!("--add-opens=java.base/java.{package}=ALL-UNNAMED")))
            .arg(format!("-Djava.io.tmpdir={}", folder.path().display()))
            .arg("--class-path")
            .arg(class_path)
            .arg(SOURCES[0].0)
            .arg(folder.path())
            .args(["jobs", "staging"].map(|name| socket(&sockets, name)))
            .current_dir(folder.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = tie_to_this_process(&mut command).spawn().context("cannot run 'java'")?;
        let log = Console::Relay(std::sync::Arc::new(|_, text| tracing::debug!("Beam's job server: {text}")));
        let (mut output, pipes) = (Capture::default(), child.stdout.take().zip(child.stderr.take()));
        let (stdout, stderr) = pipes.context("the job server has no output")?;
        output.pump(stderr, Stream::Err, log.clone());
        let (mut stdout, mut greeting) = (BufReader::new(stdout), String::new());
        let _ = tokio::time::timeout(START_TIMEOUT, stdout.read_line(&mut greeting)).await;
        if !greeting.starts_with(|first: char| first.is_ascii_digit()) {
            child.kill().await?;
            bail!(
                "{}",
                output.report(&format!("Beam's job server for Flink does not start. {greeting}")).await
            );
        }
        output.pump(stdout, Stream::Out, log);
        Ok(Self {
            child,
            version: super::rest::minor_version(greeting.trim()),
            output,
            sockets,
            _folder: folder,
        })
    }
}
