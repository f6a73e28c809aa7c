//! Turns a transformer's operations into launches of GPU kernels, for any [`Driver`].
//!
//! A [`GpuDevice`] keeps weights in their stored formats, a paged KV cache and all activations in
//! the driver's buffers. It records the [`Launch`]es of a step once, and replays them for as long as
//! the numbers of rows stay the same. The kernels are those of `kernels/transformer/` in Convoy's
//! repository, which `convoy-graph-cuda` and `convoy-graph-vulkan` each compile for their driver.
//! A [`NetworkDevice`] adds the functions of arrays to a backend for convolution, on the same driver.
//!
//! ```
//! use convoy_graph_gpu::graph::cpu_kernels::WeightFormat;
//!
//! // 18 bytes for 32 weights, as in a GGUF file.
//! assert_eq!(convoy_graph_gpu::matrix_bytes(WeightFormat::Q4_0, [4, 64]), 4 * 2 * 18);
//! ```

mod arrays;
mod attention;
mod buffers;
mod device;
mod driver;
mod error;
mod experts;
mod loaded;
mod lowering;
mod products;
mod recurrent;
mod self_check;
mod weights;

pub use arrays::NetworkDevice;
pub use device::GpuDevice;
pub use driver::{Driver, Form, Kernel, Launch, Limits, Product};
pub use error::Error;
pub use weights::matrix_bytes;

// Its types are part of this crate's interface.
pub use graph;
