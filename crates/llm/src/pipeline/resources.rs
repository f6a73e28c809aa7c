//! What each rank has to offer: free memory, and speed.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use comm::{Comm, Rank, Room};
use cpu_kernels::{Arena, GROUP_ROWS, Isa, PANEL_ROWS, WeightFormat, Weights};
use sched::Pool;

use super::split::Offer;
use crate::Error;

const TRIAL: Duration = Duration::from_millis(50);
/// Speeds that differ by less count as equal, so that noise does not move layers.
const NOISE: f64 = 1.25;

/// With equal speeds. Collective.
pub(super) fn offers(comm: &Comm, given: Option<u64>) -> Result<Vec<Offer>, Error> {
    let (room, host) = (Room::now(), comm.host_ranks()[0].0 as u64);
    let own = [
        host,
        std::process::id().into(),
        room.memory,
        room.address_space,
        given.unwrap_or(0),
        given.is_some().into(),
    ];
    let all = comm.all_gather(&own)?;
    let offer = |rank: Rank| {
        let [host, process, memory, address_space, given, is_given] = all[rank][..] else {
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
        Offer { host: first.unwrap_or(rank).0, memory, speed: 1.0 }
    };
    Ok(comm.ranks().map(offer).collect())
}

/// Each rank's speed, in any unit. Collective.
pub(super) fn speeds(comm: &Comm, pool: &mut Pool, isa: Isa) -> Result<Vec<f64>, Error> {
    let kind = format!("{} {} {isa}", comm.host_ranks()[0], pool.threads());
    let kinds = comm.all_gather(kind.as_bytes())?;
    if kinds.iter().all(|other| other == kind.as_bytes()) {
        return Ok(vec![1.0; comm.size()]);
    }
    let measured = comm.all_gather(&[measure(pool, isa)?])?;
    // Ranks of one kind differ only by chance.
    let speeds = Vec::from_iter(comm.ranks().map(|rank| {
        let alike = comm.ranks().filter(|&other| kinds[other] == kinds[rank]);
        alike.clone().map(|other| measured[other][0]).sum::<f64>() / alike.count() as f64
    }));
    let fastest = speeds.iter().copied().fold(0.0, f64::max);
    Ok(speeds.iter().map(|&speed| if speed * NOISE > fastest { fastest } else { speed }).collect())
}

/// Products a second on all threads. The weights are untouched zeros, so they take no memory, and
/// the memory's own speed plays no part.
fn measure(pool: &mut Pool, isa: Isa) -> Result<f64, Error> {
    let (format, panels, columns) = (WeightFormat::Q8_0, 32 * pool.threads(), 2048);
    let weights = Weights::zeroed(&mut Arena::new(), format, panels * PANEL_ROWS, columns);
    let weights = weights.map_err(|_| Error::OutOfMemory("a trial of the rank's speed"))?;
    let inputs = vec![0; GROUP_ROWS * format.packed_input_len(columns)];
    let mut multiply = || {
        pool.for_each_range(panels, |panels| {
            for panel in panels {
                let mut sums = [[0.0; PANEL_ROWS]; GROUP_ROWS];
                weights.multiply_panel(isa, panel, &inputs, std::hint::black_box(&mut sums));
            }
        });
    };
    multiply();
    let (start, mut done) = (Instant::now(), 0);
    while start.elapsed() < TRIAL {
        multiply();
        done += panels;
    }
    Ok(done.max(1) as f64 / start.elapsed().as_secs_f64())
}
