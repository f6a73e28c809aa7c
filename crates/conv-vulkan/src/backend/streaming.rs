//! Convolves a batch in host memory, a chunk at a time.
//!
//! One step uploads a chunk, convolves the one before, and downloads the one before that. They use
//! different buffers, so no barrier stands between them, and the device may do all three at once.
//! Meanwhile the host unpacks the last step's results, and packs the next one's images.

use conv::TensorShape;

use super::direct::Operands;
use super::plan::VulkanPlan;
use super::tensor::VulkanTensor;
use super::tuning::Tuning;
use vulkan::{Device, Download, Error, Submission};

/// Two chunks of input and two of output, which are kept from call to call.
#[derive(Debug)]
pub(super) struct Stages {
    inputs: [VulkanTensor; 2],
    outputs: [VulkanTensor; 2],
}

impl Stages {
    pub fn new(
        device: &Device,
        [input, output]: [TensorShape; 2],
        tuning: &Tuning,
    ) -> Result<Self, Error> {
        let tensor = |shape| VulkanTensor::new(device, shape, tuning.part_words);
        Ok(Self {
            inputs: [tensor(input)?, tensor(input)?],
            outputs: [tensor(output)?, tensor(output)?],
        })
    }

    /// Whether they have room for chunks of these shapes.
    pub fn fit(&self, shapes: [TensorShape; 2]) -> bool {
        let own = [self.inputs[0].shape, self.outputs[0].shape];
        own[0].batch >= shapes[0].batch && own == shapes.map(|shape| shape.with_batch(own[0].batch))
    }

    pub fn run(
        &self,
        device: &Device,
        plan: &VulkanPlan,
        images: usize,
        (input, output): (&[f32], &mut [f32]),
    ) -> Result<(), Error> {
        let lens = [&self.inputs, &self.outputs].map(|tensors| tensors[0].shape.image_values());
        let chunks = Vec::from_iter(input.chunks(images * lens[0]));
        let images_of = |step: Option<usize>| Some(chunks.get(step?)?.len() / lens[0]);
        let mut results = output.chunks_mut(images * lens[1]);
        let mut finish = |(submission, downloads): (Submission, Vec<Download>)| {
            let finished = submission.wait()?;
            match downloads.is_empty() {
                true => Ok(()),
                false => self.outputs[0].unpack(
                    &finished,
                    &downloads,
                    results.next().unwrap_or_default(),
                ),
            }
        };
        let mut running = None;
        for step in 0..chunks.len() + 2 {
            let (mut sequence, mut downloads) = (device.sequence(), Vec::new());
            let (this, other) = (step % 2, (step + 1) % 2);
            if let Some(values) = chunks.get(step) {
                self.inputs[this].upload(&mut sequence, values)?;
            }
            if let Some(images) = images_of(step.checked_sub(2)) {
                downloads = self.outputs[this].download(&mut sequence, images)?;
            }
            if let Some(images) = images_of(step.checked_sub(1)) {
                let (input, output) = (&self.inputs[other], &self.outputs[other]);
                plan.record(&mut sequence, Operands { input, residual: None, output, images })?;
            }
            running.replace((sequence.submit()?, downloads)).map(&mut finish).transpose()?;
        }
        running.map_or(Ok(()), finish)
    }
}
