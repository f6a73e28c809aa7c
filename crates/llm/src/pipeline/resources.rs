//! What each rank has to offer: free memory, and speed.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use comm::{Comm, Rank};
use cpu_kernels::{Arena, GROUP_ROWS, Isa, PANEL_ROWS, WeightFormat, Weights};
use sched::Pool;

use super::split::Offer;
use crate::Error;

/// The share of the free memory that weights and cache may take. The rest is for activations.
const USABLE_MEMORY: f64 = 0.9;
const TRIAL: Duration = Duration::from_millis(50);
/// Speeds that differ by less count as equal, so that noise does not move layers.
const NOISE: f64 = 1.25;

/// With equal speeds. Collective.
pub(super) fn offers(comm: &Comm, given: Option<u64>) -> Result<Vec<Offer>, Error> {
    let free = || free_memory().map_or(u64::MAX, |free| (free as f64 * USABLE_MEMORY) as u64);
    let all = comm.all_gather(&[
        comm.host_ranks()[0].0 as u64,
        given.unwrap_or_else(free),
        given.is_some().into(),
    ])?;
    // A host goes by its first rank, and so does a rank with memory of its own.
    let shares_with = |rank: Rank| {
        comm.ranks().find(|&other| all[other][0] == all[rank][0] && all[other][2] == 0)
    };
    let offer = |rank: Rank| {
        let host = shares_with(rank).filter(|_| all[rank][2] == 0).unwrap_or(rank).0;
        Offer { host, memory: all[rank][1], speed: 1.0 }
    };
    Ok(comm.ranks().map(offer).collect())
}

/// The bytes that this process could still take, or `None` where the system does not tell.
fn free_memory() -> Option<u64> {
    let own_groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits = own_groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, files) = match controllers {
            "" => ("/sys/fs/cgroup", ["memory.max", "anon "]),
            "memory" => ("/sys/fs/cgroup/memory", ["memory.limit_in_bytes", "total_rss "]),
            _ => return None,
        };
        // Slurm and containers set their limits on a group further up.
        Path::new(group)
            .ancestors()
            .filter_map(|group| room_in(&Path::new(root).join(group), files))
            .min()
    });
    let available = number_after(Path::new("/proc/meminfo"), "MemAvailable:");
    limits.chain(available.map(|kibibytes| kibibytes * 1024)).min()
}

/// Cached files are not counted as used, because the system gives them up.
fn room_in(group: &Path, [limit, used]: [&str; 2]) -> Option<u64> {
    let used = number_after(&group.join("memory.stat"), used).unwrap_or(0);
    Some(number_after(&group.join(limit), "")?.saturating_sub(used))
}

fn number_after(file: &Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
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
