//! What goes wrong with the driver, or on a GPU.

/// Where there is a `gpu`, it is the GPU's number and name.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system has no CUDA driver.
    #[error("NVIDIA's driver (libcuda.so.1) was not found: install it, in version 525 or later")]
    NoDriver,
    /// What was found under the driver's name is the toolkit's stub, which is only for linking.
    #[error(
        "libcuda.so.1 is the CUDA toolkit's stub, and not NVIDIA's driver: take its `stubs` folder \
         off LD_LIBRARY_PATH"
    )]
    StubDriver,
    /// The driver is for a CUDA before 12.0. This is its major and its minor version.
    #[error(
        "NVIDIA's driver is for CUDA {0}.{1}, but 12.0 is needed: install version 525 or later"
    )]
    OldDriver(i32, i32),
    /// The driver shows no GPU.
    #[error("NVIDIA's driver shows no GPU; CUDA_VISIBLE_DEVICES may hide them")]
    NoGpu,
    /// The GPU lacks instructions that the kernels use.
    #[error("{gpu} has compute capability {}.{}, but {what} needs {needed}.0", has / 10, has % 10)]
    OldGpu {
        /// Which.
        gpu: String,
        /// Ten times its compute capability.
        has: u32,
        /// What was asked of it.
        what: &'static str,
        /// The major capability that that needs.
        needed: u32,
    },
    /// A call of the driver failed, or a kernel that was launched before it.
    #[error("{gpu}: {call} failed with {name}")]
    Call {
        /// Which.
        gpu: String,
        /// The driver's function.
        call: &'static str,
        /// The driver's name for the error.
        name: String,
    },
    /// On its first use, a kernel differed from the reference.
    #[error("{gpu}: the kernel {kernel} failed its self-check: {problem}")]
    SelfCheck {
        /// Which.
        gpu: String,
        /// The kernel's name.
        kernel: String,
        /// What was wrong.
        problem: String,
    },
    /// A number of channels, of a filter's weights or of blocks does not fit 31 bits.
    #[error("{0} is more channels, weights in a filter or blocks than the kernels can count")]
    TooMany(usize),
    /// No kernel has a tile of the name given.
    #[error("CUDA has no tile {name} in this precision, but has {known}")]
    NoSuchTile {
        /// What was asked for.
        name: String,
        /// The names that there are.
        known: String,
    },
    /// A tensor or a plan of another backend was given.
    #[error("a tensor or a plan belongs to another backend")]
    Foreign,
}

#[cfg(feature = "conv")]
impl From<Error> for conv::Error {
    fn from(error: Error) -> Self {
        Self::Device(error.into())
    }
}
