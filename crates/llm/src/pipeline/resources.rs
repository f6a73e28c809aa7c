//! The memory and the threads that each rank has to offer.

use std::collections::HashSet;
use std::sync::Arc;

use comm::{Comm, Rank, Room};
use graph::Accelerator;

use super::split::{GpuOffer, Offer};
use crate::{Error, LoadOptions};

/// Until it has been timed, a GPU counts as this many CPUs.
const USUAL_GPU_SPEED: f64 = 10.0;
/// A tenth of a GPU's free memory, up to this, is left to its driver and its other users.
const GPU_RESERVE: u64 = 1 << 30;

/// With equal speeds. `taken` is what another model will have of this rank's host and of each of its
/// GPUs. Collective.
pub(super) fn offers(
    comm: &Comm,
    options: &LoadOptions,
    taken: &[u64],
) -> Result<Vec<Offer>, Error> {
    let (given, mut gpus) = (options.memory, gpu_offers(comm, &options.gpus, &taken[1..])?);
    let (room, host) = (Room::now(), comm.host_ranks()[0].0 as u64);
    let own = [
        host,
        std::process::id().into(),
        room.memory.saturating_sub(taken[0]),
        room.address_space.saturating_sub(taken[0]),
        given.unwrap_or(0).saturating_sub(taken[0]),
        given.is_some().into(),
        options.gpu_layers.map_or(0, |layers| (layers as u64).saturating_add(1)),
        options.threads.map_or(1, |threads| threads.get() as u64),
    ];
    let all = comm.all_gather(&own)?;
    let offer = |rank: Rank| {
        let [host, process, memory, address_space, given, is_given, gpu_layers, threads] =
            all[rank][..]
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
        Offer {
            host: first.unwrap_or(rank).0,
            memory,
            threads: threads as usize,
            speed: 1.0,
            gpus,
            gpu_layers,
        }
    };
    Ok(comm.ranks().map(offer).collect())
}

/// For each rank. Collective.
fn gpu_offers(
    comm: &Comm,
    gpus: &[Arc<dyn Accelerator>],
    taken: &[u64],
) -> Result<Vec<Vec<GpuOffer>>, Error> {
    let own = gpus.iter().zip(taken).map(|(gpu, &taken)| {
        let (memory, host) = (gpu.memory()?, comm.host_ranks()[0].0 as u64);
        let [low, high]: [u64; 2] = bytemuck::cast(memory.uuid);
        Ok([
            host,
            low,
            high,
            memory.free.saturating_sub(taken),
            memory.largest_tensor,
            memory.is_hosts.into(),
        ])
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
