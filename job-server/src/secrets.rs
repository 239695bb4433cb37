//! Tells which parts of a job's options are secrets.

use std::sync::LazyLock;

use prost_types::value::Kind;
use prost_types::{Struct, Value};
use regex_lite::{Captures, Regex};

pub const MASK: &str = "********";

/// `name=value`, `"name": "value"`, or the password of a URL.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    let named = r#"(?i)([\w.-]*(?:pass|secret|credential|key|connection|token)[\w.-]*)"#;
    Regex::new(&format!(r#"{named}(?:=([^\s&;,"]+)|"\s*:\s*"((?:[^"\\]|\\.)+))|://[^\s/:@]*:([^\s/@]+)@"#))
        .expect("the pattern is valid")
});

fn looks_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace(['_', '-'], "");
    let name = name.trim_end_matches(":v1");
    [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "credential",
        "apikey",
        "accesskey",
        "privatekey",
        "connectionstring",
    ]
    .iter()
    .any(|word| name.contains(word))
        || name.ends_with("token")
}

/// Masks the secrets in a connection string, a URL or JSON, and adds them to `found`.
pub fn mask_within(text: &str, found: &mut Vec<String>) -> String {
    if !["=", "\"", "@"].iter().any(|sign| text.contains(sign)) {
        return text.into();
    }
    let mask = |setting: &Captures| {
        let is_secret = setting.get(1).is_none_or(|name| looks_secret(name.as_str()));
        let (Some(whole), Some(value)) =
            (setting.get(0), (2..=4).find_map(|group| setting.get(group)).filter(|_| is_secret))
        else {
            return setting[0].to_owned();
        };
        found.push(value.as_str().into());
        [&text[whole.start()..value.start()], MASK, &text[value.end()..whole.end()]].concat()
    };
    SETTING.replace_all(text, mask).into()
}

/// Visits each string, and tells whether a name above it looks secret.
pub fn each_text(options: &mut Struct, is_secret: bool, visit: &mut impl FnMut(&mut String, bool)) {
    for (name, value) in &mut options.fields {
        each_text_of(value, is_secret || looks_secret(name), visit);
    }
}

fn each_text_of(value: &mut Value, is_secret: bool, visit: &mut impl FnMut(&mut String, bool)) {
    match &mut value.kind {
        Some(Kind::StringValue(text)) => visit(text, is_secret),
        Some(Kind::ListValue(list)) => {
            list.values.iter_mut().for_each(|item| each_text_of(item, is_secret, visit))
        }
        Some(Kind::StructValue(nested)) => each_text(nested, is_secret, visit),
        _ => {}
    }
}
