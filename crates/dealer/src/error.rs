//! Why chunks cannot be dealt.

/// An error on this rank. Returning it from the rank's body ends the job.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A message failed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
    /// The system refused a thread.
    #[error("cannot start a thread")]
    Thread(#[source] std::io::Error),
    /// The host has no room for a chunk of so many floats.
    #[error("out of memory: {:.0} MB more are needed", *.0 as f64 * 4e-6)]
    OutOfMemory(usize),
    /// The output could not be prepared.
    #[error(transparent)]
    Output(std::io::Error),
}
