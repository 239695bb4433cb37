//! `gantry doctor`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use gantry_proto::status::{Server, ServerQuery};
use tokio::process::Command;
use tokio::time::timeout;

use super::output::table;
use super::{Common, Exit};
use crate::boot::java;

const PATIENCE: Duration = Duration::from_secs(20);
const LEAST_FREE_DISK: ByteSize = ByteSize::gib(1);
const VERSION: &str = env!("CARGO_PKG_VERSION");
const BEAM_VERSION: &str = "import importlib.metadata as m, sys; \
    print(m.version('apache-beam'), 'on Python', sys.version.split()[0], 'at', sys.executable)";

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// Only some jobs need it.
    Absent,
    Broken,
}

#[derive(serde::Serialize)]
struct Check {
    name: &'static str,
    verdict: Verdict,
    detail: String,
}

fn check(name: &'static str, outcome: Result<String>, otherwise: Verdict) -> Check {
    match outcome {
        Ok(detail) => Check { name, verdict: Verdict::Ok, detail },
        Err(error) => Check { name, verdict: otherwise, detail: error.to_string() },
    }
}

pub async fn run(common: Common) -> Result<Exit> {
    let (python, engine, server) = tokio::join!(python(), docker(), server(&common.server));
    let java = java::find().map(|path| path.display().to_string());
    let mut checks = vec![
        check("temporary folder", temporary_folder(), Verdict::Broken),
        check("Python", python, Verdict::Absent),
        check(
            "Java",
            java.context("none in JAVA_HOME or on PATH, so Java transforms need Docker"),
            Verdict::Absent,
        ),
        check(
            "Docker",
            engine.context("no engine answers, which only DOCKER environments need"),
            Verdict::Absent,
        ),
    ];
    checks.extend(server);
    let row = |check: &Check| {
        let verdict = ["ok", "absent", "BROKEN"][check.verdict as usize];
        [check.name, verdict, &check.detail].map(String::from)
    };
    common.output.print(&checks, |checks| table(["CHECK", "RESULT", "DETAIL"], checks.iter().map(row)))?;
    Ok(if checks.iter().any(|check| check.verdict == Verdict::Broken) { Exit::Error } else { Exit::Fine })
}

/// `GantryRunner` keeps its jobs' data there.
fn temporary_folder() -> Result<String> {
    let folder = std::env::temp_dir();
    let disk = tempfile::tempfile().and_then(|file| Ok(rustix::fs::fstatvfs(file)?));
    let disk =
        disk.map_err(|error| anyhow::anyhow!("cannot write to {}: {error}; set TMPDIR", folder.display()))?;
    room(disk.f_bavail * disk.f_frsize).map(|room| format!("{}, {room}", folder.display()))
}

fn room(free_bytes: u64) -> Result<String> {
    let free = ByteSize(free_bytes);
    ensure!(free >= LEAST_FREE_DISK, "only {free} free; a job fails when its data does not fit");
    Ok(format!("{free} free"))
}

/// The interpreter that this binary was installed for, or else the one on PATH.
async fn python() -> Result<String> {
    let beside = std::env::current_exe()?.with_file_name("python");
    let mut command = Command::new(if beside.exists() { beside } else { "python3".into() });
    let output = timeout(PATIENCE, command.args(["-c", BEAM_VERSION]).kill_on_drop(true).output()).await?;
    let output = output.context("there is no python3 on PATH")?;
    ensure!(output.status.success(), "it has no apache-beam, which Python pipelines need");
    Ok(format!("Beam {}", String::from_utf8_lossy(&output.stdout).trim()))
}

async fn docker() -> Result<String> {
    let engine = timeout(PATIENCE, bollard::Docker::connect_with_defaults()?.negotiate_version()).await??;
    Ok(format!("an engine with API {}", engine.client_version()))
}

async fn server(server: &super::Server) -> Vec<Check> {
    let mut client = match server.client().await {
        Ok(client) => client,
        Err(error) => {
            let detail = format!("{error}. GantryRunner needs none; `gantry serve` starts one");
            return vec![Check { name: "server", verdict: Verdict::Absent, detail }];
        }
    };
    let ask = async {
        let answer = timeout(PATIENCE, client.monitor.get_server(ServerQuery {})).await?;
        let refusal = |status: tonic::Status| {
            anyhow::anyhow!("{} refuses: {} ({})", server.address(), status.message(), status.code())
        };
        let found = answer.map_err(refusal)?.into_inner();
        ensure!(found.version == VERSION, "it is version {}, and this command is {VERSION}", found.version);
        Ok(found)
    };
    match ask.await {
        Err(error) => vec![check("server", Err(error), Verdict::Broken)],
        Ok(Server { dashboard, disk_free_bytes, .. }) => vec![
            check("server", Ok(format!("Gantry {VERSION} at {}", server.address())), Verdict::Broken),
            check("data folder", room(disk_free_bytes), Verdict::Broken),
            check("dashboard", dashboard.context("the server has no web port"), Verdict::Absent),
        ],
    }
}
