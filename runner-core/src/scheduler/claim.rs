use bytes::Bytes;

use super::input::{Hold, Inputs};
use super::plain::PlainClaim;
use crate::task::ShardId;
use crate::time::Millis;

/// What a running task took from its node. It holds the watermark, and is put back on failure.
pub enum Claim {
    Emit { elements: Bytes, _hold: Hold },
    Plain(PlainClaim),
    Shards(Vec<(ShardId, Inputs)>),
    Mapping { side_input: usize },
}

impl Claim {
    pub fn split_due(&self) -> Option<Millis> {
        match self {
            Self::Plain(claim) => claim.split_due,
            _ => None,
        }
    }
}
