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
    pub fn elements(&self) -> usize {
        match self {
            Self::Plain(claim) => claim.stop,
            Self::Shards(shards) => shards.iter().map(|(_, inputs)| inputs.count()).sum(),
            Self::Emit { .. } | Self::Mapping { .. } => 0,
        }
    }

    pub fn split_due(&self) -> Option<Millis> {
        match self {
            Self::Plain(claim) => claim.split_due,
            _ => None,
        }
    }
}
