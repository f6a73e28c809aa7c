//! What can be wrong with a graph.

use std::panic::{RefUnwindSafe, UnwindSafe};

use comm::Rank;

/// An error of a [`Storage`](crate::Storage).
pub type BoxedError = Box<dyn std::error::Error + Send + Sync>;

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
    /// The system refused memory for the weights or a KV cache.
    #[error("not enough memory for {0}")]
    NoRoomFor(&'static str),
    /// The system refused a thread.
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    /// Weights could not be read. Their storage's own error is inside.
    #[error(transparent)]
    Parameter(BoxedError),
    /// A convolution or a pooling does not fit its input, or its device failed.
    #[error(transparent)]
    Conv(#[from] conv::Error),
    /// A device failed, or has no room. Its own error is inside.
    #[error(transparent)]
    Device(BoxedError),
    /// A message could not be passed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
}

// The boxed errors take these away, and callers rely on them. Nothing changes an error once it is made.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}
