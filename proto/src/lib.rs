//! Apache Beam's wire types, gRPC services and URNs, and the few messages that are Gantry's own.

pub mod urn;

#[allow(clippy::large_enum_variant, clippy::enum_variant_names)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/beam.rs"));
}

pub use generated::gantry::{api, status, stored};
pub use generated::org::apache::beam::model::{
    expansion::v1 as expansion, fn_execution::v1 as fn_api, job_management::v1 as job,
    pipeline::v1 as pipeline,
};

/// The encoded `FileDescriptorSet` of these types, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The URI of a gRPC address, which is `HOST:PORT` or `unix:PATH`.
pub fn uri(address: &str) -> String {
    if address.starts_with("unix:") { address.into() } else { format!("http://{address}") }
}

impl pipeline::Pipeline {
    pub fn is_bounded(&self) -> bool {
        let mut collections = self.components.iter().flat_map(|all| all.pcollections.values());
        collections.all(|one| one.is_bounded() != pipeline::is_bounded::Enum::Unbounded)
    }
}

impl pipeline::ApiServiceDescriptor {
    pub fn at(url: impl Into<String>) -> Self {
        Self { url: url.into(), authentication: None }
    }
}

impl pipeline::FunctionSpec {
    pub fn new(urn: &str, payload: impl Into<prost::bytes::Bytes>) -> Self {
        Self { urn: urn.into(), payload: payload.into() }
    }
}

impl pipeline::PTransform {
    pub fn urn(&self) -> &str {
        self.spec.as_ref().map_or("", |spec| &spec.urn)
    }

    pub fn payload(&self) -> prost::bytes::Bytes {
        self.spec.as_ref().map(|spec| spec.payload.clone()).unwrap_or_default()
    }
}

impl pipeline::Coder {
    pub fn urn(&self) -> &str {
        self.spec.as_ref().map_or("", |spec| &spec.urn)
    }
}

impl pipeline::Environment {
    pub fn supports(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|declared| declared == capability)
    }
}
