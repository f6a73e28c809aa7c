//! What goes wrong on a GPU.

use graph::BoxedError;

/// What is inside a [`graph::Error::Device`]. Each names its `gpu`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A call of the driver failed: the GPU is full or lost, for example.
    #[error("{gpu} failed to {task}: {}", cause.to_string().trim_start_matches(&format!("{gpu}: ")))]
    Driver {
        /// Which.
        gpu: String,
        /// What it was to do.
        task: &'static str,
        /// The driver's error.
        cause: BoxedError,
    },
    /// Something that cannot be split is larger than the largest buffer.
    #[error("{gpu} takes at most {most} bytes in one buffer, and {what} would need {bytes}")]
    TooLarge {
        /// Which.
        gpu: String,
        /// What does not fit.
        what: &'static str,
        /// Its size.
        bytes: usize,
        /// The limit.
        most: usize,
    },
    /// On their first use, kernels differed from the reference.
    #[error("{gpu}: the kernels for {case} failed their self-check: {problem}")]
    SelfCheck {
        /// Which.
        gpu: String,
        /// The name of the case in the conformance suite.
        case: String,
        /// What was wrong.
        problem: String,
    },
}

impl From<Error> for graph::Error {
    fn from(error: Error) -> Self {
        Self::Device(error.into())
    }
}

/// Says which GPU a driver's error is of, and what that was to do.
pub(crate) fn failed_to(
    task: &'static str,
    driver: &impl crate::Driver,
    cause: BoxedError,
) -> graph::Error {
    Error::Driver { gpu: driver.name(), task, cause }.into()
}
