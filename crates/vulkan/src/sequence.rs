//! A list of commands, with barriers where one depends on another.

use std::sync::Arc;

use bytemuck::Pod;
use vulkano::buffer::{BufferUsage, Subbuffer};
use vulkano::command_buffer::CommandBufferUsage;
use vulkano::descriptor_set::DescriptorSet;
use vulkano::memory::MemoryPropertyFlags;
use vulkano::memory::allocator::MemoryTypeFilter;
use vulkano::pipeline::ComputePipeline;
use vulkano::{Handle, VulkanObject};

use crate::error::Typed;
use crate::{Algorithm, Device, Error, Finished, Recording, Submission, Tensor};

/// Each keeps alive what it uses.
#[derive(Debug)]
pub(crate) enum Command {
    /// All later commands wait for all earlier ones.
    Barrier,
    Copy {
        from: Subbuffer<[u32]>,
        to: Subbuffer<[u32]>,
    },
    Dispatch {
        pipeline: Arc<ComputePipeline>,
        set: Arc<DescriptorSet>,
        push_constants: Vec<u8>,
        workgroups: [u32; 3],
    },
}

/// Commands that take effect in the order in which they are recorded, after those of all sequences
/// that were submitted earlier. Neighbours that do not write each other's tensors run at once.
#[derive(Debug)]
pub struct Sequence {
    device: Device,
    commands: Vec<Command>,
    /// The buffers that have been used since the last barrier, and whether each was written.
    in_use: Vec<(u64, bool)>,
}

/// Names the values that a [`Sequence`] brings to the host.
#[derive(Debug)]
pub struct Download(pub(crate) Subbuffer<[u32]>);

impl Sequence {
    pub(crate) fn new(device: Device) -> Self {
        Self { device, commands: Vec::new(), in_use: Vec::new() }
    }

    /// Copies `values` to the start of `tensor`. They are taken now.
    pub fn upload<T: Pod>(&mut self, values: &[T], tensor: &Tensor) -> Result<(), Error> {
        let bytes = bytemuck::cast_slice::<T, u8>(values);
        if !bytes.len().is_multiple_of(4) {
            return Err(Error::Transfer { bytes: bytes.len(), len: tensor.words() });
        }
        self.upload_with(tensor, bytes.len() / 4, |words| {
            bytemuck::cast_slice_mut(words).copy_from_slice(bytes);
        })
    }

    /// Likewise, for so many `words` that `fill` writes straight into the staging memory. That is
    /// slow to read.
    pub fn upload_with(
        &mut self,
        tensor: &Tensor,
        words: usize,
        fill: impl FnOnce(&mut [u32]),
    ) -> Result<(), Error> {
        let memory = MemoryTypeFilter::PREFER_HOST | MemoryTypeFilter::HOST_SEQUENTIAL_WRITE;
        let from = self.staging(tensor, words, BufferUsage::TRANSFER_SRC, memory)?;
        fill(&mut from.write().typed()?);
        self.push([(tensor, true)], Command::Copy { from, to: tensor.0.clone() });
        Ok(())
    }

    /// Runs `algorithm` as it is set now.
    pub fn dispatch(&mut self, algorithm: &Algorithm) -> Result<(), Error> {
        self.device.must_own(&algorithm.pipeline, "algorithm")?;
        let workgroups = algorithm.ready()?;
        let (set, tensors) = algorithm.bound.clone().expect("it is ready");
        let (pipeline, push_constants) =
            (Arc::clone(&algorithm.pipeline), algorithm.push_constants.clone());
        let uses = tensors.iter().zip(algorithm.writes.iter().copied());
        self.push(uses, Command::Dispatch { pipeline, set, push_constants, workgroups });
        Ok(())
    }

    /// Copies the first so many `words` of `tensor` to the host, where [`Finished`] has them.
    pub fn download(&mut self, tensor: &Tensor, words: usize) -> Result<Download, Error> {
        // Memory that the host caches is far faster to read, but a device need not have any.
        let memory = MemoryTypeFilter {
            required_flags: MemoryPropertyFlags::HOST_VISIBLE,
            preferred_flags: MemoryPropertyFlags::HOST_CACHED,
            ..MemoryTypeFilter::PREFER_HOST
        };
        let to = self.staging(tensor, words, BufferUsage::TRANSFER_DST, memory)?;
        self.push([(tensor, false)], Command::Copy { from: tensor.0.clone(), to: to.clone() });
        Ok(Download(to))
    }

    /// Hands the commands to the device, and returns at once.
    pub fn submit(self) -> Result<Submission, Error> {
        Recording::new(self.device, self.commands, CommandBufferUsage::OneTimeSubmit)?.submit()
    }

    /// Makes one command buffer of them, to be submitted many times.
    pub fn record(self) -> Result<Recording, Error> {
        Recording::new(self.device, self.commands, CommandBufferUsage::MultipleSubmit)
    }

    /// Submits, and waits.
    pub fn run(self) -> Result<Finished, Error> {
        self.submit()?.wait()
    }

    fn staging(
        &self,
        tensor: &Tensor,
        words: usize,
        usage: BufferUsage,
        memory: MemoryTypeFilter,
    ) -> Result<Subbuffer<[u32]>, Error> {
        self.device.must_own(&tensor.0, "tensor")?;
        if !(1..=tensor.words()).contains(&words) {
            return Err(Error::Transfer { bytes: words.saturating_mul(4), len: tensor.words() });
        }
        self.device.buffer(words, usage, memory)
    }

    fn push<'t>(&mut self, uses: impl IntoIterator<Item = (&'t Tensor, bool)>, command: Command) {
        let uses = Vec::from_iter(
            uses.into_iter().map(|(tensor, writes)| (tensor.0.buffer().handle().as_raw(), writes)),
        );
        let clashes = |&(buffer, writes): &(u64, bool)| {
            self.in_use
                .iter()
                .any(|&(earlier, was_written)| earlier == buffer && (writes || was_written))
        };
        if uses.iter().any(clashes) {
            self.commands.push(Command::Barrier);
            self.in_use.clear();
        }
        self.in_use.extend(uses);
        self.commands.push(command);
    }
}
