//! Checks another SDK's coder against a Rust type before any data flows.

use anyhow::{Result, bail};
use gantry_coder::wire;
use serde::de::DeserializeOwned;

use super::{Coder, CodingError};

impl Coder {
    /// Reads a sample. A type may refuse the sample's values, but not its shape.
    pub fn check_fits<T: DeserializeOwned>(&self) -> Result<()> {
        let mut sample = Vec::new();
        self.put_sample(&mut sample);
        match self.decode::<T>(&mut &sample[..]) {
            Err(CodingError::Mismatch(reason)) => {
                bail!("its elements cannot be read as {}: {reason}", std::any::type_name::<T>())
            }
            _ => Ok(()),
        }
    }

    fn put_sample(&self, output: &mut Vec<u8>) {
        match self {
            Self::Bool | Self::Int8 | Self::Int32 | Self::Int64 | Self::String | Self::Bytes => {
                output.push(0)
            }
            Self::Int16 => output.extend([0; 2]),
            Self::Float => output.extend([0; 4]),
            Self::Double | Self::Instant => output.extend([0; 8]),
            Self::Pair(key, value) => [key, value].iter().for_each(|part| part.put_sample(output)),
            Self::Iterable(item) => {
                wire::put_count(output, 1);
                item.put_sample(output);
            }
            Self::Map(key, value) => {
                wire::put_count(output, 1);
                [key, value].iter().for_each(|part| part.put_sample(output));
            }
            Self::Nullable(value) => {
                output.push(1);
                value.put_sample(output);
            }
            Self::Row(fields) => {
                wire::put_varint(output, fields.len() as i64);
                wire::put_prefixed(output, &[]);
                for field in fields {
                    match &field.coder {
                        Self::Nullable(value) => value.put_sample(output),
                        coder => coder.put_sample(output),
                    }
                }
            }
            Self::Prefixed(content) => {
                let mut sample = Vec::new();
                content.put_sample(&mut sample);
                wire::put_prefixed(output, &sample);
            }
            Self::BareString | Self::BareBytes | Self::MessagePack | Self::Window(_) | Self::Foreign(_) => {}
        }
    }
}
