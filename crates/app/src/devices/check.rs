//! The conformance cases and a short timing, on one device.

use anyhow::{Result, ensure};
use backends::Opened;
use backends::graph::op::Op;
use backends::graph::{self, Device};
use conv::conformance::{self, Case, Failure};
use conv::{AnyBackend, Geometry, Shape};
use cpu_kernels::Isa;
use serde::{Deserialize, Serialize};

use crate::bench::time_on_devices;
use crate::cli::{DevicesArgs, Part};

const TIMING_SECONDS: f64 = 0.3;

#[derive(Default, Serialize, Deserialize)]
pub struct Check {
    /// Without those that `--algorithm` does not apply to.
    pub cases: usize,
    pub passed: usize,
    /// Among the cases that passed.
    pub largest_error: f64,
    /// Of [`timed_shape`].
    pub gflops: Option<f64>,
    pub peak_gflops: Option<f64>,
    pub failures: Vec<String>,
}

pub fn timed_shape() -> Shape {
    let geometry = Geometry::default().with_padding([1; 2]);
    Shape::new([2, 64, 56, 56], [64, 64, 3, 3], geometry).expect("the sizes fit")
}

/// The suite has up to three neighbouring cases of each shape, which share their compiled kernel.
fn cases(Part { number, of }: Part) -> Vec<Case> {
    conformance::cases().chunks(3).skip(number - 1).step_by(of).flatten().copied().collect()
}

impl Check {
    /// A device that did not open passes nothing.
    pub fn of(opened: Result<Opened, backends::Error>, tolerance: f64, args: &DevicesArgs) -> Self {
        let cases = Vec::from_iter(cases(args.part).into_iter().map(|case| case.within(tolerance)));
        let mut check = Self { cases: cases.len(), ..Self::default() };
        let is_timed =
            args.tile.is_empty() && args.device.as_ref().is_none_or(|it| it.algorithm().is_none());
        let outcome = opened.map_err(anyhow::Error::from).and_then(|opened| {
            if let (true, Opened::Vulkan(backend)) = (is_timed, &opened) {
                check.peak_gflops = Some(backend.measure_peak_gflops()?);
            }
            check.run(opened.into_backend(), &cases, is_timed)
        });
        check.failures.extend(outcome.err().map(|error| format!("{error:#}")));
        check
    }

    /// The graph's suites, each on its own device: that of language models, without the operations of
    /// images, and that of networks. `slack` is added to each tolerance.
    pub fn of_transformers(
        devices: Result<[Box<dyn Device>; 2]>,
        slack: f64,
        Part { number, of }: Part,
    ) -> Self {
        let mut check = Self::default();
        let outcome = devices.and_then(|mut devices| {
            let isa = Isa::from_env()?;
            let mut suites =
                [graph::conformance::cases(isa), graph::conformance::network_cases(isa)];
            let is_of_images = |op: &Op| matches!(op, Op::Convolution(_) | Op::MaxPool(_));
            suites[0].retain(|case| !case.operations().iter().any(is_of_images));
            let all = (0..2).flat_map(|at| suites[at].iter().map(move |case| (at, case)));
            for (at, case) in all.skip(number - 1).step_by(of) {
                check.cases += 1;
                match case.check(&mut *devices[at], slack) {
                    Ok(Some(error)) => check.pass(error),
                    Ok(None) => check.failures.push(format!("{case}: it lacks the operations")),
                    Err(failure) => check.failures.push(format!("{case}: {failure}")),
                }
            }
            ensure!(check.cases > 0, "this --part has none of the cases");
            Ok(())
        });
        check.failures.extend(outcome.err().map(|error| format!("{error:#}")));
        check
    }

    fn pass(&mut self, error: f64) {
        self.passed += 1;
        self.largest_error = self.largest_error.max(error);
    }

    fn run(&mut self, mut backend: AnyBackend, cases: &[Case], is_timed: bool) -> Result<()> {
        ensure!(!cases.is_empty(), "this --part has none of the cases");
        for case in cases {
            match case.check(&mut *backend) {
                Ok(error) => self.pass(error),
                Err(Failure::Backend(conv::Error::NotApplicable(_))) => self.cases -= 1,
                Err(failure) => self.failures.push(format!("{case}: {failure}")),
            }
        }
        ensure!(self.cases > 0, "--algorithm applies to none of the cases in this --part");
        if is_timed {
            let timing = time_on_devices(timed_shape(), vec![backend.into()], TIMING_SECONDS)?;
            self.gflops = Some(timing.gflops);
        }
        Ok(())
    }
}
