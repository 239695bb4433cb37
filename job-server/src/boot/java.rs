//! Starts Java's harness on this host's JVM, from the jars that a job staged.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use gantry_proto::fn_api::ProvisionInfo;

use crate::options::Options;

/// Beam's images open every module with an agent. These are the packages whose objects its state
/// cache weighs and its coders reach into.
const OPENED_PACKAGES: [&str; 9] =
    ["io", "lang", "lang.invoke", "lang.ref", "math", "nio", "time", "util", "util.concurrent"];
/// Avro reads no class by reflection unless it is listed.
const AVRO_CLASSES: &str =
    "java.io.File,java.lang.Integer,java.math.BigDecimal,java.math.BigInteger,java.net.URI,java.net.URL";

/// The JVM that Beam's own tools would use.
pub fn find() -> Option<PathBuf> {
    find_tool("java", "JAVA_HOME")
}

pub fn find_maven() -> Option<PathBuf> {
    find_tool("mvn", "MAVEN_HOME")
}

fn find_tool(name: &str, home_variable: &str) -> Option<PathBuf> {
    let home = env::var_os(home_variable).map(|home| Path::new(&home).join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = home.into_iter().chain(env::split_paths(&path));
    folders.map(|folder| folder.join(name)).find(|tool| tool.is_file())
}

pub(super) fn harness(
    jars: &[PathBuf],
    options: &Options,
    folder: &Path,
    id: &str,
    info: &ProvisionInfo,
) -> Result<Command> {
    let own = env::var_os("CLASSPATH").unwrap_or_default();
    // In a file, because hundreds of jars exceed what one argument may hold.
    let class_path = folder.join("class-path");
    std::fs::write(
        &class_path,
        format!(
            "-cp {:?}",
            env::join_paths(jars.iter().cloned().chain(env::split_paths(&own)).filter(|jar| jar.exists()))?
        ),
    )?;
    let opened = OPENED_PACKAGES.map(|package| format!("java.base/java.{package}=ALL-UNNAMED"));
    let opened = opened.iter().map(String::as_str).chain(options.texts("jdk_add_open_modules"));
    let avro_classes = options.texts("avro_serializable_classes").collect::<Vec<_>>().join(",");
    let avro_classes = if avro_classes.is_empty() { AVRO_CLASSES } else { &avro_classes };

    let endpoints = [
        ("CONTROL", &info.control_endpoint),
        ("LOGGING", &info.logging_endpoint),
        ("STATUS", &info.status_endpoint),
    ];
    let mut command = Command::new(find().context("there is no 'java' on PATH or in JAVA_HOME")?);
    command
        .args(["-XX:+UseParallelGC", "-XX:MaxRAMPercentage=50", "-XX:-OmitStackTraceInFastThrow"])
        .arg(format!("-Dorg.apache.avro.SERIALIZABLE_CLASSES={avro_classes}"))
        .args(opened.map(|package| format!("--add-opens={package}")))
        .args(options.texts("jdk_add_root_modules").map(|module| format!("--add-modules={module}")))
        .arg(format!("@{}", class_path.display()))
        .arg("org.apache.beam.fn.harness.FnHarness")
        .env("HARNESS_ID", id)
        .envs(endpoints.into_iter().filter_map(|(service, endpoint)| {
            Some((format!("{service}_API_SERVICE_DESCRIPTOR"), format!("url: {:?}", endpoint.as_ref()?.url)))
        }));
    Ok(command)
}
