use super::wire;
use crate::{Error, Result};

/// A coder, reduced to what it takes to skip one of its values in the nested context.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Fixed(usize),
    Varint,
    Prefixed,
    Pair(Box<Shape>, Box<Shape>),
    Nullable(Box<Shape>),
    Iterable(Box<Shape>),
}

impl Shape {
    pub fn pair(first: Shape, second: Shape) -> Self {
        Self::Pair(Box::new(first), Box::new(second))
    }

    /// Returns the bytes of the next value.
    ///
    /// ```
    /// use gantry_coder::Shape;
    /// let mut input: &[u8] = b"\x02hi\x07rest";
    /// assert_eq!(Shape::pair(Shape::Prefixed, Shape::Varint).take(&mut input)?, b"\x02hi\x07");
    /// assert_eq!(input, b"rest");
    /// # Ok::<(), gantry_coder::Error>(())
    /// ```
    #[inline(always)]
    pub fn take<'a>(&self, input: &mut &'a [u8]) -> Result<&'a [u8]> {
        let start = *input;
        self.skip(input)?;
        Ok(wire::consumed(start, input))
    }

    #[inline(always)]
    fn skip(&self, input: &mut &[u8]) -> Result<()> {
        match self {
            Self::Prefixed => wire::prefixed(input).map(drop),
            Self::Varint => wire::varint(input).map(drop),
            Self::Fixed(width) => wire::take(input, *width).map(drop),
            other => other.skip_rarer(input),
        }
    }

    fn skip_rarer(&self, input: &mut &[u8]) -> Result<()> {
        match self {
            Self::Prefixed | Self::Varint | Self::Fixed(_) => self.skip(input),
            Self::Pair(first, second) => first.skip(input).and_then(|()| second.skip(input)),
            Self::Nullable(value) => match wire::array(input)? {
                [0] => Ok(()),
                [1] => value.skip(input),
                _ => Err(Error::Malformed("a null flag is neither 0 nor 1")),
            },
            Self::Iterable(item) => wire::iterable(input, |input, count| match item.fixed_width() {
                Some(width) => wire::take(input, width.saturating_mul(count)).map(drop),
                None => (0..count).try_for_each(|_| item.skip(input)),
            }),
        }
    }

    fn fixed_width(&self) -> Option<usize> {
        match self {
            Self::Fixed(width) => Some(*width),
            Self::Pair(first, second) => Some(first.fixed_width()? + second.fixed_width()?),
            _ => None,
        }
    }
}
