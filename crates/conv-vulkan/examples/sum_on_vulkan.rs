//! Adds up four pixels on each Vulkan device, or says why there is none.
#![expect(clippy::print_stdout)]

use convoy_conv_vulkan::VulkanBackend;
use convoy_conv_vulkan::compute::Vulkan;
use convoy_conv_vulkan::conv::{Backend, Geometry, Layer, Shape};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let shape = Shape::new([1, 1, 2, 2], [1, 1, 2, 2], Geometry::default())?;
    for adapter in Vulkan::load()?.adapters()? {
        let mut backend = VulkanBackend::new(adapter.open()?);
        let (plan, mut sum) = (backend.plan(&Layer::new(shape, &[1.0; 4])?)?, [0.0]);
        backend.convolve_host(&plan, &[1.0, 2.0, 3.0, 4.0], &mut sum)?;
        println!("{sum:?} on {}", adapter.name());
    }
    Ok(())
}
