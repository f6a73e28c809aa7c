//! A Vulkan device as a [`Device`] of a graph. It has the operations of ResNets: convolution
//! with its epilogue, and the two poolings.
//!
//! ```
//! use convoy_graph_vulkan::conv_vulkan::{VulkanBackend, compute::Vulkan};
//! use convoy_graph_vulkan::graph::{Device, op::Op};
//!
//! for adapter in Vulkan::load()?.adapters()? {
//!     let device = convoy_graph_vulkan::device(VulkanBackend::new(adapter.open()?));
//!     assert!(device.supports(&Op::GlobalAveragePool) && !device.supports(&Op::Rope));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use conv_vulkan::VulkanBackend;
use graph::{ConvDevice, Device, conv};

// Their types are part of this crate's interface.
pub use {conv_vulkan, graph};

/// The GPU that `backend` has opened, which convolves as that has been set up to.
pub fn device(backend: VulkanBackend) -> impl Device + 'static {
    ConvDevice::new(conv::erase(backend))
}
