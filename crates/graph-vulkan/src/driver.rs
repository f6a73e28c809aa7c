//! A device's queue, on which each step is one recorded command buffer.
#![expect(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use graph::BoxedError;
use graph::cpu_kernels::WeightFormat;
use graph_gpu::{Driver, Kernel, Launch, Limits, Product};
use vulkan::{Algorithm, Device, Error, Recording, Sequence, Submission, Tensor};

use crate::shaders;
use crate::tuning::Tuning;

/// Uploads of more words are waited for, so that their staging memory does not pile up.
const MOST_STAGED: usize = 4 << 20;

pub(crate) struct VulkanDriver {
    device: Device,
    tuning: Tuning,
    compiled: HashMap<Kernel, Algorithm>,
    /// The uploads that have not been submitted, and their words.
    uploads: Sequence,
    staged: usize,
    /// The last replay, and the uploads before it.
    running: Vec<Submission>,
}

impl VulkanDriver {
    pub fn new(device: Device, tuning: Tuning) -> Self {
        let (uploads, compiled) = (device.sequence(), HashMap::new());
        Self { device, tuning, compiled, uploads, staged: 0, running: Vec::new() }
    }

    fn take_uploads(&mut self) -> Sequence {
        self.staged = 0;
        std::mem::replace(&mut self.uploads, self.device.sequence())
    }
}

impl Driver for VulkanDriver {
    type Buffer = Tensor;
    type Recording = Recording;

    fn name(&self) -> String {
        self.device.adapter().name().into()
    }

    fn limits(&self) -> Limits {
        self.tuning.limits
    }

    fn threads(&self, kernel: Kernel) -> usize {
        self.tuning.threads(kernel)
    }

    fn product(&self, format: WeightFormat, tokens: usize) -> Product {
        self.tuning.product(format, tokens)
    }

    fn attention_queries(&self, head_dim: usize) -> [usize; 2] {
        self.tuning.attention_queries(head_dim)
    }

    fn allocate(&mut self, words: usize) -> Result<Tensor, BoxedError> {
        Ok(self.device.tensor(words)?)
    }

    fn upload(&mut self, words: &[u32], tensor: &Tensor) -> Result<(), BoxedError> {
        self.uploads.upload(words, tensor)?;
        self.staged += words.len();
        if self.staged > MOST_STAGED {
            self.take_uploads().run()?;
        }
        Ok(())
    }

    fn download(&mut self, tensor: &Tensor, words: &mut [u32]) -> Result<(), BoxedError> {
        let mut sequence = self.take_uploads();
        let download = sequence.download(tensor, words.len())?;
        Ok(sequence.run()?.with_words(&download, |arrived| words.copy_from_slice(arrived))?)
    }

    unsafe fn record(
        &mut self,
        launches: &[Launch],
        tensors: &[Tensor],
    ) -> Result<Recording, BoxedError> {
        let mut sequence = self.device.sequence();
        for &Launch { kernel, groups, ref buffers, numbers, .. } in launches {
            let algorithm = match self.compiled.entry(kernel) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    // SAFETY: the caller's duty.
                    new.insert(unsafe { shaders::compile(&self.device, &self.tuning, kernel) }?)
                }
            };
            algorithm.bind(&Vec::from_iter(buffers.iter().map(|&buffer| &tensors[buffer])))?;
            let mut pushed = [u32::try_from(groups)?; 23];
            pushed[..numbers.len()].copy_from_slice(&numbers);
            algorithm.set_push_constants(&pushed)?;
            let lines = groups.div_ceil(self.tuning.axis_len);
            algorithm
                .set_workgroups([groups.div_ceil(lines), lines, 1].map(|count| count as u32))?;
            sequence.dispatch(algorithm)?;
        }
        Ok(sequence.record()?)
    }

    fn replay(&mut self, recording: &mut Recording) -> Result<(), BoxedError> {
        self.running.drain(..).try_for_each(|earlier| earlier.wait().map(drop))?;
        if self.staged > 0 {
            let uploads = self.take_uploads().submit()?;
            self.running.push(uploads);
        }
        self.running.push(recording.submit()?);
        Ok(())
    }

    fn has_finished(&mut self) -> Result<bool, BoxedError> {
        let last = self.running.last();
        Ok(last.map_or(Ok::<_, Error>(true), |it| it.wait_for(Duration::from_millis(1)))?)
    }
}
