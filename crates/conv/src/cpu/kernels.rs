//! The CPU's operations, on memory and threads that the caller owns.

use cpu_kernels::Isa;
use sched::Pool;

use super::cost::Machine;
use super::method::{Prepared, Workers};
use super::output::{LastStep, Output};
use super::{Algorithm, CpuOptions, CpuPlan, choice, pooling};
use crate::{Error, Layer, Pooling, TensorShape};

/// What [`Cpu`](crate::Cpu) computes with, for a caller that has other work for the same pool.
/// Slices hold whole images, in NCHW order.
#[derive(Debug)]
pub struct CpuKernels {
    pub(super) machine: Machine,
    workers: Workers,
}

impl CpuKernels {
    /// Each call must be given `pool`, or a smaller one.
    pub fn new(pool: &Pool, isa: Isa) -> Self {
        let (machine, workers) = (Machine::new(isa, pool.threads()), Workers::new(pool));
        Self { machine, workers }
    }

    /// For the layers that are planned from now on.
    pub fn with_options(mut self, options: CpuOptions) -> Self {
        self.machine.options = options;
        self
    }

    /// As [`Backend::plan`](crate::Backend::plan).
    pub fn plan(&self, pool: &mut Pool, layer: &Layer) -> Result<CpuPlan, Error> {
        let machine = self.machine;
        let mut prepare =
            |only| choice::fastest(layer.shape(), &machine, only)?.prepare(layer, &machine, pool);
        let fastest = prepare(machine.options.algorithm)?;
        let transforms = matches!(fastest.algorithm, Algorithm::Winograd | Algorithm::Fourier);
        let direct = transforms.then(|| prepare(Some(Algorithm::Direct))).transpose()?;
        let (shape, bias, activation) = (*layer.shape(), layer.bias(), layer.activation());
        Ok(CpuPlan { shape, bias, activation, fastest, direct })
    }

    /// As [`Backend::convolve`](crate::Backend::convolve).
    pub fn convolve(
        &mut self,
        pool: &mut Pool,
        plan: &CpuPlan,
        input: &[f32],
        residual: Option<&[f32]>,
        output: &mut [f32],
    ) -> Result<(), Error> {
        self.convolve_then(pool, plan, (input, residual), output, None)
    }

    /// Likewise. A `last_step` is given each output once, while that is still in the cache.
    pub fn convolve_then(
        &mut self,
        pool: &mut Pool,
        plan: &CpuPlan,
        (input, residual): (&[f32], Option<&[f32]>),
        output: &mut [f32],
        last_step: Option<LastStep>,
    ) -> Result<(), Error> {
        let batch = plan.shape.batch_of(input.len(), output.len())?;
        Error::check_len("residual", residual.map_or(output.len(), <[f32]>::len), output.len())?;
        let mut run = |prepared: &Prepared| {
            let mut output = Output::new(output, &plan.bias, residual, plan.activation);
            output.last_step = last_step;
            self.workers.run(pool, self.machine.isa, prepared, (input, batch), output)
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
        shape: TensorShape,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        shape.check_len(input.len())?;
        pooling.output(shape)?.check_len(output.len())?;
        pooling::max(pool, pooling.axes(shape)?, input, output);
        Ok(())
    }

    /// As [`Backend::global_average_pool`](crate::Backend::global_average_pool), likewise.
    pub fn global_average_pool(
        &self,
        pool: &mut Pool,
        shape: TensorShape,
        input: &[f32],
        output: &mut [f32],
    ) -> Result<(), Error> {
        shape.check_len(input.len())?;
        TensorShape { height: 1, width: 1, ..shape }.check_len(output.len())?;
        pooling::average(pool, shape.height * shape.width, input, output);
        Ok(())
    }
}
