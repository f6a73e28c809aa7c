//! Divides a host's cores between its ranks.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use crate::{Comm, Error, Launch, Launcher};

/// How much of its host a rank should use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CoreShare {
    /// The number of threads that this rank can run without crowding the host's other ranks.
    pub threads: NonZeroUsize,
    /// The cores that the launcher could use on this host, but bound no rank to.
    pub idle_cores: usize,
}

impl Comm {
    /// Works out this rank's share of its host, however the launcher bound the ranks. Collective.
    pub fn core_share(&self) -> Result<CoreShare, Error> {
        let allowed = self.all_gather(&allowed_cores(Process::This))?;
        let on_host: Vec<_> = self.host_ranks.iter().map(|&rank| &allowed[rank]).collect();
        let place = self.host_ranks.partition_point(|&rank| rank < self.rank);

        // A container's quota may allow less than the binding does. Then all ranks share it.
        let usable = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let quota = if usable < on_host[place].len() { usable / on_host.len() } else { usable };
        let threads = deal(&on_host)[place].min(quota);

        // Slurm's helper may be allowed on cores that are not the job's.
        let launch = Launch::detect().filter(|launch| launch.launcher != Launcher::Slurm);
        let offered = launch.map(|_| allowed_cores(Process::Parent)).unwrap_or_default();
        let idle = offered.iter().filter(|core| on_host.iter().all(|own| !own.contains(core)));
        Ok(CoreShare {
            threads: NonZeroUsize::new(threads).unwrap_or(NonZeroUsize::MIN),
            idle_cores: idle.count(),
        })
    }
}

/// Gives each core to whichever of the ranks allowed on it has the fewest so far.
fn deal(allowed: &[&[usize]]) -> Vec<usize> {
    let mut counts = vec![0; allowed.len()];
    for core in allowed.iter().copied().flatten().collect::<BTreeSet<_>>() {
        let candidates = (0..allowed.len()).filter(|&rank| allowed[rank].contains(core));
        if let Some(poorest) = candidates.min_by_key(|&rank| counts[rank]) {
            counts[poorest] += 1;
        }
    }
    counts
}

enum Process {
    This,
    Parent,
}

fn allowed_cores(process: Process) -> Vec<usize> {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CpuSet, sched_getaffinity};
        let pid = rustix::process::getppid().filter(|_| matches!(process, Process::Parent));
        if let Ok(set) = sched_getaffinity(pid) {
            return (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect();
        }
    }
    match process {
        Process::This => (0..std::thread::available_parallelism().map_or(1, usize::from)).collect(),
        Process::Parent => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::deal;

    #[test]
    fn cores_are_dealt_to_the_ranks_that_may_use_them() {
        let all: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];
        assert_eq!(deal(&[all, all, all]), [3, 3, 2]);
        assert_eq!(deal(&[&[0], &[1]]), [1, 1]);
        assert_eq!(deal(&[&all[..4], &all[4..], &all[..4]]), [2, 4, 2]);
        assert_eq!(deal(&[&all[..2], &all[..2], &all[..2]]), [1, 1, 0]);
    }
}
