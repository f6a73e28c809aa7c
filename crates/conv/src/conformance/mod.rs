//! One suite of checks for every backend.
//!
//! [`cases`] are fixed, and quick enough to run on a user's machine. With the feature `proptest`,
//! `arbitrary_case` adds random ones. Outputs are filled with NaN before each run, so that a value
//! which is never written shows.
//!
//! ```
//! use convoy_conv::{Cpu, conformance};
//!
//! let mut cpu = Cpu::new(sched::Pool::new(2.try_into()?)?, cpu_kernels::Isa::from_env()?);
//! for case in conformance::cases().iter().take(3) {
//!     assert!(case.check(&mut cpu)? <= conformance::TOLERANCE);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(any(test, feature = "proptest"))]
mod arbitrary;
mod fixed;

use std::fmt;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

#[cfg(any(test, feature = "proptest"))]
pub use self::arbitrary::{arbitrary_case, arbitrary_shape};
pub use self::fixed::cases;
use crate::reference::{self, relative_error};
use crate::{Activation, Backend, Error, Layer, Pooling, Shape, TensorShape};

/// The largest [relative error](relative_error) that passes.
pub const TOLERANCE: f64 = 1e-4;

/// An operation, and the seed of its random values.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    operation: Operation,
    seed: u64,
    /// Whether a NaN and both infinities are among the inputs.
    non_finite: bool,
    tolerance: f64,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    /// A fused one has a bias, a residual and ReLU.
    Convolution {
        shape: Shape,
        fused: bool,
    },
    MaxPool(Pooling, TensorShape),
    GlobalAveragePool(TensorShape),
}

/// Why a backend did not pass.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// It gave an error.
    #[error(transparent)]
    Backend(#[from] Error),
    /// Its result was further off than the tolerance.
    #[error("the result differs from the reference, with a relative error of {0:.1e}")]
    Differs(f64),
    /// It took a tensor or a slice of the wrong size.
    #[error("an output of the wrong size was not refused")]
    NotRefused,
}

/// Values from -1 to 1, the same for the same `seed`.
pub fn random_values(len: usize, seed: u64) -> Vec<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..len).map(|_| random.random_range(-1.0..1.0)).collect()
}

impl Case {
    /// A convolution, with a bias, a residual and ReLU if it is `fused`.
    pub fn convolution(shape: Shape, fused: bool) -> Self {
        Self::new(Operation::Convolution { shape, fused })
    }

    /// A max pooling of such an `input`.
    pub fn max_pool(pooling: Pooling, input: TensorShape) -> Self {
        Self::new(Operation::MaxPool(pooling, input))
    }

    /// A global average pooling of such an `input`.
    pub fn global_average_pool(input: TensorShape) -> Self {
        Self::new(Operation::GlobalAveragePool(input))
    }

