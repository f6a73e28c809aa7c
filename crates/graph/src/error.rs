//! What can be wrong with a graph.

use comm::Rank;

/// Why a graph cannot be built or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An operation was given tensors or weights that do not fit each other.
    #[error("{operation}: {problem}")]
    Shape {
        /// The operation's name.
        operation: &'static str,
        /// What does not fit.
        problem: String,
    },
    /// A send and its receive do not match, or one has no partner.
    #[error("tag {tag} from {from} to {to}: {problem}")]
    Link {
        /// The sender.
        from: Rank,
        /// The receiver.
        to: Rank,
        /// The tag's id.
        tag: u16,
        /// What does not match.
        problem: String,
    },
    /// The system refused so many bytes for the tensors.
    #[error("out of memory: the graph's tensors take {0} bytes")]
    OutOfMemory(usize),
    /// A message could not be passed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
}

/// Fails with [`Error::Shape`] unless the two counts of `what` are equal.
pub(crate) fn expect_count(
    operation: &'static str,
    what: &str,
    actual: usize,
    expected: usize,
) -> Result<(), Error> {
    if actual == expected {
        return Ok(());
    }
    Err(Error::Shape {
        operation,
        problem: format!("{actual} {what}, where {expected} are needed"),
    })
}
