//! An open device, and its memory.

use std::path::Path;
use std::sync::Arc;

use vulkano::buffer::{Buffer, BufferCreateInfo, BufferUsage, Subbuffer};
use vulkano::command_buffer::allocator::StandardCommandBufferAllocator;
use vulkano::descriptor_set::allocator::StandardDescriptorSetAllocator;
use vulkano::device::{DeviceCreateInfo, DeviceOwned, Queue, QueueCreateInfo};
use vulkano::memory::allocator::{AllocationCreateInfo, MemoryTypeFilter, StandardMemoryAllocator};

use crate::cache::Cache;
use crate::error::Typed;
use crate::{Adapter, Error, Limits, Sequence};

/// A handle that is cheap to clone, and can be used from several threads.
#[derive(Clone, Debug)]
pub struct Device(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub queue: Arc<Queue>,
    pub limits: Limits,
    pub cache: Cache,
    pub commands: Arc<StandardCommandBufferAllocator>,
    pub descriptors: Arc<StandardDescriptorSetAllocator>,
    memory: Arc<StandardMemoryAllocator>,
    adapter: Adapter,
}

/// 32-bit words in the device's memory, which a shader sees as a storage buffer. A clone is another
/// handle to the same words.
#[derive(Clone, Debug)]
pub struct Tensor(pub(crate) Subbuffer<[u32]>);

impl Tensor {
    /// How many there are, which is never zero.
    pub fn words(&self) -> usize {
        self.0.len() as usize
    }
}

impl Device {
    pub(crate) fn open(adapter: &Adapter, cache_folder: Option<&Path>) -> Result<Self, Error> {
        let queue =
            QueueCreateInfo { queue_family_index: adapter.queue_family, ..Default::default() };
        let (enabled_extensions, enabled_features) = adapter.to_enable();
        let info = DeviceCreateInfo {
            queue_create_infos: vec![queue],
            enabled_extensions,
            enabled_features,
            ..Default::default()
        };
        let (device, mut queues) =
            vulkano::device::Device::new(Arc::clone(&adapter.physical), info).typed()?;
        Ok(Self(Arc::new(Shared {
            queue: queues.next().expect("one was asked for"),
            limits: adapter.limits(),
            cache: Cache::open(&device, cache_folder)?,
            commands: StandardCommandBufferAllocator::new(Arc::clone(&device), Default::default())
                .into(),
            descriptors: StandardDescriptorSetAllocator::new(
                Arc::clone(&device),
                Default::default(),
            )
            .into(),
            memory: StandardMemoryAllocator::new_default(device).into(),
            adapter: adapter.clone(),
        })))
    }

    /// What was opened.
    pub fn adapter(&self) -> &Adapter {
        &self.0.adapter
    }

    /// Whether the pipeline cache began with what an earlier run had saved.
    pub fn has_loaded_cache(&self) -> bool {
        self.0.cache.loaded.is_some()
    }

    /// So many `words`, whose values are not specified. They lie in the device's own memory while
    /// that lasts, and then in the host's.
    pub fn tensor(&self, words: usize) -> Result<Tensor, Error> {
        Error::check_limit("words in a tensor", words as u64, self.0.limits.tensor_len as u64)?;
        let usage =
            BufferUsage::STORAGE_BUFFER | BufferUsage::TRANSFER_SRC | BufferUsage::TRANSFER_DST;
        self.buffer(words, usage, MemoryTypeFilter::PREFER_DEVICE).map(Tensor)
    }

    /// One with nothing in it yet.
    pub fn sequence(&self) -> Sequence {
        Sequence::new(self.clone())
    }

    pub(crate) fn buffer(
        &self,
        words: usize,
        usage: BufferUsage,
        memory_type_filter: MemoryTypeFilter,
    ) -> Result<Subbuffer<[u32]>, Error> {
        let info = BufferCreateInfo { usage, ..Default::default() };
        let place = AllocationCreateInfo { memory_type_filter, ..Default::default() };
        Buffer::new_slice(Arc::clone(&self.0.memory) as _, info, place, words as u64).typed()
    }

    pub(crate) fn raw(&self) -> &Arc<vulkano::device::Device> {
        self.0.queue.device()
    }

    pub(crate) fn must_own(
        &self,
        object: &impl DeviceOwned,
        what: &'static str,
    ) -> Result<(), Error> {
        if Arc::ptr_eq(object.device(), self.raw()) { Ok(()) } else { Err(Error::Foreign(what)) }
    }
}
