//! Why a rank does not get what it has chosen.

use crate::Kind;

/// Why a rank does not get what it has chosen.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// That kind of device lacks the algorithm.
    #[error("an algorithm is for the CPU, though Vulkan takes direct and Winograd")]
    Algorithm,
    /// That kind of device lacks the precision.
    #[error("tf32 is for CUDA alone")]
    Precision,
    /// A tile was asked of the CPU.
    #[error("the CPU has no tiles to choose from")]
    NoTiles,
    /// The host has no device of the kind that was asked for.
    #[error("{cause}")]
    Unavailable {
        /// That kind.
        kind: Kind,
        /// What its driver, or the search for one, has said.
        cause: Box<Self>,
    },
    /// A Vulkan driver lists a device, but refuses it.
    #[error("cannot open {gpu}: {cause}")]
    CannotOpen {
        /// Its name.
        gpu: String,
        /// The driver's reason.
        cause: conv_vulkan::compute::Error,
    },
    /// CUDA failed.
    #[error(transparent)]
    Cuda(#[from] conv_cuda::Error),
    /// Vulkan failed.
    #[error(transparent)]
    Vulkan(#[from] conv_vulkan::compute::Error),
    /// A message could not be passed.
    #[error(transparent)]
    Comm(#[from] comm::Error),
}
