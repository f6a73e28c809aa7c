//! The `bench` commands. `cargo xtask bench` runs them beside their peers.

mod classify;
mod comm;
mod conv;
mod infer;
mod llm;
mod sched;

use std::time::Instant;

use anyhow::Result;

pub use self::classify::classify;
pub use self::comm::comm;
pub use self::conv::{conv, time_on_devices};
pub use self::infer::infer;
pub use self::llm::llm;
pub use self::sched::sched;

const FEWEST_RUNS: usize = 5;

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// The median of `runs` measurements, of which there is at least one.
fn median_of(runs: usize, measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    std::iter::repeat_with(measure).take(runs).collect::<Result<_>>().map(median)
}

/// The median time of `run`, which is repeated for `at_least` so many seconds.
fn median_seconds(at_least: f64, mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    // Warms the caches and the buffers' pages.
    run()?;
    let (mut times, mut total) = (Vec::new(), 0.0);
    while times.len() < FEWEST_RUNS || total < at_least {
        times.push(seconds(&mut run)?);
        total += times[times.len() - 1];
    }
    Ok(median(times))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