    /// With another limit than [`TOLERANCE`], for a backend that is less precise on purpose.
    pub fn within(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    fn new(operation: Operation) -> Self {
        Self { operation, seed: 0, non_finite: false, tolerance: TOLERANCE }
    }

    /// Runs the case, and returns the largest relative error if that is within the tolerance.
    pub fn check<B: Backend + ?Sized>(&self, backend: &mut B) -> Result<f64, Failure> {
        let error = match self.operation {
            Operation::Convolution { shape, fused } => self.convolve(backend, shape, fused)?,
            Operation::MaxPool(pooling, shape) => {
                let values = self.input(shape);
                let input = uploaded(backend, shape, &values)?;
                let pool =
                    |backend: &mut B, output: &mut _| backend.max_pool(&pooling, &input, output);
                let actual = result(backend, pooling.output(shape)?, pool)?;
                relative_error(&actual, &reference::max_pool(&pooling, shape, &values)?)
            }
            Operation::GlobalAveragePool(shape) => {
                // Values around zero would have a mean too small to compare with.
                let values = Vec::from_iter(self.input(shape).iter().map(|value| value + 1.0));
                let input = uploaded(backend, shape, &values)?;
                let pool =
                    |backend: &mut B, output: &mut _| backend.global_average_pool(&input, output);
                let actual = result(backend, TensorShape { height: 1, width: 1, ..shape }, pool)?;
                relative_error(&actual, &reference::global_average_pool(shape, &values))
            }
        };
        if error <= self.tolerance { Ok(error) } else { Err(Failure::Differs(error)) }
    }

    fn convolve<B: Backend + ?Sized>(
        &self,
        backend: &mut B,
        shape: Shape,
        fused: bool,
    ) -> Result<f64, Failure> {
        let values = self.input(shape.input());
        let filters = random_values(shape.filter().iter().product(), self.seed ^ 1);
        // Above zero, so that ReLU leaves most outputs to be compared.
        let bias = random_values(shape.output().channels, self.seed ^ 2);
        let bias = Vec::from_iter(bias.iter().map(|value| value + 1.0));
        let residual = fused.then(|| random_values(shape.output().values(), self.seed ^ 3));
        let mut layer = Layer::new(shape, &filters)?;
        if fused {
            layer = layer.with_bias(&bias)?.with_activation(Activation::Relu);
        }
        let plan = backend.plan(&layer)?;

        let input = uploaded(backend, shape.input(), &values)?;
        let added = residual
            .as_ref()
            .map(|values| uploaded(backend, shape.output(), values))
            .transpose()?;
        let on_device = result(backend, shape.output(), |backend, output| {
            backend.convolve(&plan, &input, added.as_ref(), output)
        })?;
        let error =
            relative_error(&on_device, &reference::convolve(&layer, &values, residual.as_deref()));

        if self.non_finite {
            return Ok(error);
        }
        // The same plan again, on other values and another batch, from host memory.
        let batch =
            if shape.input().batch > 2 { shape.input().batch - 1 } else { shape.input().batch + 1 };
        let values = random_values(shape.input().with_batch(batch).values(), self.seed ^ 4);
        let mut on_host = vec![f32::NAN; shape.output().with_batch(batch).values()];
        if backend.convolve_host(&plan, &values, &mut on_host[1..]).is_ok() {
            return Err(Failure::NotRefused);
        }
        backend.convolve_host(&plan, &values, &mut on_host)?;
        Ok(error.max(relative_error(&on_host, &reference::convolve(&layer, &values, None))))
    }

    fn input(&self, shape: TensorShape) -> Vec<f32> {
        let mut values = random_values(shape.values(), self.seed);
        if self.non_finite && !values.is_empty() {
            let mut random = Xoshiro256PlusPlus::seed_from_u64(self.seed);
            for odd in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN] {
                values[random.random_range(0..shape.values())] = odd;
            }
        }
        values
    }
}

fn uploaded<B: Backend + ?Sized>(
    backend: &mut B,
    shape: TensorShape,
    values: &[f32],
) -> Result<B::Tensor, Error> {
    let mut tensor = backend.allocate(shape)?;
    backend.upload(values, &mut tensor)?;
    Ok(tensor)
}

/// What `operation` writes into a poisoned tensor, after it has refused one that is too wide.
fn result<B: Backend + ?Sized>(
    backend: &mut B,
    shape: TensorShape,
    operation: impl Fn(&mut B, &mut B::Tensor) -> Result<(), Error>,
) -> Result<Vec<f32>, Failure> {
    let mut too_wide = backend.allocate(TensorShape { width: shape.width + 1, ..shape })?;
    if operation(backend, &mut too_wide).is_ok() {
        return Err(Failure::NotRefused);
    }
    let mut values = vec![f32::NAN; shape.values()];
    let mut output = uploaded(backend, shape, &values)?;
    operation(backend, &mut output)?;
    values.fill(f32::MAX);
    backend.download(&output, &mut values)?;
    Ok(values)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.operation {
            Operation::Convolution { shape, fused } => {
                write!(f, "convolution of {shape}{}", if fused { ", fused" } else { "" })?;
            }
            Operation::MaxPool(_, shape) => write!(f, "max pooling of {shape}")?,
            Operation::GlobalAveragePool(shape) => write!(f, "average pooling of {shape}")?,
        }
        f.write_str(if self.non_finite { ", with NaN and infinities" } else { "" })
    }
}
