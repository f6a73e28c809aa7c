//! The conformance cases and a short timing, on one device.

use anyhow::Result;
use conv::{Backend, Geometry, Shape, conformance};
use conv_dist::Device;
use serde::{Deserialize, Serialize};

use crate::bench::time_on_devices;

const TIMING_SECONDS: f64 = 0.3;

#[derive(Default, Serialize, Deserialize)]
pub struct Check {
    pub cases: usize,
    pub passed: usize,
    /// Among the cases that passed.
    pub largest_error: f64,
    /// Of [`timed_shape`].
    pub gflops: Option<f64>,
    pub failures: Vec<String>,
}

pub fn timed_shape() -> Shape {
    let geometry = Geometry::default().with_padding([1; 2]);
    Shape::new([2, 64, 56, 56], [64, 64, 3, 3], geometry).expect("the sizes fit")
}

impl Check {
    /// A device that did not open passes nothing.
    pub fn of(backend: Result<impl Backend + 'static>, tolerance: f64) -> Self {
        let mut check = Self { cases: conformance::cases().len(), ..Self::default() };
        if let Err(error) = backend.and_then(|backend| check.run(backend, tolerance)) {
            check.failures.push(format!("{error:#}"));
        }
        check
    }

    fn run(&mut self, mut backend: impl Backend + 'static, tolerance: f64) -> Result<()> {
        for case in conformance::cases() {
            match case.within(tolerance).check(&mut backend) {
                Ok(error) => {
                    self.passed += 1;
                    self.largest_error = self.largest_error.max(error);
                }
                Err(failure) => self.failures.push(format!("{case}: {failure}")),
            }
        }
        let timing = time_on_devices(timed_shape(), vec![Device::new(backend)], TIMING_SECONDS)?;
        self.gflops = Some(timing.gflops);
        Ok(())
    }
}
