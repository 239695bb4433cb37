use gantry_proto::pipeline as pb;

const SDK_BASE: &str = "beam:version:sdk_base:";

/// The SDKs that depart from the model in ways that Gantry makes up for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sdk {
    Python,
    Java,
    Go,
    Other,
}

impl Sdk {
    pub fn of(environment: Option<&pb::Environment>) -> Self {
        let mut capabilities = environment.into_iter().flat_map(|environment| &environment.capabilities);
        match capabilities.find_map(|capability| capability.strip_prefix(SDK_BASE)) {
            Some(base) if base.starts_with("apache/beam_python") => Self::Python,
            Some(base) if base.starts_with("apache/beam_java") => Self::Java,
            Some(base) if base.starts_with("go:") => Self::Go,
            _ => Self::Other,
        }
    }
}
