//! Two-dimensional convolution in `f32`, as PyTorch's `conv2d` computes it, and the pooling that
//! image networks put around it.
//!
//! A [`Shape`] is valid once built. A [`Backend`] plans a [`Layer`] once, and runs it many times on
//! tensors that stay on its device. [`Cpu`] is the backend of this crate. [`mod@reference`] is the
//! plain twin of every backend, and [`conformance`] compares the two.
//!
//! ```
//! use convoy_conv::{Backend, Cpu, Geometry, Layer, Shape, cpu_kernels, sched};
//!
//! // One image of 3×3 pixels, under one 2×2 filter that adds up its window.
//! let shape = Shape::new([1, 1, 3, 3], [1, 1, 2, 2], Geometry::default())?;
//! let mut cpu = Cpu::new(sched::Pool::new(2.try_into()?)?, cpu_kernels::Isa::from_env()?);
//! let plan = cpu.plan(&Layer::new(shape, &[1.0; 4])?.with_bias(&[0.5])?)?;
//!
//! let mut output = [0.0; 4];
//! cpu.convolve_host(&plan, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0], &mut output)?;
//! assert_eq!(output, [12.5, 16.5, 24.5, 28.5]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
pub mod conformance;
mod cpu;
mod erased;
mod error;
mod layer;
pub mod reference;
mod shape;

pub use backend::Backend;
pub use cpu::{Algorithm, Cpu, CpuKernels, CpuOptions, CpuPlan, CpuTensor, Layout, Operands};
pub use erased::{AnyBackend, Erased, erase};
pub use error::Error;
pub use layer::{Activation, Layer};
pub use shape::{Axis, Geometry, Pooling, Shape, TensorShape};

// Their types are part of this crate's interface.
pub use {cpu_kernels, sched};
