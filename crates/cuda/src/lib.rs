//! NVIDIA's driver: its GPUs, buffers, streams and kernels. The crate builds with no CUDA at hand,
//! and looks for the driver at run time.
//!
//! ```
//! use convoy_cuda::{Buffer, Context, Gpu};
//!
//! // With no driver or no GPU, `Gpu::all` says so.
//! for gpu in Gpu::all().unwrap_or_default() {
//!     assert_eq!(Buffer::new(&Context::new(&gpu)?, 1000)?.capacity(), 1000);
//! }
//! # Ok::<(), convoy_cuda::Error>(())
//! ```

mod api;
mod driver;
mod error;
mod gpu;
mod graph;
mod kernel;
mod precision;
mod splits;

pub use driver::{Buffer, Context, Event, Pinned, Stream};
pub use error::Error;
pub use gpu::Gpu;
pub use graph::Graph;
pub use kernel::Kernel;
pub use precision::Precision;
pub use splits::{SplitRoom, Splits, Tiling};
