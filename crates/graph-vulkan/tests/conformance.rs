//! The suite on the first Vulkan device, under the validation layer.

use conv_vulkan::VulkanBackend;
use conv_vulkan::compute::{Validation, Vulkan};
use graph::conformance::{cases, network_cases};
use graph::cpu_kernels::Isa;

#[test]
fn all_that_it_claims_is_right() {
    let (vulkan, messages) = Vulkan::load_validated(Validation::Synchronization)
        .expect("`cargo xtask test` installs it");
    let mut device = convoy_graph_vulkan::device(VulkanBackend::new(
        vulkan.adapters().unwrap()[0].open_with_cache(None).unwrap(),
    ));
    let isa = Isa::from_env().unwrap();
    let passed = cases(isa).into_iter().chain(network_cases(isa)).filter_map(|case| {
        case.check(&mut device, 0.0).unwrap_or_else(|failure| panic!("{case}: {failure}"))
    });
    assert_eq!(passed.count(), 9 + 7);
    drop((device, vulkan));
    assert_eq!(messages.take(), [""; 0]);
}
