pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// More bytes may complete the element.
    #[error("encoded data ends in the middle of an element")]
    Truncated,
    #[error("encoded data does not match its coder: {0}")]
    Malformed(&'static str),
    /// The pipeline cannot run as submitted.
    #[error("{0}")]
    Refused(String),
    /// An SDK worker failed or broke the protocol. Another attempt may succeed.
    #[error("{0}")]
    Worker(String),
    #[error("cannot use the spill folder: {0}")]
    Spill(#[from] std::io::Error),
}
