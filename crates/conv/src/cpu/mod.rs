//! The CPU backend.
//!
//! Tensors are plain NCHW, so host memory needs no conversion. A network's layers can also keep their
//! [channels last](Layout), and are then never transposed. Every algorithm cuts the output into
//! blocks, copies a block's input into the cache in a layout of its own, and then computes the
//! block for one panel of filters after another. A unit of work is one panel of one block. A thread
//! remembers what it has staged, so threads share even a single block without a barrier.
//!
//! | algorithm | lanes span | staging |
//! | --- | --- | --- |
//! | direct, pointwise | neighbouring pixels | shifted copies of each channel, in which each tap's pixels lie at one offset |
//! | the same, with channels last | 16 filters | none, or a padded copy |
//! | depthwise | 16 channels | a transposed, padded patch |
//! | the same, with channels last | 16 channels | none |
//! | Winograd, FFT | 16 channels or filters | transposed and transformed tiles; a stride becomes more channels, and a dilation more tiles |
//!
//! The products prefetch the outputs that they are about to write, the next block's input, and the
//! next filters.

mod blocks;
mod caches;
mod choice;
mod cost;
mod depthwise;
mod direct;
mod input;
mod kernels;
mod layout;
mod method;
mod output;
mod pooling;
mod sliding;
mod transformed;
mod windows;

use std::fmt;

use cpu_kernels::{Floats, Isa};
use sched::Pool;

use self::cost::Machine;
pub use self::kernels::{CpuKernels, Operands};
pub use self::layout::Layout;
use self::method::Prepared;
use crate::{Activation, Backend, Error, Layer, Pooling, Shape, TensorShape};

/// A way in which [`Cpu`] convolves.
///
/// Each has a [relative error](crate::reference::relative_error) of at most 1e-4, and all put NaN
/// and infinity in the same places. The two transforms would spread them over a tile, so a call in
/// which they meet either is computed again with [`Algorithm::Direct`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// A matrix product over shifted copies of the input. It applies to every shape.
    Direct,
    /// A plain matrix product, for 1×1 filters with no stride and no padding.
    Pointwise,
    /// Sixteen channels at once, where each channel has one filter of its own.
    Depthwise,
    /// Winograd's minimal filtering, for up to 5 taps on an axis, or 5 for each step of its stride.
    Winograd,
    /// A fast Fourier transform of overlapping tiles, for large filters.
    Fourier,
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Pointwise => "pointwise",
            Self::Depthwise => "depthwise",
            Self::Winograd => "Winograd",
            Self::Fourier => "FFT",
        })
    }
}

/// How the CPU plans a layer.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CpuOptions {
    /// The one for every layer. By default each gets the one with the lowest estimate.
    pub algorithm: Option<Algorithm>,
    /// Whether a transform, whose filters are several times as large, must gain more to be chosen,
    /// and filters are not rounded up to huge pages. It is for a process that shares its host's memory with others.
    pub saves_memory: bool,
    /// Whether to do without Winograd's largest tiles, whose errors a deep network can carry past 1e-4.
    pub is_precise: bool,
}

/// The backend that runs on a pool's threads. It keeps its working memory from run to run.
#[derive(Debug)]
pub struct Cpu {
    pool: Pool,
    kernels: CpuKernels,
}

/// A tensor of [`Cpu`].
#[derive(Debug)]
pub struct CpuTensor {
    shape: TensorShape,
    values: Floats,
}

/// A plan of [`Cpu`].
#[derive(Debug)]
pub struct CpuPlan {
    shape: Shape,
    layout: Layout,
    bias: Vec<f32>,
    activation: Activation,
    fastest: Prepared,
    /// For when the fastest is a transform, and meets NaN or infinity.
    direct: Option<Prepared>,
}

impl CpuPlan {
    /// The one that was chosen.
    pub fn algorithm(&self) -> Algorithm {
        self.fastest.algorithm
    }
}

