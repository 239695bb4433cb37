//! Flink's REST API, as far as Gantry uses it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::{Client, Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(8);
/// Each of these settings also has an older name.
const CHECKPOINT_FOLDER: [&str; 2] = ["execution.checkpointing.dir", "state.checkpoints.dir"];
const RESTART_STRATEGY: [&str; 2] = ["restart-strategy.type", "restart-strategy"];

pub struct Cluster {
    /// As `HOST:PORT`.
    pub master: String,
    client: Client,
}

/// What decides whether and how a job can run.
#[derive(Default)]
pub struct Facts {
    /// Without the patch level, as in `1.20`.
    pub version: String,
    pub slots: usize,
    pub free_slots: usize,
    pub most_slots_on_one: usize,
    pub is_on_this_host: bool,
    pub checkpoint_folder: Option<String>,
    pub has_restart_strategy: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskManager {
    /// The URL of its RPC endpoint.
    path: String,
    slots_number: usize,
    free_slots: usize,
}

#[derive(Deserialize)]
struct Setting {
    key: String,
    value: String,
}

#[derive(Deserialize)]
pub struct Details {
    pub state: String,
    pub vertices: Vec<Vertex>,
}

#[derive(Deserialize)]
pub struct Vertex {
    pub id: String,
    /// How many are in each state.
    pub tasks: BTreeMap<String, usize>,
    pub parallelism: i32,
}

#[derive(Deserialize)]
pub struct Checkpoint {
    pub latest_ack_timestamp: i64,
    pub external_path: String,
}

impl Cluster {
    pub fn at(master: &str) -> Result<Self> {
        let master = master.trim_start_matches("http://").trim_end_matches('/');
        let has_port = master.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        ensure!(
            has_port && Url::parse(&format!("http://{master}")).is_ok_and(|url| url.path() == "/"),
            "--flink-master takes the HOST:PORT of Flink's REST API, without TLS, and '{master}' is not that"
        );
        Ok(Self { master: master.into(), client: Client::builder().no_proxy().timeout(TIMEOUT).build()? })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}/v1/{path}", self.master))
    }

    /// Reads the part of the answer that a JSON pointer names.
    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder, pointer: &str) -> Result<T> {
        let master = &self.master;
        let unreachable = |error: reqwest::Error| {
            anyhow!("cannot reach Flink at {master}: {}", anyhow!(error).root_cause())
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let not_flink = || format!("{master} does not answer as Flink's REST API does");
        let mut answer: Value =
            serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).with_context(not_flink)?;
        if !status.is_success() {
            let reason = answer["errors"][0].as_str().and_then(|text| text.lines().next());
            bail!("Flink at {master} answers {status}: {}", reason.unwrap_or_default());
        }
        serde_json::from_value(answer.pointer_mut(pointer).map(Value::take).unwrap_or_default())
            .with_context(not_flink)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, pointer: &str) -> Result<T> {
        self.send(self.request(Method::GET, path), pointer).await
    }

    pub async fn facts(&self) -> Result<Facts> {
        let (version, managers, settings): (String, Vec<TaskManager>, Vec<Setting>) = tokio::try_join!(
            self.get("config", "/flink-version"),
            self.get("taskmanagers", "/taskmanagers"),
            self.get("jobmanager/config", "")
        )?;
        let slots = || managers.iter().map(|manager| manager.slots_number);
        let mut hosts = managers.iter().map(|manager| &manager.path);
        let setting = |names: [&str; 2]| {
            settings.iter().find(|one| names.contains(&&*one.key)).map(|one| one.value.clone())
        };
        Ok(Facts {
            version: minor_version(&version),
            slots: slots().sum(),
            free_slots: managers.iter().map(|manager| manager.free_slots).sum(),
            most_slots_on_one: slots().max().unwrap_or(0),
            is_on_this_host: is_loopback(&format!("http://{}", self.master))
                && hosts.all(|url| is_loopback(url)),
            checkpoint_folder: setting(CHECKPOINT_FOLDER),
            has_restart_strategy: setting(RESTART_STRATEGY).is_some(),
        })
    }

    /// Flink's id for the job whose name ends in Gantry's.
    pub async fn find(&self, gantry_id: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Listed {
            jid: String,
            name: String,
        }
        let all: Vec<Listed> = self.get("jobs/overview", "/jobs").await?;
        Ok(all.into_iter().find(|job| job.name.ends_with(gantry_id)).map(|job| job.jid))
    }

    /// The last that a job completed. One without checkpoints answers with an error.
    pub async fn checkpoint(&self, id: &str) -> Result<Option<Checkpoint>> {
        self.get(&format!("jobs/{id}/checkpoints"), "/latest/completed").await
    }
}

pub fn minor_version(version: &str) -> String {
    version.split(['.', '-']).take(2).collect::<Vec<_>>().join(".")
}

fn is_loopback(url: &str) -> bool {
    let is_own = |host: &str| {
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_own))
}

#[test]
fn only_task_managers_on_loopback_count_as_local() {
    let of = |host| is_loopback(&format!("pekko.tcp://flink@{host}:4100/user/rpc/taskmanager_0"));
    assert_eq!(
        ["localhost", "127.0.0.1", "[::1]", "192.0.2.1", "other"].map(of),
        [true, true, true, false, false]
    );
}

#[test]
fn a_master_is_a_host_and_a_port() {
    let of = |text| Cluster::at(text).ok().map(|cluster| cluster.master);
    assert_eq!(["a:80", "http://a:80/"].map(of), [Some("a:80".into()), Some("a:80".into())]);
    assert_eq!(["a", "https://a:1", "a:1/b:2", "[local]", ""].map(of), [const { None }; 5]);
}
