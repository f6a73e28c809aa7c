//! One stream of a GPU, on which each step is one CUDA graph.
#![expect(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytemuck::cast_slice;
use cuda::{Buffer, Context, Graph, Pinned, SplitRoom, Stream};
use graph::BoxedError;
use graph::cpu_kernels::WeightFormat;
use graph_gpu::{Driver, Kernel, Launch, Limits, Product};

use crate::kernels::{self, Argument};

/// In words. All copies pass through pinned memory of this size.
const STAGING: usize = 4 << 20;
/// Of attention, which is what is split to fill the GPU.
const GROUPS_ON_A_MULTIPROCESSOR: usize = 2;

pub(crate) struct CudaDriver {
    context: Arc<Context>,
    stream: Arc<Stream>,
    /// By their names. Each is only compiled once it is wanted.
    compiled: HashMap<String, cuda::Kernel>,
    split_room: SplitRoom,
    staging: Pinned,
    /// How much of that uploads may still be reading.
    staged: usize,
}

impl CudaDriver {
    pub fn new(context: &Arc<Context>, stream: Arc<Stream>) -> Result<Self, cuda::Error> {
        let staging = Pinned::new(context, STAGING)?;
        Ok(Self {
            context: Arc::clone(context),
            stream,
            compiled: HashMap::new(),
            split_room: SplitRoom::new(context),
            staging,
            staged: 0,
        })
    }

    fn wait(&mut self) -> Result<(), cuda::Error> {
        self.context.synchronize().map(|()| self.staged = 0)
    }
}

impl Driver for CudaDriver {
    type Buffer = Arc<Buffer>;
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

    fn product(&self, format: WeightFormat, tokens: usize) -> Product {
        kernels::product(format, tokens, self.context.gpu())
    }

    fn attention_queries(&self, _: usize) -> [usize; 2] {
        kernels::attention_queries(self.context.gpu())
    }

    fn allocate(&mut self, words: usize) -> Result<Arc<Buffer>, BoxedError> {
        Ok(Buffer::new(&self.context, words)?.into())
    }

    fn upload(&mut self, words: &[u32], buffer: &Arc<Buffer>) -> Result<(), BoxedError> {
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

    fn download(&mut self, buffer: &Arc<Buffer>, words: &mut [u32]) -> Result<(), BoxedError> {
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
        buffers: &[Arc<Buffer>],
    ) -> Result<Graph, BoxedError> {
        let (mut nodes, gpu) = (Vec::new(), self.context.gpu());
        for launch @ &Launch { kernel, groups, numbers, .. } in launches {
            let (ptx, name) = kernels::locate(kernel, gpu);
            if let Entry::Vacant(new) = self.compiled.entry(name.clone()) {
                let block = [kernels::threads(kernel), kernels::shared_bytes(kernel)];
                new.insert(cuda::Kernel::load(
                    &self.context,
                    ptx,
                    &name,
                    block.map(|it| it as u32),
                )?);
            }
            let count = kernels::splits(launch, gpu);
            let splits = self.split_room.splits(count)?;
            let mut argument = Argument { numbers, splits, ..Argument::default() };
            for (address, &buffer) in argument.buffers.iter_mut().zip(&launch.buffers) {
                *address = buffers[buffer].address(&self.context)?;
            }
            nodes.push((name, u32::try_from(groups * count)?, argument));
        }
        let nodes =
            nodes.iter().map(|(name, blocks, argument)| (&self.compiled[name], *blocks, *argument));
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
