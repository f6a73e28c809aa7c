//! A device that can be opened.

use std::path::Path;
use std::sync::Arc;

use vulkano::Version;
use vulkano::device::QueueFlags;
use vulkano::device::physical::{PhysicalDevice, PhysicalDeviceType};
use vulkano::memory::MemoryHeapFlags;

use crate::{Device, Error, Vulkan, cache};

/// From the most capable to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Discrete,
    /// Any other GPU.
    Integrated,
    /// A driver that runs on the CPU, such as lavapipe.
    Software,
}

/// The most that a device takes. Drivers do not check these; the compute layer does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The 32-bit words of one tensor: what can be both allocated and bound.
    pub tensor_len: usize,
    /// The tensors of one algorithm.
    pub bindings: u32,
    /// The workgroups of one dispatch, on each axis.
    pub workgroups: [u32; 3],
    /// A workgroup's size on each axis.
    pub workgroup_size: [u32; 3],
    /// The product of those sizes.
    pub invocations: u32,
    /// A workgroup's shared memory.
    pub shared_bytes: u32,
    /// An algorithm's push constants.
    pub push_constant_bytes: u32,
    /// The device's largest heap.
    pub memory_bytes: u64,
}

/// A device, as the driver lists it.
#[derive(Clone, Debug)]
pub struct Adapter {
    pub(crate) physical: Arc<PhysicalDevice>,
    pub(crate) queue_family: u32,
    _vulkan: Vulkan,
}

impl Adapter {
    pub(crate) fn new(vulkan: &Vulkan, physical: Arc<PhysicalDevice>) -> Option<Self> {
        let families = (0..).zip(physical.queue_family_properties());
        let able = families.filter(|(_, family)| family.queue_flags.contains(QueueFlags::COMPUTE));
        // One that does no graphics does not hold up the desktop.
        let (queue_family, _) =
            able.min_by_key(|(_, family)| family.queue_flags.contains(QueueFlags::GRAPHICS))?;
        let is_recent = physical.api_version() >= Version::V1_1;
        is_recent.then(|| Self { physical, queue_family, _vulkan: vulkan.clone() })
    }

    /// As the driver gives it.
    pub fn name(&self) -> &str {
        &self.physical.properties().device_name
    }

    /// The driver's name and version, and the version of Vulkan.
    pub fn driver(&self) -> String {
        let properties = self.physical.properties();
        let name = properties.driver_name.as_deref().unwrap_or("driver");
        let version =
            properties.driver_info.clone().unwrap_or(properties.driver_version.to_string());
        format!("{name} {version}, Vulkan {}", properties.api_version)
    }

    /// The same in every process, under every driver, and in CUDA.
    pub fn uuid(&self) -> [u8; 16] {
        self.physical.properties().device_uuid.unwrap_or_default()
    }

    /// Its maker's PCI id, or a number above 0xffff that Khronos has given out.
    pub fn vendor(&self) -> u32 {
        self.physical.properties().vendor_id
    }

    /// What sort of hardware it is.
    pub fn kind(&self) -> DeviceKind {
        match self.physical.properties().device_type {
            PhysicalDeviceType::DiscreteGpu => DeviceKind::Discrete,
            PhysicalDeviceType::IntegratedGpu | PhysicalDeviceType::VirtualGpu => {
                DeviceKind::Integrated
            }
            _ => DeviceKind::Software,
        }
    }

    /// What it takes at most.
    pub fn limits(&self) -> Limits {
        let properties = self.physical.properties();
        let heaps = self.physical.memory_properties().memory_heaps.iter();
        let local = heaps.filter(|heap| heap.flags.contains(MemoryHeapFlags::DEVICE_LOCAL));
        let tensor_bytes = u64::from(properties.max_storage_buffer_range)
            .min(properties.max_memory_allocation_size.unwrap_or(u64::MAX));
        Limits {
            tensor_len: (tensor_bytes / 4) as usize,
            bindings: properties.max_per_stage_descriptor_storage_buffers,
            workgroups: properties.max_compute_work_group_count,
            workgroup_size: properties.max_compute_work_group_size,
            invocations: properties.max_compute_work_group_invocations,
            shared_bytes: properties.max_compute_shared_memory_size,
            push_constant_bytes: properties.max_push_constants_size,
            memory_bytes: local.map(|heap| heap.size).max().unwrap_or(0),
        }
    }

    /// Keeps the device's pipeline cache in `convoy/vulkan`, under `$XDG_CACHE_HOME` or `~/.cache`.
    pub fn open(&self) -> Result<Device, Error> {
        self.open_with_cache(cache::usual_folder().as_deref())
    }

    /// Keeps it in `folder`, or in memory alone. It is saved when the last of the device's objects
    /// is dropped. A file that is damaged, or cannot be written, is no error.
    pub fn open_with_cache(&self, folder: Option<&Path>) -> Result<Device, Error> {
        Device::open(self, folder)
    }
}
