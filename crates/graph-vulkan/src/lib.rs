//! A Vulkan device as a [`Device`] of a graph. A [`VulkanGpu`] has the operations of transformers,
//! and [`device`] those of image models and text encoders: layers, and the functions of arrays.
//!
//! ```
//! use convoy_graph_vulkan::graph::{Accelerator, Device, op::Op};
//! use convoy_graph_vulkan::{VulkanGpu, conv_vulkan::compute::Vulkan};
//!
//! for adapter in Vulkan::load()?.adapters()? {
//!     let device = VulkanGpu::new(adapter.open()?).device()?;
//!     assert!(device.supports(&Op::Rope(64)) && !device.supports(&Op::GlobalAveragePool));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod driver;
mod shaders;
#[cfg(test)]
mod tests;
mod tuning;

use std::panic::RefUnwindSafe;

use conv_vulkan::{VulkanBackend, VulkanTensor};
use graph::{Accelerator, Device, DeviceMemory, Error, conv};
use graph_gpu::{GpuDevice, NetworkDevice};
use vulkan::DeviceKind;

use self::driver::VulkanDriver;
use self::tuning::Tuning;

// Their types are part of this crate's interface.
pub use {conv_vulkan, graph};

/// The GPU that `backend` has opened, which convolves as that has been set up to.
pub fn device(backend: VulkanBackend) -> impl Device + 'static {
    let tuning = Tuning::new(backend.adapter());
    tuned_device(backend, tuning)
}

fn tuned_device(backend: VulkanBackend, tuning: Tuning) -> NetworkDevice<VulkanDriver> {
    let driver = VulkanDriver::new(backend.device().clone(), tuning);
    let as_tensor = |buffer: &_, shape| conv::Erased::new(VulkanTensor::within(buffer, shape));
    NetworkDevice::new(conv::erase(backend), driver, as_tensor)
}

/// An open device, for transformers. It uses subgroups, dot products of bytes and f16 where it has
/// them. On their first use, its shaders check themselves.
#[derive(Debug)]
pub struct VulkanGpu(vulkan::Device);

impl VulkanGpu {
    /// Shaders are compiled as they are needed.
    pub fn new(device: vulkan::Device) -> Self {
        Self(device)
    }
}

// All that changes in it is the driver's, and the state of its allocators.
impl RefUnwindSafe for VulkanGpu {}

impl Accelerator for VulkanGpu {
    fn name(&self) -> String {
        self.0.adapter().name().into()
    }

    fn memory(&self) -> Result<DeviceMemory, Error> {
        let adapter = self.0.adapter();
        let mut memory = DeviceMemory::new(adapter.uuid(), adapter.free_bytes());
        memory.largest_tensor = Tuning::new(adapter).limits.largest_buffer as u64 * 4;
        memory.is_hosts = adapter.kind() != DeviceKind::Discrete;
        Ok(memory)
    }

    fn device(&self) -> Result<Box<dyn Device>, Error> {
        let driver = VulkanDriver::new(self.0.clone(), Tuning::new(self.0.adapter()));
        Ok(Box::new(GpuDevice::new(driver)))
    }
}
