use std::fmt::Display;

use serde::de::{Expected, Unexpected};

#[derive(Debug, thiserror::Error)]
pub enum CodingError {
    #[error(transparent)]
    Wire(#[from] gantry_coder::Error),
    /// No value of this coder would fit the type.
    #[error("{0}")]
    Mismatch(String),
    #[error("{0}")]
    Other(String),
}

impl CodingError {
    pub fn other(error: impl Display) -> Self {
        Self::Other(format!("{error:#}"))
    }

    pub fn foreign(urn: &str) -> Self {
        Self::Mismatch(format!(
            "Rust cannot use '{urn}', which is not one of Beam's standard coders. Give the collection a \
             schema or a standard type; in Python, use `with_output_types`"
        ))
    }

    pub fn in_field(self, name: &str) -> Self {
        match self {
            Self::Wire(_) => self,
            Self::Mismatch(reason) => Self::Mismatch(format!("field `{name}`: {reason}")),
            Self::Other(reason) => Self::Other(format!("field `{name}`: {reason}")),
        }
    }
}

impl serde::ser::Error for CodingError {
    fn custom<T: Display>(message: T) -> Self {
        Self::other(message)
    }
}

impl serde::de::Error for CodingError {
    fn custom<T: Display>(message: T) -> Self {
        Self::other(message)
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Bool(_) => "a boolean".into(),
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => "an integer".into(),
            Unexpected::Float(_) => "a float".into(),
            Unexpected::Str(_) => "a string".into(),
            Unexpected::Unit => "null".into(),
            Unexpected::Map => "a row or map".into(),
            other => other.to_string(),
        };
        Self::Mismatch(format!("expected {expected}, but found {found}"))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::Mismatch(format!("field `{name}` is missing"))
    }
}
