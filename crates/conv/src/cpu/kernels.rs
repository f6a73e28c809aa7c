//! The CPU's operations, on memory and threads that the caller owns.

use cpu_kernels::{Curve, Isa};
use sched::Pool;

use super::cost::Machine;
use super::input::Input;
use super::method::{Prepared, Workers};
use super::output::Output;
use super::{Algorithm, CpuOptions, CpuPlan, Layout, choice, pooling};
use crate::{Error, Layer, Pooling, TensorShape};

/// What [`Cpu`](crate::Cpu) computes with, for a caller that has other work for the same pool.
/// Slices hold whole images.
#[derive(Debug)]
pub struct CpuKernels {
    pub(super) machine: Machine,
    workers: Workers,
    /// For pooling.
    partial_sums: Vec<f32>,
}

/// What a convolution reads, and what ends it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Operands<'a> {
    /// The images.
    pub input: &'a [f32],
    /// For each of their channels a factor, as squeeze-and-excitation has. Only some
    /// [layers](Layout::takes_gates) take them.
    pub gates: Option<&'a [f32]>,
    /// Added to the output.
    pub residual: Option<&'a [f32]>,
    /// It follows the layer's own activation.
    pub curve: Option<Curve>,
}

impl<'a> Operands<'a> {
    /// With nothing further.
    pub fn new(input: &'a [f32]) -> Self {
        Self { input, gates: None, residual: None, curve: None }
    }
}

impl CpuKernels {
    /// Each call must be given `pool`, or a smaller one.
    pub fn new(pool: &Pool, isa: Isa) -> Self {
        let (machine, workers) = (Machine::new(isa, pool.threads()), Workers::new(pool));
        Self { machine, workers, partial_sums: Vec::new() }
    }

    /// For the layers that are planned from now on.
    pub fn with_options(mut self, options: CpuOptions) -> Self {
        self.machine.options = options;
        self
    }

    /// As [`Backend::plan`](crate::Backend::plan), for tensors in this `layout`. Channels can be last
    /// wherever that is the [best](Layout::best_for).
    pub fn plan(&self, pool: &mut Pool, layer: &Layer, layout: Layout) -> Result<CpuPlan, Error> {
        let mut machine = self.machine;
        machine.layout = layout;
        let mut prepare =
            |only| choice::fastest(layer.shape(), &machine, only)?.prepare(layer, &machine, pool);
        let fastest = prepare(machine.options.algorithm)?;
        let transforms = matches!(fastest.algorithm, Algorithm::Winograd | Algorithm::Fourier);
        let direct = transforms.then(|| prepare(Some(Algorithm::Direct))).transpose()?;
        let (shape, bias, activation) = (*layer.shape(), layer.bias(), layer.activation());
        Ok(CpuPlan { shape, layout, bias, activation, fastest, direct })
    }

    /// As [`Backend::convolve`](crate::Backend::convolve).
    pub fn convolve(
        &mut self,
        pool: &mut Pool,
        plan: &CpuPlan,
        Operands { input: values, gates, residual, curve }: Operands,
        output: &mut [f32],
    ) -> Result<(), Error> {
        let CpuPlan { shape, layout, ref bias, activation, .. } = *plan;
        let images = shape.input().with_batch(shape.batch_of(values.len(), output.len())?);
        Error::check_len("residual", residual.map_or(output.len(), <[f32]>::len), output.len())?;
        if let Some(gates) = gates {
            let taken = if layout.takes_gates(&shape) { images.batch * images.channels } else { 0 };
            Error::check_len("gates", gates.len(), taken)?;
        }
        let input = Input { values, shape: images, layout, gates };
        let mut run = |prepared: &Prepared| {
            let output = Output::new((output, layout), bias, residual, (activation, curve));
            self.workers.run(pool, self.machine.isa, prepared, input, output)
        };
        let all_finite = run(&plan.fastest)?;
        if let Some(direct) = plan.direct.as_ref().filter(|_| !all_finite) {
            run(direct)?;
        }
        Ok(())
    }

    /// As [`Backend::max_pool`](crate::Backend::max_pool), for an `input` of this `shape`.
    pub fn max_pool(
        &self,
        pool: &mut Pool,
        pooling: &Pooling,
        (shape, layout): (TensorShape, Layout),
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        shape.check_len(input.len())?;
        pooling.output(shape)?.check_len(output.len())?;
        let (axes, isa) = (pooling.axes(shape)?, self.machine.isa);
        match layout {
            Layout::ChannelsFirst => pooling::max(pool, axes, input, output),
            Layout::ChannelsLast => {
                pooling::max_of_pixels(pool, isa, (axes, shape.channels), input, output);
            }
        }
        Ok(())
    }

    /// As [`Backend::global_average_pool`](crate::Backend::global_average_pool), likewise.
    pub fn global_average_pool(
        &mut self,
        pool: &mut Pool,
        (shape, layout): (TensorShape, Layout),
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        shape.check_len(input.len())?;
        TensorShape { height: 1, width: 1, ..shape }.check_len(output.len())?;
        let (isa, sums) = (self.machine.isa, &mut self.partial_sums);
        match layout {
            Layout::ChannelsFirst => {
                pooling::average(pool, shape.height * shape.width, input, output);
            }
            Layout::ChannelsLast => {
                pooling::average_of_pixels(pool, isa, (shape, input), sums, output);
            }
        }
        Ok(())
    }
}
