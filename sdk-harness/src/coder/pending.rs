use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};

use super::CodingError;

/// Encoded values that arrive in chunks. A chunk may end in the middle of one.
#[derive(Clone, Default)]
pub(crate) struct Pending(Bytes);

impl Pending {
    pub fn extend(&mut self, chunk: Bytes) {
        self.0 = if self.0.is_empty() { chunk } else { [&self.0[..], &chunk].concat().into() };
    }

    /// Returns `None` if it needs another chunk.
    #[inline]
    pub fn next<T>(&mut self, read: impl FnOnce(&mut &[u8]) -> Result<T, CodingError>) -> Result<Option<T>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let mut rest = &self.0[..];
        match read(&mut rest) {
            Ok(value) => {
                let length = self.0.len() - rest.len();
                self.0.advance(length);
                Ok(Some(value))
            }
            Err(CodingError::Wire(gantry_coder::Error::Truncated)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn finish(&self) -> Result<()> {
        ensure!(self.0.is_empty(), gantry_coder::Error::Truncated);
        Ok(())
    }
}
