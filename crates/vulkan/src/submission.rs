//! Commands on their way through the device.
#![expect(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use vulkano::command_buffer::{
    CommandBuffer, CommandBufferBeginInfo, CommandBufferLevel, CommandBufferUsage, CopyBufferInfo,
    RecordingCommandBuffer,
};
use vulkano::device::DeviceOwned;
use vulkano::pipeline::{Pipeline, PipelineBindPoint};
use vulkano::sync::fence::Fence;
use vulkano::sync::{AccessFlags, DependencyInfo, MemoryBarrier, PipelineStages};
use vulkano::{ValidationError, VulkanError, VulkanObject};

use crate::error::Typed;
use crate::sequence::Command;
use crate::{Device, Download, Error};

const DEVICE_STAGES: PipelineStages =
    PipelineStages::COMPUTE_SHADER.union(PipelineStages::ALL_TRANSFER);
const DEVICE_WRITES: AccessFlags = AccessFlags::SHADER_WRITE.union(AccessFlags::TRANSFER_WRITE);
const DEVICE_READS: AccessFlags = AccessFlags::SHADER_READ.union(AccessFlags::TRANSFER_READ);

/// A sequence in a command buffer.
#[derive(Debug)]
pub struct Recording(Arc<Recorded>);

#[derive(Debug)]
struct Recorded {
    buffer: CommandBuffer,
    commands: Vec<Command>,
    device: Device,
}

/// A sequence that has been submitted. Dropping it waits, because it owns what the device is using.
#[derive(Debug)]
pub struct Submission {
    fence: Fence,
    recorded: Arc<Recorded>,
}

/// A sequence that has run, with its downloads.
#[derive(Debug)]
pub struct Finished(Submission);

impl Recording {
    pub(crate) fn new(
        device: Device,
        commands: Vec<Command>,
        usage: CommandBufferUsage,
    ) -> Result<Self, Error> {
        Ok(Self(Arc::new(Recorded {
            buffer: record(&device, &commands, usage)?,
            commands,
            device,
        })))
    }

    /// Hands the commands to the device, and returns at once.
    ///
    /// # Panics
    ///
    /// If its last submission has not been dropped, or is still held by its [`Finished`].
    pub fn submit(&mut self) -> Result<Submission, Error> {
        assert_eq!(Arc::strong_count(&self.0), 1, "the recording is under way");
        let Recorded { buffer, device, .. } = &*self.0;
        let fence = Fence::new(Arc::clone(device.raw()), Default::default()).typed()?;
        let (handles, queue) = ([buffer.handle()], &device.0.queue);
        let info = ash::vk::SubmitInfo::default().command_buffers(&handles);
        let submit = device.raw().fns().v1_0.queue_submit;
        // SAFETY: the queue is locked, the buffer is not pending, and the result owns all that the
        // commands use until the fence is signalled.
        let outcome = queue.with(|_| unsafe { submit(queue.handle(), 1, &info, fence.handle()) });
        outcome.result().map_err(VulkanError::from).typed()?;
        Ok(Submission { fence, recorded: Arc::clone(&self.0) })
    }
}

impl Submission {
    /// Whether it finishes within that time.
    pub fn wait_for(&self, time: Duration) -> Result<bool, Error> {
        match self.fence.wait(Some(time)) {
            Err(VulkanError::Timeout) => Ok(false),
            outcome => outcome.map(|()| true).typed(),
        }
    }

    /// Whether [`Submission::wait`] would return at once.
    pub fn is_finished(&self) -> Result<bool, Error> {
        self.fence.is_signaled().typed()
    }

    /// Waits for the device.
    pub fn wait(self) -> Result<Finished, Error> {
        self.fence.wait(None).typed().map(|()| Finished(self))
    }
}

impl Drop for Submission {
    fn drop(&mut self) {
        // This only fails once the device is lost, and then it uses nothing any more.
        let _ = self.fence.wait(None);
    }
}

impl Finished {
    /// Lends a download's words to `read`.
    pub fn with_words<R>(
        &self,
        download: &Download,
        read: impl FnOnce(&[u32]) -> R,
    ) -> Result<R, Error> {
        let fills_it = |command: &Command| matches!(command, Command::Copy { to, .. } if Arc::ptr_eq(to.buffer(), download.0.buffer()));
        if !self.0.recorded.commands.iter().any(fills_it) {
            return Err(Error::Foreign("download"));
        }
        Ok(read(&download.0.read().typed()?))
    }

    /// A copy of a download. A last value that is not whole is filled up with zeros.
    pub fn to_vec<T: Pod>(&self, download: &Download) -> Result<Vec<T>, Error> {
        self.with_words(download, bytemuck::pod_collect_to_vec)
    }
}

fn record(
    device: &Device,
    commands: &[Command],
    usage: CommandBufferUsage,
) -> Result<CommandBuffer, Error> {
    let info = CommandBufferBeginInfo { usage, ..Default::default() };
    let (allocator, family) = (Arc::clone(&device.0.commands), device.0.queue.queue_family_index());
    let mut buffer =
        RecordingCommandBuffer::new(allocator, family, CommandBufferLevel::Primary, info)
            .typed()?;
    // SAFETY: the commands have their barriers among them. The first one here stands for those
    // against earlier sequences, and the last shows the downloads to the host.
    unsafe {
        for command in [&Command::Barrier].into_iter().chain(commands) {
            add(&mut buffer, command).typed()?;
        }
        buffer.pipeline_barrier(&barrier(PipelineStages::HOST, AccessFlags::HOST_READ)).typed()?;
        buffer.end().typed()
    }
}

/// # Safety
///
/// What the command uses outlives its run, and is not written by another command meanwhile.
unsafe fn add(
    buffer: &mut RecordingCommandBuffer,
    command: &Command,
) -> Result<(), Box<ValidationError>> {
    // SAFETY: the caller's duty. `Algorithm` has checked a dispatch's bindings, constants and
    // count.
    unsafe {
        match command {
            Command::Barrier => {
                buffer.pipeline_barrier(&barrier(DEVICE_STAGES, DEVICE_READS | DEVICE_WRITES))
            }
            Command::Copy { from, to } => {
                buffer.copy_buffer(&CopyBufferInfo::buffers(from.clone(), to.clone()))
            }
            Command::Dispatch { pipeline, set, push_constants, workgroups } => {
                let layout = pipeline.layout();
                buffer.bind_pipeline_compute(pipeline)?;
                buffer.bind_descriptor_sets(
                    PipelineBindPoint::Compute,
                    layout,
                    0,
                    &[set.as_raw()],
                    &[],
                )?;
                if !push_constants.is_empty() {
                    let (stage, len) =
                        (ash::vk::ShaderStageFlags::COMPUTE, push_constants.len() as u32);
                    let push = buffer.device().fns().v1_0.cmd_push_constants;
                    push(
                        buffer.handle(),
                        layout.handle(),
                        stage,
                        0,
                        len,
                        push_constants.as_ptr().cast(),
                    );
                }
                buffer.dispatch(*workgroups)
            }
        }
        .map(drop)
    }
}

/// After all that the device has been given so far.
fn barrier(dst_stages: PipelineStages, dst_access: AccessFlags) -> DependencyInfo {
    let (src_stages, src_access) = (DEVICE_STAGES, DEVICE_WRITES);
    let barrier =
        MemoryBarrier { src_stages, src_access, dst_stages, dst_access, ..Default::default() };
    DependencyInfo { memory_barriers: [barrier].into_iter().collect(), ..Default::default() }
}
