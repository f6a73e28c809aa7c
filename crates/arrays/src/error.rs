//! What can be wrong with a network.

use comm::Rank;

/// Why a network cannot be traced or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An operation cannot take what it was given.
    #[error("{0}")]
    Misfit(String),
    /// A run has met an index that is out of range. This is what was to be said of it.
    #[error("{0}")]
    OutOfRange(String),
    /// Two ranks were given different models or options.
    #[error("{0} and rank 0 have different models or options")]
    RanksDiffer(Rank),
    /// The graph could not be built or run.
    #[error(transparent)]
    Graph(#[from] graph::Error),
    /// A message could not be passed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
    /// Items could not be dealt out.
    #[error(transparent)]
    Dealing(#[from] dealer::Error),
}

impl From<conv::Error> for Error {
    fn from(error: conv::Error) -> Self {
        Self::Graph(error.into())
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error::Misfit`] unless the condition holds.
macro_rules! require {
    ($holds:expr, $($problem:tt)+) => {
        if !$holds {
            return Err($crate::Error::Misfit(format!($($problem)+)));
        }
    };
}
pub(crate) use require;
