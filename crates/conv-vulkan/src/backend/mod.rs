//! The backend trait, on the compute layer.

mod direct;
mod kernels;
mod passes;
mod peak;
mod plan;
mod pooling;
mod streaming;
mod tensor;
mod tile;
mod tuning;
mod winograd;

use std::collections::VecDeque;

use conv::{Backend, Layer, Pooling, TensorShape};

use self::direct::Operands;
use self::kernels::Kernel;
pub use self::plan::VulkanPlan;
use self::streaming::Stages;
pub use self::tensor::VulkanTensor;
use self::tile::{GPU_TRIALS, Tile};
use self::tuning::Tuning;
use vulkan::{Adapter, Algorithm, Device, DeviceKind, Error, Sequence, Submission, Tensor};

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
    algorithm: Option<conv::Algorithm>,
    /// Layers of the same kind share a pipeline.
    compiled: Vec<(Kernel, Algorithm)>,
    queued: VecDeque<Submission>,
    stages: Option<Stages>,
    scratch: Option<[Tensor; 2]>,
}

impl VulkanBackend {
    /// Tiles and buffer sizes are chosen for the device's kind and limits.
    pub fn new(device: Device) -> Self {
        Self {
            tuning: Tuning::new(device.adapter()),
            device,
            algorithm: None,
            compiled: Vec::new(),
            queued: VecDeque::new(),
            stages: None,
            scratch: None,
        }
    }

    /// Plans only the direct algorithm or only Winograd's, whichever would be faster. Planning fails
    /// where that does not apply, and with any other algorithm.
    pub fn with_algorithm(self, algorithm: conv::Algorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// The device that it runs on.
    pub fn adapter(&self) -> &Adapter {
        self.device.adapter()
    }

    /// That, as it was opened.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// For tuning: the names of the tiles that plans choose among, and of a few more that are worth
    /// timing.
    pub fn tiles(&self) -> Vec<String> {
        let (adapter, trials) = (self.device.adapter(), GPU_TRIALS.into_iter());
        let trials = trials
            .filter(|tile| adapter.kind() != DeviceKind::Software && tile.fits(&adapter.limits()));
        Tuning::new(adapter).tiles.into_iter().chain(trials).map(|tile| tile.to_string()).collect()
    }

    /// For tuning: later plans take this tile, which need not be among the [tiles](Self::tiles).
    ///
    /// `128x64-8x8-2` has 128 pixels by 64 filters, of which each thread sums 8 by 8, and takes 2
    /// terms of four channels in a step.
    pub fn force_tile(&mut self, name: &str) -> Result<(), Error> {
        let refuse = |problem| Error::Tile { name: name.into(), problem };
        let tile: Tile = name.parse().map_err(refuse)?;
        if !tile.fits(&self.device.adapter().limits()) {
            return Err(refuse("it takes more threads or shared memory than the device has"));
        }
        self.tuning.tiles = vec![tile];
        Ok(())
    }

    /// Times a shader of nothing but multiply-adds in `f32`, for about half a second.
    pub fn measure_peak_gflops(&self) -> Result<f64, Error> {
        peak::gflops(&self.device)
    }

    fn compile(&mut self, kernel: Kernel) -> Result<Algorithm, Error> {
        if let Some((_, known)) = self.compiled.iter().find(|(known, _)| *known == kernel) {
            return Ok(known.clone());
        }
        let new = kernel.compile(&self.device)?;
        self.compiled.push((kernel, new.clone()));
        Ok(new)
    }

    /// Two buffers of at least so many `words`. Plans run one after another, so they share them.
    fn scratch(&mut self, words: usize) -> Result<[Tensor; 2], Error> {
        self.scratch.take_if(|[first, _]| first.words() < words);
        Ok(match &mut self.scratch {
            Some(scratch) => scratch.clone(),
            none => none.insert([self.device.tensor(words)?, self.device.tensor(words)?]).clone(),
        })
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
        let compiled = (kernel, self.compile(kernel)?);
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
        VulkanPlan::new(layer, self)
    }

    fn describe(&self, plan: &VulkanPlan) -> String {
        plan.describe()
    }

    fn convolve(
        &mut self,
        plan: &VulkanPlan,
        input: &VulkanTensor,
        residual: Option<&VulkanTensor>,
        output: &mut VulkanTensor,
    ) -> Result<(), conv::Error> {
        plan.shape.check_tensors(input.shape, residual.map(|tensor| tensor.shape), output.shape)?;
        let operands = Operands { input, residual, output, images: input.shape.batch };
        self.enqueue(|sequence, _| plan.record(sequence, operands))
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
