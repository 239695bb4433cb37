use super::{Pane, Shape, WindowCoder, WindowRef, wire};
use crate::Result;
use crate::time::Millis;

/// A timer on the wire: set or cleared by an SDK, or fired by the runner.
#[derive(Debug, PartialEq)]
pub struct TimerRecord<'a> {
    pub key: &'a [u8],
    pub tag: &'a [u8],
    pub windows: Vec<WindowRef<'a>>,
    /// Absent when the record clears the timer.
    pub setting: Option<TimerSetting>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimerSetting {
    pub fire: Millis,
    pub hold: Millis,
    pub pane: Pane,
}

impl<'a> TimerRecord<'a> {
    pub fn read(key: &Shape, window: WindowCoder, input: &mut &'a [u8]) -> Result<Self> {
        let key = key.take(input)?;
        let tag = wire::prefixed(input)?;
        let mut windows = Vec::new();
        window.read_all(input, &mut windows)?;
        let setting = match wire::array(input)? {
            [0] => Some(TimerSetting {
                fire: wire::timestamp(input)?,
                hold: wire::timestamp(input)?,
                pane: Pane::read(input)?,
            }),
            _ => None,
        };
        Ok(Self { key, tag, windows, setting })
    }

    pub fn put(&self, output: &mut Vec<u8>) {
        output.extend_from_slice(self.key);
        wire::put_prefixed(output, self.tag);
        wire::put_count(output, self.windows.len());
        for window in &self.windows {
            output.extend_from_slice(window.encoded);
        }
        output.push(self.setting.is_none().into());
        if let Some(setting) = &self.setting {
            wire::put_timestamp(output, setting.fire);
            wire::put_timestamp(output, setting.hold);
            setting.pane.put(output);
        }
    }
}
