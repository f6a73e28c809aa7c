//! What a device has beyond plain Vulkan 1.1.
#![expect(unsafe_code)]

use ash::vk;
use vulkano::device::physical::SubgroupFeatures;
use vulkano::device::{DeviceExtensions, DeviceFeatures};
use vulkano::shader::ShaderStages;
use vulkano::{Version, VulkanObject};

use crate::Adapter;

/// What shaders may use on a device, which is opened with all that it has. The default has nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Features {
    /// How many neighbouring invocations are sure to share a subgroup, if those can shuffle.
    pub subgroup_size: Option<u32>,
    /// Dot products of four packed bytes.
    pub byte_dot: bool,
    /// Arithmetic in f16.
    pub half_floats: bool,
}

impl Adapter {
    /// All that it has.
    pub fn features(&self) -> Features {
        let (properties, supported) =
            (self.physical.properties(), self.physical.supported_features());
        let can_shuffle = properties
            .subgroup_supported_stages
            .is_some_and(|it| it.contains(ShaderStages::COMPUTE))
            && properties
                .subgroup_supported_operations
                .is_some_and(|it| it.contains(SubgroupFeatures::SHUFFLE));
        // A driver may compile a shader for the narrowest, and leave the other lanes idle.
        let size = properties
            .subgroup_size
            .map(|size| size.min(properties.min_subgroup_size.unwrap_or(size)));
        Features {
            subgroup_size: size.filter(|_| can_shuffle),
            byte_dot: supported.shader_integer_dot_product,
            half_floats: supported.shader_float16,
        }
    }

    /// What this process could still take of the device's largest heap. A driver that does not say
    /// counts as having all of it free.
    pub fn free_bytes(&self) -> u64 {
        let whole = self.limits().memory_bytes;
        if !self.physical.supported_extensions().ext_memory_budget {
            return whole;
        }
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut all = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        let get = self.physical.instance().fns().v1_1.get_physical_device_memory_properties2;
        // SAFETY: the device has Vulkan 1.1 and the extension, and fills the two structures.
        unsafe { get(self.physical.handle(), &mut all) };
        let is_it = |heap: &vk::MemoryHeap| {
            heap.size == whole && heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
        };
        let heap = all.memory_properties.memory_heaps.iter().position(is_it);
        heap.map_or(whole, |heap| budget.heap_budget[heap].saturating_sub(budget.heap_usage[heap]))
    }

    /// What must be turned on for [`Adapter::features`].
    pub(crate) fn to_enable(&self) -> (DeviceExtensions, DeviceFeatures) {
        let (Features { byte_dot, half_floats, .. }, version) =
            (self.features(), self.physical.api_version());
        let extensions = DeviceExtensions {
            khr_shader_integer_dot_product: byte_dot && version < Version::V1_3,
            khr_shader_float16_int8: half_floats && version < Version::V1_2,
            ..DeviceExtensions::empty()
        };
        let features = DeviceFeatures {
            shader_integer_dot_product: byte_dot,
            shader_float16: half_floats,
            ..DeviceFeatures::empty()
        };
        (extensions, features)
    }
}
