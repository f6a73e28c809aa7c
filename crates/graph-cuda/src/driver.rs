//! One stream of a GPU, on which each step is one CUDA graph.
#![expect(unsafe_code)]

use std::sync::Arc;

use bytemuck::cast_slice;
use cuda::{Buffer, Context, Graph, Module, Pinned, Stream};
use graph::BoxedError;
use graph::cpu_kernels::WeightFormat;
use graph_gpu::{Driver, Kernel, Launch, Limits, Product};

use crate::kernels::{self, Argument, MODULES};

/// In words. All copies pass through pinned memory of this size.
const STAGING: usize = 4 << 20;
/// Of attention, which is what is split to fill the GPU.
const GROUPS_ON_A_MULTIPROCESSOR: usize = 4;

pub(crate) struct CudaDriver {
    context: Arc<Context>,
    stream: Stream,
    modules: [Option<Module>; MODULES.len()],
    staging: Pinned,
    /// How much of that uploads may still be reading.
    staged: usize,
}

impl CudaDriver {
    pub fn new(context: &Arc<Context>) -> Result<Self, cuda::Error> {
        let (stream, staging) = (Stream::new(context)?, Pinned::new(context, STAGING)?);
        Ok(Self {
            context: Arc::clone(context),
            stream,
            modules: Default::default(),
            staging,
            staged: 0,
        })
    }

    fn wait(&mut self) -> Result<(), cuda::Error> {
        self.context.synchronize().map(|()| self.staged = 0)
    }
}

impl Driver for CudaDriver {
    type Buffer = Buffer;
    type Recording = Graph;

    fn name(&self) -> String {
        self.context.gpu().to_string()
    }

    fn limits(&self) -> Limits {
        Limits::new(GROUPS_ON_A_MULTIPROCESSOR * self.context.gpu().multiprocessors())
    }

    fn threads(&self, kernel: Kernel) -> usize {
        kernels::threads(kernel)
    }

    /// The GPUs that have tf32 are those with the tensor cores' other instructions.
    fn product(&self, format: WeightFormat, tokens: usize) -> Product {
        kernels::product(format, tokens, self.context.gpu().has_tf32())
    }

    fn allocate(&mut self, words: usize) -> Result<Buffer, BoxedError> {
        Ok(Buffer::new(&self.context, words)?)
    }

    fn upload(&mut self, words: &[u32], buffer: &Buffer) -> Result<(), BoxedError> {
        for (first, words) in (0..).step_by(STAGING).zip(words.chunks(STAGING)) {
            if self.staged + words.len() > STAGING {
                self.wait()?;
            }
            let part = self.staged..self.staged + words.len();
            self.staged = part.end;
            // SAFETY: no copy has been given this part since the last wait.
            unsafe { self.staging.part(part.clone()) }.copy_from_slice(cast_slice(words));
            self.stream.copy_to_gpu((&self.staging, part), (buffer, first))?;
        }
        Ok(())
    }

    fn download(&mut self, buffer: &Buffer, words: &mut [u32]) -> Result<(), BoxedError> {
        for (first, words) in (0..).step_by(STAGING).zip(words.chunks_mut(STAGING)) {
            // The stream finishes any uploads first. After a failure, the next one waits.
            self.staged = STAGING;
            self.stream.copy_to_host((buffer, first), (&self.staging, 0..words.len()))?;
            self.wait()?;
            // SAFETY: the GPU is idle.
            words.copy_from_slice(cast_slice(unsafe { self.staging.part(0..words.len()) }));
        }
        Ok(())
    }

    unsafe fn record(
        &mut self,
        launches: &[Launch],
        buffers: &[Buffer],
    ) -> Result<Graph, BoxedError> {
        let mut nodes = Vec::new();
        for launch in launches {
            let (module, name) = kernels::locate(launch.kernel);
            if self.modules[module].is_none() {
                self.modules[module] = Some(Module::load(&self.context, MODULES[module])?);
            }
            let mut argument = Argument { numbers: launch.numbers, ..Argument::default() };
            for (address, &buffer) in argument.buffers.iter_mut().zip(&launch.buffers) {
                *address = buffers[buffer].address(&self.context)?;
            }
            let grid = [launch.groups.try_into()?, kernels::threads(launch.kernel) as u32];
            nodes.push((module, name, grid, argument));
        }
        let nodes = nodes.iter().map(|&(module, ref name, grid, argument)| {
            (self.modules[module].as_ref().expect("it was loaded"), name.as_str(), grid, argument)
        });
        // SAFETY: every kernel takes an `Argument`, and the rest is the caller's duty.
        Ok(unsafe { Graph::new(&self.context, nodes) }?)
    }

    fn replay(&mut self, graph: &mut Graph) -> Result<(), BoxedError> {
        Ok(self.stream.replay(graph)?)
    }

    fn has_finished(&mut self) -> Result<bool, BoxedError> {
        // Ranks may share a core.
        std::thread::yield_now();
        Ok(self.stream.is_idle()?)
    }
}
