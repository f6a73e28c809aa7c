//! What each rank has to offer: free memory, and speed.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use comm::{Comm, Rank, Room};
use cpu_kernels::{Arena, GROUP_ROWS, Isa, PANEL_ROWS, WeightFormat, Weights};
use graph::{Accelerator, Graph, Program};
use sched::Pool;

use super::split::{GpuOffer, Offer};
use crate::{Error, LoadOptions};

const TRIAL: Duration = Duration::from_millis(50);
/// Speeds that differ by less count as equal, so that noise does not move layers.
const NOISE: f64 = 1.25;

const TRIAL_COLUMNS: usize = 2048;
/// Until it has been timed, a GPU counts as this many CPUs.
const USUAL_GPU_SPEED: f64 = 10.0;
/// A tenth of a GPU's free memory, up to this, is left to its driver and its other users.
const GPU_RESERVE: u64 = 1 << 30;

/// With equal speeds. Collective.
pub(super) fn offers(comm: &Comm, options: &LoadOptions) -> Result<Vec<Offer>, Error> {
    let (given, mut gpus) = (options.memory, gpu_offers(comm, &options.gpus)?);
    let (room, host) = (Room::now(), comm.host_ranks()[0].0 as u64);
    let own = [
        host,
        std::process::id().into(),
        room.memory,
        room.address_space,
        given.unwrap_or(0),
        given.is_some().into(),
        options.gpu_layers.map_or(0, |layers| (layers as u64).saturating_add(1)),
    ];
    let all = comm.all_gather(&own)?;
    let offer = |rank: Rank| {
        let [host, process, memory, address_space, given, is_given, gpu_layers] = all[rank][..]
        else {
            unreachable!("all ranks run this function");
        };
        let neighbours =
            || comm.ranks().filter(|&other| all[other][0] == host && all[other][5] == 0);
        // Ranks that share their memory go by the first of them.
        let (first, memory) = if is_given == 1 {
            (Some(rank), given.min(address_space))
        } else if address_space < memory {
            let processes =
                HashSet::<u64>::from_iter(neighbours().map(|other| all[other][1])).len();
            (
                neighbours().find(|&other| all[other][1] == process),
                address_space.min(memory / processes as u64),
            )
        } else {
            (neighbours().next(), memory)
        };
        let (gpus, gpu_layers) =
            (std::mem::take(&mut gpus[rank.0]), (gpu_layers as usize).checked_sub(1));
        Offer { host: first.unwrap_or(rank).0, memory, speed: 1.0, gpus, gpu_layers }
    };
    Ok(comm.ranks().map(offer).collect())
}

/// For each rank. Collective.
fn gpu_offers(comm: &Comm, gpus: &[Arc<dyn Accelerator>]) -> Result<Vec<Vec<GpuOffer>>, Error> {
    let own = gpus.iter().map(|gpu| {
        let (memory, host) = (gpu.memory()?, comm.host_ranks()[0].0 as u64);
        let [low, high]: [u64; 2] = bytemuck::cast(memory.uuid);
        Ok([host, low, high, memory.free, memory.largest_tensor, memory.is_hosts.into()])
    });
    let all = comm.all_gather(&own.collect::<Result<Vec<_>, Error>>()?)?;
    let listed = Vec::from_iter(all.iter().flatten());
    let offer = |gpu @ &[.., largest_tensor, is_hosts]: &[u64; 6]| {
        let same = || (0..listed.len()).filter(|&at| listed[at][..3] == gpu[..3]);
        let free = same().map(|at| listed[at][3]).min().unwrap_or(0);
        GpuOffer {
            pool: comm.size() + same().next().unwrap_or(0),
            memory: free - GPU_RESERVE.min(free / 10),
            speed: USUAL_GPU_SPEED,
            is_hosts: is_hosts == 1,
            largest_tensor,
        }
    };
    Ok(all.iter().map(|gpus| gpus.iter().map(offer).collect()).collect())
}

