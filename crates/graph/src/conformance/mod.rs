//! One suite that holds every operation, on every device that claims it, to a plain f64 reference.
//!
//! A case is a small graph with random inputs and weights. The reference runs it as it was built.
//! The device runs it after the passes, so fused operations are covered too, and with several
//! numbers of rows.
//!
//! ```
//! use convoy_graph::cpu_kernels::Isa;
//! use convoy_graph::{Cpu, conformance};
//!
//! let isa = Isa::from_env()?;
//! for case in conformance::cases(isa).iter().take(3) {
//!     assert!(case.check(&mut Cpu::new(isa), 0.0)?.is_some());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod array_cases;
mod array_reference;
mod cases;
mod reference;

use std::fmt;
use std::num::NonZeroUsize;

use conv::reference::relative_error;
use sched::Pool;

pub use self::array_cases::{array_cases, network_cases};
pub use self::cases::cases;
use self::reference::Reference;
use crate::op::Op;
use crate::{Device, Error, Graph, Program, Rows, Tensor, passes};

/// The slack for a device that may multiply in f16, as GPUs do.
pub const F16_SLACK: f64 = 3e-3;

/// A graph, and what it is given in each of its runs.
#[derive(Debug)]
pub struct Case {
    name: String,
    graph: Graph,
    outputs: Vec<Tensor<f32>>,
    runs: Vec<Run>,
    tolerance: f64,
}

#[derive(Clone, Debug, Default)]
struct Run {
    counts: Vec<(Rows, usize)>,
    floats: Vec<(Tensor<f32>, Vec<f32>)>,
    integers: Vec<(Tensor<u32>, Vec<u32>)>,
}

/// Why a device did not pass.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// It gave an error.
    #[error(transparent)]
    Device(#[from] Error),
    /// Its result was further off than the tolerance.
    #[error("the result differs from the reference, with a relative error of {0:.1e}")]
    Differs(f64),
}

impl Case {
    /// The operations that it runs, once they are fused.
    pub fn operations(&self) -> Vec<Op> {
        let mut graph = self.graph.clone();
        graph.fuse();
        let all = passes::order(&graph).into_iter().map(|id| graph.nodes[id].op.clone());
        all.filter(|op| !op.is_transfer()).collect()
    }

    /// Returns the largest relative error, or `None` if `device` claims none of the operations.
    /// `slack` is added to the case's tolerance, for a device that is less precise on purpose.
    pub fn check(&self, device: &mut dyn Device, slack: f64) -> Result<Option<f64>, Failure> {
        if !self.operations().iter().any(|op| device.supports(op)) {
            return Ok(None);
        }
        self.check_on(vec![device], slack).map(Some)
    }

    /// Likewise with no device. The host has passes of its own.
    pub fn check_host(&self) -> Result<f64, Failure> {
        self.check_on(Vec::new(), 0.0)
    }

    fn check_on(&self, devices: Vec<&mut dyn Device>, slack: f64) -> Result<f64, Failure> {
        let mut pool = Pool::new(NonZeroUsize::MIN.saturating_add(1)).map_err(Error::Thread)?;
        let mut program = Program::new(self.graph.clone(), devices, &mut pool)?;
        let (mut reference, mut worst) = (Reference::new(&self.graph), 0.0_f64);
        for run in &self.runs {
            run.counts.iter().try_for_each(|&(rows, count)| program.set_rows(rows, count))?;
            for (input, values) in &run.floats {
                program.values_mut(*input).copy_from_slice(values);
            }
            for (input, values) in &run.integers {
                program.values_mut(*input).copy_from_slice(values);
            }
            program.run(&mut pool)?;
            let expected = reference.run(run)?;
            for &output in &self.outputs {
                worst = worst.max(relative_error(program.values(output), &expected[output.node]));
            }
        }
        if worst <= self.tolerance + slack { Ok(worst) } else { Err(Failure::Differs(worst)) }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.name)
    }
}
