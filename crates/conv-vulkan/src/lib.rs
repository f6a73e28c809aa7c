//! Convolution on any Vulkan 1.1 device.
//!
//! [`VulkanBackend`] implements `conv`'s backend trait. It stands on [`compute`], a small layer
//! over vulkano that runs any compute shader. The crate builds with no Vulkan at hand: its shaders
//! are compiled in, and the loader is looked for at run time.
//!
//! ```
//! use convoy_conv_vulkan::conv::{Backend, Geometry, Layer, Shape};
//! use convoy_conv_vulkan::{VulkanBackend, compute::Vulkan};
//!
//! let mut backend = VulkanBackend::new(Vulkan::load()?.adapters()?[0].open()?);
//! let shape = Shape::new([1, 1, 3, 3], [1, 1, 2, 2], Geometry::default())?;
//! let plan = backend.plan(&Layer::new(shape, &[1.0; 4])?)?;
//!
//! let mut output = [0.0; 4];
//! backend.convolve_host(&plan, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0], &mut output)?;
//! assert_eq!(output, [12.0, 16.0, 24.0, 28.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;

/// The compute layer, which is the crate `convoy-vulkan`.
pub mod compute {
    pub use vulkan::*;
}

pub use backend::{VulkanBackend, VulkanPlan, VulkanTensor};

// Their types are part of this crate's interface.
pub use conv;
