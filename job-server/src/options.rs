//! A job's pipeline options.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use gantry_proto::job::{PipelineOptionDescriptor, pipeline_option_type};
use prost_types::value::Kind;
use prost_types::{Struct, Value};

use crate::secrets::{MASK, each_text, mask_within};

/// Anything shorter would be masked wherever it happens to occur in a log line.
const SHORTEST_SECRET: usize = 6;
const GO_OPTIONS: &str = "beam:option:go_options:v1";

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub all: Struct,
    secrets: Vec<String>,
}

impl Options {
    pub fn new(all: Struct) -> Self {
        let mut secrets = Vec::new();
        each_text(&mut all.clone(), false, &mut |text, is_secret| match is_secret {
            true => secrets.push(std::mem::take(text)),
            false => drop(mask_within(text, &mut secrets)),
        });
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        Self { all, secrets }
    }

    /// The options that the runner itself acts on.
    pub fn described() -> Vec<PipelineOptionDescriptor> {
        use pipeline_option_type::Enum::{Integer, String};

        let describe =
            |(name, kind, description): (&str, pipeline_option_type::Enum, &str)| PipelineOptionDescriptor {
                name: name.into(),
                r#type: kind.into(),
                description: description.into(),
                ..Default::default()
            };
        let all = [
            ("num_workers", Integer, "The fewest SDK workers in each environment."),
            ("sdk_worker_parallelism", Integer, "A fixed number of SDK workers, if above 1."),
            ("max_num_workers", Integer, "The most SDK workers in each environment."),
            ("engine", String, "What runs the job: 'native' or 'flink'."),
            (
                "checkpointing_interval",
                Integer,
                "On Flink: milliseconds between checkpoints, or -1 for none.",
            ),
            ("savepoint_path", String, "On Flink: a checkpoint or savepoint to start from."),
        ];
        all.map(describe).into()
    }

    fn get(&self, name: &str) -> Option<&Kind> {
        // Go nests its flags.
        let in_go = || nested(nested(&self.all, GO_OPTIONS)?, "options")?.fields.get(name);
        self.all.fields.get(&format!("beam:option:{name}:v1")).or_else(in_go)?.kind.as_ref()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Kind::StringValue(text) = self.get(name)? { Some(text) } else { None }
    }

    /// The experiment `NAME=VALUE`, or else the option: Java and Go refuse flags that they do not know.
    pub fn setting(&self, name: &str) -> Option<String> {
        let mut experiments = self.texts("experiments").filter_map(|experiment| experiment.split_once('='));
        let experiment = experiments.find(|(own, _)| *own == name).map(|(_, value)| value.into());
        experiment.or_else(|| match json(self.get(name)?) {
            serde_json::Value::Null => None,
            serde_json::Value::String(text) => Some(text).filter(|text| !text.is_empty()),
            other => Some(other.to_string()),
        })
    }

    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.all.fields.insert(format!("beam:option:{name}:v1"), value.into());
    }

    pub fn flag(&self, name: &str) -> bool {
        matches!(self.get(name), Some(Kind::BoolValue(true))) || self.text(name) == Some("true")
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>> {
        let parse = |text: String| {
            text.parse().with_context(|| format!("option {name} is '{text}', which is not a whole number"))
        };
        self.setting(name).map(parse).transpose()
    }

    /// A positive number. SDKs send zero or -1 for one that is not set.
    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        Ok(self.number(name)?.filter(|count| *count > 0).map(|count| count as usize))
    }

    pub fn texts(&self, name: &str) -> impl Iterator<Item = &str> {
        let values = if let Some(Kind::ListValue(list)) = self.get(name) { &list.values[..] } else { &[] };
        values.iter().filter_map(|value| {
            if let Some(Kind::StringValue(text)) = &value.kind { Some(text.as_str()) } else { None }
        })
    }

    /// Python sends an object, and other SDKs its JSON.
    pub fn text_map(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let map = match self.get(name) {
            Some(Kind::StringValue(text)) if !text.is_empty() => serde_json::from_str(text),
            Some(object @ Kind::StructValue(_)) => serde_json::from_value(json(object)),
            _ => Ok(BTreeMap::new()),
        };
        map.with_context(|| format!("option {name} is not a JSON object of strings"))
    }

    pub fn has_experiment(&self, name: &str) -> bool {
        self.texts("experiments").any(|experiment| experiment == name)
    }

    pub fn is_from_go(&self) -> bool {
        self.all.fields.contains_key(GO_OPTIONS)
    }

    /// Whether workers sample elements, if only those that fail.
    pub fn samples_elements(&self) -> bool {
        ["enable_data_sampling", "enable_always_on_exception_sampling"]
            .iter()
            .any(|name| self.has_experiment(name))
    }

    /// Whether the job's own workers are threads of its submitter.
    pub fn is_loopback(&self) -> bool {
        ["environment_type", "default_environment_type"]
            .iter()
            .any(|name| self.text(name).is_some_and(|kind| kind.eq_ignore_ascii_case("loopback")))
    }

    pub fn to_json(&self) -> String {
        json(&Kind::StructValue(self.all.clone())).to_string()
    }

    pub fn masked(&self) -> Struct {
        let mut masked = self.all.clone();
        each_text(&mut masked, false, &mut |text, is_secret| {
            *text = if is_secret { MASK.into() } else { self.redact(mask_within(text, &mut Vec::new())) };
        });
        masked
    }

    /// Masked, by their short names, without those that are not set.
    pub fn shown(&self) -> BTreeMap<String, String> {
        let show = |(name, value): (String, Value)| {
            let text = match json(&value.kind?) {
                serde_json::Value::String(text) => text,
                other => other.to_string(),
            };
            let name = name.trim_start_matches("beam:option:").trim_end_matches(":v1");
            (!["", "null", "false", "[]", "{}"].contains(&&*text)).then(|| (name.into(), text))
        };
        self.masked().fields.into_iter().filter_map(show).collect()
    }

    /// Masks the values of secret options in text that a worker wrote.
    pub fn redact(&self, text: String) -> String {
        self.secrets
            .iter()
            .fold(text, |text, secret| if text.contains(secret) { text.replace(secret, MASK) } else { text })
    }
}

fn nested<'a>(outer: &'a Struct, name: &str) -> Option<&'a Struct> {
    if let Kind::StructValue(inner) = outer.fields.get(name)?.kind.as_ref()? { Some(inner) } else { None }
}

fn json(kind: &Kind) -> serde_json::Value {
    let of = |value: &Value| value.kind.as_ref().map(json).unwrap_or_default();
    match kind {
        Kind::NullValue(_) => serde_json::Value::Null,
        // Go reads some numbers into integers, and refuses "1.0".
        Kind::NumberValue(number) if *number == (*number as i64) as f64 => (*number as i64).into(),
        Kind::NumberValue(number) => (*number).into(),
        Kind::StringValue(text) => text.as_str().into(),
        Kind::BoolValue(flag) => (*flag).into(),
        Kind::ListValue(list) => list.values.iter().map(of).collect(),
        Kind::StructValue(nested) => nested.fields.iter().map(|(name, value)| (name, of(value))).collect(),
    }
}
