//! Short trials of each rank's speed.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use comm::{Comm, Rank};
use cpu_kernels::{Arena, Floats, GROUP_ROWS, Isa, PANEL_ROWS, WeightFormat, Weights};
use graph::{Accelerator, Graph, Program};
use sched::Pool;

use super::forecast::Work;
use super::split::Offer;
use crate::Error;

const TRIAL: Duration = Duration::from_millis(25);
/// Speeds that differ by less count as equal, so that noise does not move layers.
const NOISE: f64 = 1.25;
const TRIAL_COLUMNS: usize = 2048;
/// More than most processors' caches hold.
const MOST_READ: u64 = 128 << 20;
const READ_CHUNK: usize = 1 << 16;

/// Of the device that should have most of a rank's layers, while all ranks work.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// In a second.
    pub multiplications: f64,
    pub bytes: f64,
    /// How many times as fast it is while its host's other ranks wait.
    pub gain_alone: f64,
    pub host: usize,
    pub is_gpu: bool,
}

impl Pace {
    pub fn seconds(&self, work: Work, rows: f64) -> f64 {
        (work.bytes / self.bytes).max(rows * work.multiplications / self.multiplications)
    }
}

/// A device's multiplications and bytes in a second, and its gain when alone.
type Rates = [f64; 3];

/// Sets the speeds of the `offers`. This rank will have about `weight_bytes`. Collective.
pub(super) fn time(
    comm: &Comm,
    offers: &mut [Offer],
    gpus: &[Arc<dyn Accelerator>],
    (pool, isa): (&mut Pool, Isa),
    weight_bytes: u64,
) -> Result<Vec<Pace>, Error> {
    let (names, host) = (Vec::from_iter(gpus.iter().map(|gpu| gpu.name())), comm.host_ranks()[0]);
    let kinds = comm.all_gather(format!("{host} {} {isa} {names:?}", pool.threads()).as_bytes())?;
    let mut own = vec![try_cpu(comm, pool, isa, weight_bytes)?];
    for gpu in gpus {
        own.push(try_gpu(&**gpu, pool, isa)?);
    }
    let (measured, hosts) = (comm.all_gather(&own)?, comm.all_gather(&[host.0])?);
    // Ranks of one kind differ only by chance.
    let mean = |rank: Rank, device: usize, figure: usize| {
        let alike = || comm.ranks().filter(|&other| kinds[other] == kinds[rank]);
        alike().map(|other| measured[other][device][figure]).sum::<f64>() / alike().count() as f64
    };
    let devices = comm.ranks().flat_map(|rank| (0..measured[rank].len()).map(move |at| (rank, at)));
    let fastest = [0, 1].map(|figure| {
        devices.clone().map(|(rank, device)| mean(rank, device, figure)).fold(0.0, f64::max)
    });
    let level = |rank, device, figure: usize| match mean(rank, device, figure) {
        rate if rate * NOISE > fastest[figure] => fastest[figure],
        rate => rate,
    };
    let paces = comm.ranks().zip(offers).map(|(rank, offer)| {
        let speeds =
            [&mut offer.speed].into_iter().chain(offer.gpus.iter_mut().map(|it| &mut it.speed));
        speeds.enumerate().for_each(|(device, speed)| *speed = level(rank, device, 0));
        let (is_gpu, host) = (offer.is_on_gpus(), hosts[rank][0]);
        let [multiplications, bytes] = [0, 1].map(|figure| level(rank, is_gpu.into(), figure));
        Pace { multiplications, bytes, gain_alone: measured[Rank(host)][0][2], host, is_gpu }
    });
    Ok(paces.collect())
}

/// Only a host's first rank tries how it does alone. Collective.
fn try_cpu(comm: &Comm, pool: &mut Pool, isa: Isa, weight_bytes: u64) -> Result<Rates, Error> {
    let len = (weight_bytes.min(MOST_READ) as usize / size_of::<f32>()).max(1);
    let mut memory = Floats::zeroed(len).map_err(|_| NO_ROOM)?;
    pool.for_each_chunk(&mut memory, READ_CHUNK, |_, chunk| chunk.fill(1.0));
    let mut read = |pool: &mut Pool| {
        rate(len * size_of::<f32>(), || {
            pool.for_each_chunk(&mut memory, READ_CHUNK, |_, chunk| {
                black_box(chunk.iter().fold(0, |all, value| all ^ value.to_bits()));
            });
            Ok(())
        })
    };
    comm.barrier()?;
    let (together, multiplications) = (read(pool)?, multiply(pool, isa)?);
    comm.barrier()?;
    let is_first_of_many = comm.host_ranks().len() > 1 && comm.host_ranks()[0] == comm.rank();
    let alone = if is_first_of_many { read(pool)? } else { together };
    Ok([multiplications, together, (alone / together).max(1.0)])
}

/// On all threads. The weights are untouched zeros, so the memory's own speed plays no part.
fn multiply(pool: &mut Pool, isa: Isa) -> Result<f64, Error> {
    let panels = 32 * pool.threads();
    let weights = zeros(panels * PANEL_ROWS)?;
    let inputs = vec![0; GROUP_ROWS * weights.format().packed_input_len(TRIAL_COLUMNS)];
    rate(GROUP_ROWS * weights.rows() * TRIAL_COLUMNS, || {
        pool.for_each_range(panels, |panels| {
            for panel in panels {
                let mut sums = [[0.0; PANEL_ROWS]; GROUP_ROWS];
                weights.multiply_panel(isa, panel, &inputs, black_box(&mut sums));
            }
        });
        Ok(())
    })
}

/// With enough products in a step to hide what starting one costs.
fn try_gpu(gpu: &dyn Accelerator, pool: &mut Pool, isa: Isa) -> Result<Rates, Error> {
    const PRODUCTS: usize = 8;
    const WEIGHTS: usize = PRODUCTS * TRIAL_COLUMNS * TRIAL_COLUMNS;
    let (mut graph, weights) = (Graph::new(isa), Arc::new(zeros(TRIAL_COLUMNS)?));
    let rows = graph.rows(GROUP_ROWS);
    let input = graph.input(rows, TRIAL_COLUMNS);
    let output = (0..PRODUCTS).try_fold(input, |x, _| graph.linear(x, Arc::clone(&weights)))?;
    graph.keep(output);
    let mut program = Program::new(graph, vec![gpu.device()?], pool)?;
    let multiplications = rate(GROUP_ROWS * WEIGHTS, || Ok(program.run(pool)?))?;
    // A weight is about a byte.
    program.set_rows(rows, 1)?;
    Ok([multiplications, rate(WEIGHTS, || Ok(program.run(pool)?))?, 1.0])
}

const NO_ROOM: Error = Error::OutOfMemory("a trial of the rank's speed");

fn zeros(rows: usize) -> Result<Weights, Error> {
    Weights::zeroed(&mut Arena::new(), WeightFormat::Q8_0, rows, TRIAL_COLUMNS).map_err(|_| NO_ROOM)
}

/// Units a second, where each call of `work` does so many. The median ignores an interruption.
fn rate(units: usize, mut work: impl FnMut() -> Result<(), Error>) -> Result<f64, Error> {
    work()?;
    let (trial, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || trial.elapsed() < TRIAL {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(units as f64 / times[(times.len() - 1) / 2].as_secs_f64().max(1e-9))
}
