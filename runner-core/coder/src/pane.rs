use super::wire;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timing {
    Early = 0,
    OnTime = 1,
    Late = 2,
    Unknown = 3,
}

/// Which firing of a trigger produced an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pane {
    pub is_first: bool,
    pub is_last: bool,
    pub timing: Timing,
    pub index: i64,
    /// Counts the on-time and late panes before this one; -1 in an early pane.
    pub nonspeculative_index: i64,
}

impl Pane {
    /// The pane of an element that has passed through no grouping.
    pub const UNFIRED: Self =
        Self { is_first: true, is_last: true, timing: Timing::Unknown, index: 0, nonspeculative_index: 0 };
    pub const ONLY: Self = Self { timing: Timing::OnTime, ..Self::UNFIRED };

    #[inline(always)]
    pub fn read(input: &mut &[u8]) -> Result<Self> {
        let [flags] = wire::array(input)?;
        let timing =
            [Timing::Early, Timing::OnTime, Timing::Late, Timing::Unknown][usize::from(flags >> 2 & 3)];
        let implied = |index| (index, if timing == Timing::Early { -1 } else { index });
        let (index, nonspeculative_index) = match flags >> 4 {
            0 => implied(0),
            1 => implied(wire::varint(input)?),
            2 => (wire::varint(input)?, wire::varint(input)?),
            _ => return Err(Error::Malformed("a pane has unknown flags")),
        };
        Ok(Self { is_first: flags & 1 != 0, is_last: flags & 2 != 0, timing, index, nonspeculative_index })
    }

    #[inline(always)]
    pub fn put(&self, output: &mut Vec<u8>) {
        let indices: &[i64] = if (self.index, self.nonspeculative_index) == (0, 0) {
            &[]
        } else if self.index == self.nonspeculative_index || self.timing == Timing::Early {
            &[self.index]
        } else {
            &[self.index, self.nonspeculative_index]
        };
        let flags = u8::from(self.is_first) | u8::from(self.is_last) << 1 | (self.timing as u8) << 2;
        output.push(flags | (indices.len() as u8) << 4);
        for index in indices {
            wire::put_varint(output, *index);
        }
    }
}
