//! The pool's cost for each job beside rayon's, and its balance beside a static split.

use std::hint::black_box;
use std::num::NonZeroU16;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rayon::prelude::*;
use sched::Pool;
use serde_json::json;

use super::{median, median_of, seconds};
use crate::console;
use crate::launch::RankContext;

const RUNS: usize = 15;
const CHUNKS: usize = 64;
const EMPTY_JOBS: usize = 5000;
const UNITS_PER_THREAD: usize = 1024;
const UNIT: Duration = Duration::from_micros(10);
/// The slow worker runs at half speed.
const SLOWDOWN: f64 = 2.0;

pub fn sched(rank: &RankContext) -> Result<()> {
    let mut pool = rank.pool()?;
    if !rank.is_root() {
        return Ok(());
    }
    let threads = pool.threads();
    let [job_us, rayon_job_us, rayon_merged_job_us] = empty_job_us(threads)?;
    let stealing = time_over_ideal(&mut pool)?;
    // With one chunk for each thread, there is nothing left to steal.
    let fixed = time_over_ideal(&mut Pool::with_multiplier(threads.try_into()?, NonZeroU16::MIN)?)?;
    if rank.flags.json {
        return console::print_json(&json!({
            "threads": threads,
            "job_us": job_us,
            "rayon_job_us": rayon_job_us,
            "rayon_merged_job_us": rayon_merged_job_us,
            "stealing_over_ideal": stealing,
            "static_over_ideal": fixed,
        }));
    }
    console::print(format_args!(
        "an empty job of {CHUNKS} chunks on {threads} thread(s)\n  \
           convoy         {job_us:.2} µs\n  \
           rayon          {rayon_job_us:.2} µs ({rayon_merged_job_us:.2} if it may merge them)\n\
         with one worker at half speed, time over the ideal\n  \
           work stealing  {stealing:.3}\n  \
           static split   {fixed:.3}\n"
    ))
}

/// In turn: ours, rayon's, and rayon's when it may merge the chunks into as few as it likes.
fn empty_job_us(threads: usize) -> Result<[f64; 3]> {
    let multiplier = u16::try_from(CHUNKS.div_ceil(threads))?.try_into()?;
    let mut pool = Pool::with_multiplier(threads.try_into()?, multiplier)?;
    let peer = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let time = |job: &mut dyn FnMut()| {
        // Lets the other pool's workers fall asleep.
        thread::sleep(Duration::from_millis(5));
        let start = Instant::now();
        (0..EMPTY_JOBS).for_each(|_| job());
        start.elapsed().as_secs_f64() * 1e6 / EMPTY_JOBS as f64
    };
    let rayon = |most_in_one| {
        let chunks = || (0..CHUNKS).into_par_iter().with_max_len(most_in_one);
        peer.install(|| time(&mut || chunks().for_each(|chunk| _ = black_box(chunk))))
    };
    let runs = Vec::from_iter((0..RUNS).map(|_| {
        let ours = time(&mut || pool.for_each_range(CHUNKS, |range| _ = black_box(range)));
        [ours, rayon(1), rayon(CHUNKS)]
    }));
    Ok([0, 1, 2].map(|which| median(runs.iter().map(|run| run[which]).collect())))
}

/// The ideal has all workers busy until the same instant.
fn time_over_ideal(pool: &mut Pool) -> Result<f64> {
    let units = UNITS_PER_THREAD * pool.threads();
    let ideal = UNIT.as_secs_f64() * units as f64 / (pool.threads() as f64 - 1.0 + 1.0 / SLOWDOWN);
    let mut unit_times = pool.scratch(|| UNIT);
    unit_times.iter_mut().last().into_iter().for_each(|time| *time = UNIT.mul_f64(SLOWDOWN));
    let mut job = || {
        pool.for_each_range_with(&mut unit_times, units, |unit_time, range| {
            let end = Instant::now() + *unit_time * range.len() as u32;
            while Instant::now() < end {}
        });
        Ok(())
    };
    Ok(median_of(RUNS, || seconds(&mut job))? / ideal)
}
