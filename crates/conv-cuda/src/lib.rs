//! Convolution on NVIDIA GPUs from the V100 on.
//!
//! [`CudaBackend`] implements `conv`'s backend trait. The crate builds with no CUDA at hand: its
//! kernels are compiled in as PTX, and the driver is looked for at run time.
//!
//! ```
//! use convoy_conv_cuda::conv::{Backend, Geometry, Layer, Shape};
//! use convoy_conv_cuda::{CudaBackend, Gpu, Precision};
//!
//! // With no driver or no GPU, `Gpu::all` says so.
//! for gpu in Gpu::all().unwrap_or_default() {
//!     let mut backend = CudaBackend::new(&gpu, Precision::F32)?;
//!     let shape = Shape::new([1, 1, 2, 2], [1, 1, 2, 2], Geometry::default())?;
//!     let (plan, mut sum) = (backend.plan(&Layer::new(shape, &[1.0; 4])?)?, [0.0]);
//!     backend.convolve_host(&plan, &[1.0, 2.0, 3.0, 4.0], &mut sum)?;
//!     assert_eq!(sum, [10.0]);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod kernels;
mod plan;
mod self_check;
#[cfg(test)]
mod tests;
mod tiles;
mod transfer;

pub use backend::{CudaBackend, CudaTensor};
pub use cuda::{Error, Gpu, Precision};
pub use plan::CudaPlan;

// Their types are part of this crate's interface.
pub use conv;
