//! Runs the conformance suite on the first GPU: `cargo run -p convoy-graph-vulkan --example check_vulkan`.
#![expect(clippy::print_stdout)]

use convoy_graph_vulkan::conv_vulkan::{VulkanBackend, compute::Vulkan};
use convoy_graph_vulkan::graph::{conformance, cpu_kernels::Isa};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut device =
        convoy_graph_vulkan::device(VulkanBackend::new(Vulkan::load()?.adapters()?[0].open()?));
    for case in conformance::cases(Isa::from_env()?) {
        println!("{case}: {:?}", case.check(&mut device, 0.0)?);
    }
    Ok(())
}
