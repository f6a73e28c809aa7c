//! The `bench` commands. `cargo xtask bench` runs them beside their peers.

mod comm;
mod conv;
mod llm;
mod sched;

use std::time::Instant;

use anyhow::Result;

pub use self::comm::comm;
pub use self::conv::{conv, time_on_devices};
pub use self::llm::llm;
pub use self::sched::sched;

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// The median of `runs` measurements, of which there is at least one.
fn median_of(runs: usize, measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    std::iter::repeat_with(measure).take(runs).collect::<Result<_>>().map(median)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
