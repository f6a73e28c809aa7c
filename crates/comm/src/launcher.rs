//! Tells whether a launcher started this process, without the 0.3 s that starting MPI costs.

use crate::Rank;

/// What a launcher such as `mpirun` has told this process through its environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// This process's place in the job.
    pub rank: Rank,
}

impl Launch {
    /// `None` for a plain process.
    pub fn detect() -> Option<Self> {
        ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok()?.parse().ok())
            .map(|rank| Self { rank: Rank(rank) })
    }
}
