pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// More bytes may complete the element.
    #[error("{}", gantry_coder::Error::Truncated)]
    Truncated,
    #[error("{}", gantry_coder::Error::Malformed(.0))]
    Malformed(&'static str),
    /// The pipeline cannot run as submitted.
    #[error("{0}")]
    Refused(String),
    /// An SDK worker failed or broke the protocol. Another attempt may succeed.
    #[error("{0}")]
    Worker(String),
    #[error("cannot use the data folder: {0}")]
    Disk(#[from] std::io::Error),
}

impl From<gantry_coder::Error> for Error {
    #[inline]
    fn from(error: gantry_coder::Error) -> Self {
        match error {
            gantry_coder::Error::Truncated => Self::Truncated,
            gantry_coder::Error::Malformed(reason) => Self::Malformed(reason),
        }
    }
}
