//! Why a job ends early.

/// What the caller's reading or writing may fail with.
pub type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// An error on this rank. Returning it from the rank's body ends the job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A message failed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
    /// A shape is wrong, memory ran out, or a device failed.
    #[error(transparent)]
    Conv(#[from] conv::Error),
    /// The ranks of some host lack the memory for their chunks. Every rank gets this.
    #[error(transparent)]
    Memory(#[from] comm::Shortfall),
    /// The caller's reading or writing failed.
    #[error(transparent)]
    Stream(BoxedError),
    /// The rank was given no device.
    #[error("there is no device to convolve on")]
    NoDevice,
    /// A leader was made on another rank than 0, or a follower on rank 0.
    #[error("rank 0 must lead, and every other rank must follow")]
    WrongRole,
    /// The system refused a thread.
    #[error("cannot start a thread")]
    Thread(#[source] std::io::Error),
    /// An array cannot be read or written.
    #[error(transparent)]
    Array(#[from] crate::ArrayError),
}

impl From<dealer::Error> for Error {
    fn from(error: dealer::Error) -> Self {
        match error {
            dealer::Error::Comm(error) => Self::Comm(error),
            dealer::Error::Thread(error) => Self::Thread(error),
            dealer::Error::OutOfMemory(len) => Self::Conv(conv::Error::OutOfMemory(len)),
            dealer::Error::Output(error) => Self::Array(crate::ArrayError::Unwritable(error)),
            other => Self::Stream(other.into()),
        }
    }
}