impl Cpu {
    /// A backend that picks each layer's algorithm by an estimate of its time.
    pub fn new(pool: Pool, isa: Isa) -> Self {
        Self { kernels: CpuKernels::new(&pool, isa), pool }
    }

    /// Plans every layer with this algorithm, and fails on those that it does not apply to.
    pub fn with_algorithm(mut self, algorithm: Algorithm) -> Self {
        self.kernels.machine.options.algorithm = Some(algorithm);
        self
    }

    /// In place of any before.
    pub fn with_options(mut self, options: CpuOptions) -> Self {
        self.kernels.machine.options = options;
        self
    }

    /// What it was made with.
    pub fn into_parts(self) -> (Pool, Isa, CpuOptions) {
        (self.pool, self.kernels.machine.isa, self.kernels.machine.options)
    }
}

fn zeroed(len: usize) -> Result<Floats, Error> {
    Floats::zeroed(len).map_err(|_| Error::OutOfMemory(len))
}

fn room_for_filters(len: usize, options: CpuOptions) -> Result<Floats, Error> {
    let make = if options.saves_memory { Floats::zeroed_compactly } else { Floats::zeroed };
    make(len).map_err(|_| Error::OutOfMemory(len))
}

impl Backend for Cpu {
    type Tensor = CpuTensor;
    type Plan = CpuPlan;

    fn name(&self) -> String {
        let Machine { isa, threads, .. } = self.kernels.machine;
        format!("CPU ({isa}, {threads} thread{})", if threads == 1 { "" } else { "s" })
    }

    fn allocate(&mut self, shape: TensorShape) -> Result<CpuTensor, Error> {
        shape.check("tensor")?;
        Ok(CpuTensor { shape, values: zeroed(shape.values())? })
    }

    fn upload(&mut self, values: &[f32], tensor: &mut CpuTensor) -> Result<(), Error> {
        tensor.shape.check_len(values.len()).map(|()| tensor.values.copy_from_slice(values))
    }

    fn download(&mut self, tensor: &CpuTensor, values: &mut [f32]) -> Result<(), Error> {
        tensor.shape.check_len(values.len()).map(|()| values.copy_from_slice(&tensor.values))
    }

    fn plan(&mut self, layer: &Layer) -> Result<CpuPlan, Error> {
        self.kernels.plan(&mut self.pool, layer, Layout::ChannelsFirst)
    }

    fn describe(&self, plan: &CpuPlan) -> String {
        plan.fastest.description.clone()
    }

    fn convolve(
        &mut self,
        plan: &CpuPlan,
        input: &CpuTensor,
        residual: Option<&CpuTensor>,
        output: &mut CpuTensor,
    ) -> Result<(), Error> {
        plan.shape.check_tensors(input.shape, residual.map(|tensor| tensor.shape), output.shape)?;
        let residual = residual.map(|tensor| &*tensor.values);
        let operands = Operands { residual, ..Operands::new(&input.values) };
        self.kernels.convolve(&mut self.pool, plan, operands, &mut output.values)
    }

    fn convolve_host(
        &mut self,
        plan: &CpuPlan,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        self.kernels.convolve(&mut self.pool, plan, Operands::new(input), output)
    }

    fn max_pool(
        &mut self,
        pooling: &Pooling,
        input: &CpuTensor,
        output: &mut CpuTensor,
    ) -> Result<(), Error> {
        pooling.check_tensors(input.shape, output.shape)?;
        self.kernels.max_pool(
            &mut self.pool,
            pooling,
            (input.shape, Layout::ChannelsFirst),
            &input.values,
            &mut output.values,
        )
    }

    fn global_average_pool(
        &mut self,
        input: &CpuTensor,
        output: &mut CpuTensor,
    ) -> Result<(), Error> {
        input.shape.check_global_pooling(output.shape)?;
        self.kernels.global_average_pool(
            &mut self.pool,
            (input.shape, Layout::ChannelsFirst),
            &input.values,
            &mut output.values,
        )
    }
}