/// Sets the speeds of the `offers`, unless all ranks are alike. Collective.
pub(super) fn time(
    comm: &Comm,
    offers: &mut [Offer],
    gpus: &[Arc<dyn Accelerator>],
    (pool, isa): (&mut Pool, Isa),
) -> Result<(), Error> {
    let names = Vec::from_iter(gpus.iter().map(|gpu| gpu.name()));
    let kind = format!("{} {} {isa} {names:?}", comm.host_ranks()[0], pool.threads());
    let kinds = comm.all_gather(kind.as_bytes())?;
    if kinds.iter().all(|other| other == kind.as_bytes()) {
        return Ok(());
    }
    let mut own = vec![measure(pool, isa)?];
    for gpu in gpus {
        own.push(measure_gpu(&**gpu, pool, isa)?);
    }
    let measured = comm.all_gather(&own)?;
    // Ranks of one kind differ only by chance.
    let speeds = Vec::from_iter(comm.ranks().map(|rank| {
        let alike = comm.ranks().filter(|&other| kinds[other] == kinds[rank]);
        let mean = |at: usize| {
            alike.clone().map(|other| measured[other][at]).sum::<f64>()
                / alike.clone().count() as f64
        };
        Vec::from_iter((0..measured[rank].len()).map(mean))
    }));
    let fastest = speeds.iter().flatten().copied().fold(0.0, f64::max);
    for (Offer { speed, gpus, .. }, speeds) in offers.iter_mut().zip(speeds) {
        let slots = [speed].into_iter().chain(gpus.iter_mut().map(|gpu| &mut gpu.speed));
        for (slot, speed) in slots.zip(speeds) {
            *slot = if speed * NOISE > fastest { fastest } else { speed };
        }
    }
    Ok(())
}

/// Panels a second on all threads. The weights are untouched zeros, so they take no memory, and
/// the memory's own speed plays no part.
fn measure(pool: &mut Pool, isa: Isa) -> Result<f64, Error> {
    let panels = 32 * pool.threads();
    let weights = zeros(panels * PANEL_ROWS)?;
    let inputs = vec![0; GROUP_ROWS * weights.format().packed_input_len(TRIAL_COLUMNS)];
    rate(panels, || {
        pool.for_each_range(panels, |panels| {
            for panel in panels {
                let mut sums = [[0.0; PANEL_ROWS]; GROUP_ROWS];
                weights.multiply_panel(isa, panel, &inputs, std::hint::black_box(&mut sums));
            }
        });
        Ok(())
    })
}

/// Likewise, with enough products in a step to hide what starting one costs.
fn measure_gpu(gpu: &dyn Accelerator, pool: &mut Pool, isa: Isa) -> Result<f64, Error> {
    const PRODUCTS: usize = 8;
    let (mut graph, weights) = (Graph::new(isa), Arc::new(zeros(TRIAL_COLUMNS)?));
    let rows = graph.rows(GROUP_ROWS);
    let input = graph.input(rows, TRIAL_COLUMNS);
    let output = (0..PRODUCTS).try_fold(input, |x, _| graph.linear(x, Arc::clone(&weights)))?;
    graph.keep(output);
    let mut program = Program::new(graph, vec![gpu.device()?], pool)?;
    rate(PRODUCTS * TRIAL_COLUMNS / PANEL_ROWS, || Ok(program.run(pool)?))
}

fn zeros(rows: usize) -> Result<Weights, Error> {
    let weights = Weights::zeroed(&mut Arena::new(), WeightFormat::Q8_0, rows, TRIAL_COLUMNS);
    weights.map_err(|_| Error::OutOfMemory("a trial of the rank's speed"))
}

/// Each call of `multiply` does so many `panels`.
fn rate(panels: usize, mut multiply: impl FnMut() -> Result<(), Error>) -> Result<f64, Error> {
    multiply()?;
    let (start, mut done) = (Instant::now(), 0);
    while start.elapsed() < TRIAL {
        multiply()?;
        done += panels;
    }
    Ok(done.max(1) as f64 / start.elapsed().as_secs_f64())
}
