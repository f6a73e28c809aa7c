//! The backend trait, on the compute layer.

mod kernels;
mod passes;
mod plan;
mod pooling;
mod streaming;
mod tensor;
mod tuning;

use std::collections::VecDeque;

use conv::{Backend, Layer, Pooling, TensorShape};

use self::kernels::Kernel;
pub use self::plan::VulkanPlan;
use self::streaming::Stages;
pub use self::tensor::VulkanTensor;
use self::tuning::Tuning;
use crate::compute::{Algorithm, Device, Error, Sequence, Submission};

/// The host runs at most so many operations ahead of the device.
const MOST_QUEUED: usize = 16;

/// Convolves on one Vulkan device.
///
/// NaN and infinity come out where the reference has them, on a device that keeps to IEEE 754 in
/// this; Vulkan does not demand it.
#[derive(Debug)]
pub struct VulkanBackend {
    device: Device,
    tuning: Tuning,
    /// Layers of the same kind share a pipeline.
    compiled: Vec<(Kernel, Algorithm)>,
    queued: VecDeque<Submission>,
    stages: Option<Stages>,
}

impl From<Error> for conv::Error {
    fn from(error: Error) -> Self {
        Self::Device(error.into())
    }
}

impl VulkanBackend {
    /// Tiles and buffer sizes are chosen for the device's kind and limits.
    pub fn new(device: Device) -> Self {
        let tuning = Tuning::new(device.adapter());
        Self { device, tuning, compiled: Vec::new(), queued: VecDeque::new(), stages: None }
    }

    fn compile(&mut self, kernel: Kernel) -> Result<(Kernel, Algorithm), Error> {
        if let Some(known) = self.compiled.iter().find(|(known, _)| *known == kernel) {
            return Ok(known.clone());
        }
        let new = (kernel, kernel.compile(&self.device)?);
        self.compiled.push(new.clone());
        Ok(new)
    }

    /// Submits what `record` records, and does not wait for it.
    fn enqueue(
        &mut self,
        record: impl FnOnce(&mut Sequence, &Tuning) -> Result<(), Error>,
    ) -> Result<(), conv::Error> {
        let mut sequence = self.device.sequence();
        record(&mut sequence, &self.tuning)?;
        self.queued.push_back(sequence.submit()?);
        while let Some(oldest) = self.queued.front()
            && (self.queued.len() > MOST_QUEUED || oldest.is_finished()?)
        {
            self.queued.pop_front().map(Submission::wait).transpose()?;
        }
        Ok(())
    }

    fn pool(
        &mut self,
        kernel: Kernel,
        input: &VulkanTensor,
        output: &VulkanTensor,
    ) -> Result<(), conv::Error> {
        let compiled = self.compile(kernel)?;
        self.enqueue(|sequence, tuning| {
            pooling::record(sequence, compiled, (input, output), tuning)
        })
    }
}

impl Backend for VulkanBackend {
    type Tensor = VulkanTensor;
    type Plan = VulkanPlan;

    fn name(&self) -> String {
        self.device.adapter().name().to_owned()
    }

    fn allocate(&mut self, shape: TensorShape) -> Result<VulkanTensor, conv::Error> {
        shape.check("tensor")?;
        Ok(VulkanTensor::new(&self.device, shape, self.tuning.part_words)?)
    }

    fn upload(&mut self, values: &[f32], tensor: &mut VulkanTensor) -> Result<(), conv::Error> {
        tensor.shape.check_len(values.len())?;
        self.enqueue(|sequence, _| tensor.upload(sequence, values))
    }

    fn download(&mut self, tensor: &VulkanTensor, values: &mut [f32]) -> Result<(), conv::Error> {
        tensor.shape.check_len(values.len())?;
        let mut sequence = self.device.sequence();
        let downloads = tensor.download(&mut sequence, tensor.shape.batch)?;
        let finished = sequence.run()?;
        self.queued.clear();
        Ok(tensor.unpack(&finished, &downloads, values)?)
    }

    fn plan(&mut self, layer: &Layer) -> Result<VulkanPlan, conv::Error> {
        let compiled = self.compile(plan::choose(layer.shape(), &self.tuning))?;
        Ok(VulkanPlan::new(layer, compiled, &self.device, &self.tuning)?)
    }

    fn describe(&self, plan: &VulkanPlan) -> String {
        let (name, tile) = match plan.kernel {
            Kernel::ImplicitGemm(.., tile) => ("implicit GEMM", tile),
            Kernel::Pointwise(_, tile) => ("pointwise", tile),
            _ => return "depthwise".to_owned(),
        };
        format!(
            "{name} on tiles of {} pixels by {} filters",
            tile.pixels(),
            tile.rows() * tensor::LANES
        )
    }

    fn convolve(
        &mut self,
        plan: &VulkanPlan,
        input: &VulkanTensor,
        residual: Option<&VulkanTensor>,
        output: &mut VulkanTensor,
    ) -> Result<(), conv::Error> {
        plan.shape.check_tensors(input.shape, residual.map(|tensor| tensor.shape), output.shape)?;
        self.enqueue(|sequence, _| {
            plan.record(sequence, (input, residual, output), input.shape.batch)
        })
    }

    fn convolve_host(
        &mut self,
        plan: &VulkanPlan,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), conv::Error> {
        let batch = plan.shape.batch_of(input.len(), output.len())?;
        let images = plan.shape.chunk_images(batch, tensor::LANES, self.tuning.chunk_words);
        let shapes =
            [plan.shape.input(), plan.shape.output()].map(|shape| shape.with_batch(images));
        // The old ones go first, to leave their memory to the new.
        self.stages.take_if(|stages| !stages.fit(shapes));
        let stages = match &mut self.stages {
            Some(stages) => stages,
            none => none.insert(Stages::new(&self.device, shapes, &self.tuning)?),
        };
        Ok(stages.run(&self.device, plan, images, (input, output))?)
    }

    fn max_pool(
        &mut self,
        pooling: &Pooling,
        input: &VulkanTensor,
        output: &mut VulkanTensor,
    ) -> Result<(), conv::Error> {
        self.pool(Kernel::MaxPool(pooling.check_tensors(input.shape, output.shape)?), input, output)
    }

    fn global_average_pool(
        &mut self,
        input: &VulkanTensor,
        output: &mut VulkanTensor,
    ) -> Result<(), conv::Error> {
        input.shape.check_global_pooling(output.shape)?;
        self.pool(Kernel::AveragePool, input, output)
    }
}

#[cfg(test)]
mod tests;
