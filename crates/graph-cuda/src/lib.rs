//! An NVIDIA GPU as a [`Device`] of a graph. It has the operations of ResNets: convolution
//! with its epilogue, and the two poolings.
//!
//! ```
//! use convoy_graph_cuda::conv_cuda::{CudaBackend, Gpu, Precision};
//! use convoy_graph_cuda::graph::{Device, op::Op};
//!
//! // With no driver or no GPU, `Gpu::all` says so.
//! for gpu in Gpu::all().unwrap_or_default() {
//!     let device = convoy_graph_cuda::device(CudaBackend::new(&gpu, Precision::F32)?);
//!     assert!(device.supports(&Op::GlobalAveragePool) && !device.supports(&Op::Rope));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use conv_cuda::CudaBackend;
use graph::{ConvDevice, Device, conv};

// Their types are part of this crate's interface.
pub use {conv_cuda, graph};

/// The GPU that `backend` has opened, which convolves as that has been set up to.
pub fn device(backend: CudaBackend) -> impl Device + 'static {
    ConvDevice::new(conv::erase(backend))
}
