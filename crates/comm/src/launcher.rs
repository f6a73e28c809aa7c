//! Tells whether a launcher started this process, without the 0.3 s that starting MPI costs.

use crate::Rank;

/// What a launcher such as `mpirun` has told this process through its environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    /// This process's place in the job.
    pub rank: Rank,
    /// The number of ranks, if the launcher tells.
    pub size: Option<usize>,
    /// What started the job.
    pub launcher: Launcher,
}

/// A program that starts ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Launcher {
    /// Open MPI's `mpirun`.
    OpenMpi,
    /// The `mpiexec` of MPICH and its relatives.
    Hydra,
    /// Slurm's `srun`.
    Slurm,
    /// Any other that speaks PMI or PMIx.
    Other,
}

impl Launch {
    /// `None` for a plain process. A batch script's or a one-task shell's commands are plain,
    /// unless Slurm has set up MPI for them. Those typed into the shell of `srun --pty` always are.
    pub fn detect() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok()?.parse().ok(), shares_process_group)
    }

    fn from_variables(
        number: impl Fn(&str) -> Option<usize>,
        is_own_group: fn(usize) -> bool,
    ) -> Option<Self> {
        let launch = |launcher, rank, size| {
            Some(Self { rank: Rank(number(rank)?), size: number(size), launcher })
        };
        let pmi_rank = number("PMIX_RANK").or(number("PMI_RANK"));
        let is_step = |step: &Self| step.size.is_some_and(|size| size > 1 || pmi_rank.is_some());
        // Task 0 gets the terminal. An interactive shell starts each command as a process group of its
        // own, which tells that from the task itself and from a script's commands.
        let is_typed = number("SLURM_PTY_PORT").is_some()
            && number("SLURM_PROCID") == Some(0)
            && !number("SLURM_TASK_PID").is_some_and(is_own_group);
        let of_slurm_or_other = launch(Launcher::Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
            .filter(is_step)
            .or(launch(Launcher::Other, "PMIX_RANK", "PMIX_SIZE"))
            .or(launch(Launcher::Other, "PMI_RANK", "PMI_SIZE"));
        // Inside Slurm, the first two start their helpers with `srun`, whose variables ranks
        // inherit.
        launch(Launcher::OpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
            .or(number("MPI_LOCALNRANKS").and(launch(Launcher::Hydra, "PMI_RANK", "PMI_SIZE")))
            .or(number("MPI_LOCALNRANKS").and(launch(Launcher::Hydra, "PMI_ID", "PMI_SIZE")))
            .or(of_slurm_or_other.filter(|_| !is_typed))
    }
}

fn shares_process_group(process: usize) -> bool {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Pid, getpgid, getpgrp};
        let process = i32::try_from(process).ok().and_then(Pid::from_raw);
        process.is_some_and(|process| getpgid(Some(process)) == Ok(getpgrp()))
    }
    #[cfg(not(target_os = "linux"))]
    (process == std::process::id() as usize)
}

#[cfg(test)]
mod tests {
    use super::{Launch, Launcher::*};

    #[test]
    fn the_innermost_launcher_counts() {
        let step = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
        let terminal = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=9";
        for (variables, expected) in [
            ("HOME=0", None),
            ("SLURM_PROCID=0 SLURM_NTASKS=4", None),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", None),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", Some((Slurm, 0, Some(1)))),
            (step, Some((Slurm, 1, Some(2)))),
            (&format!("{step} PMI_RANK=1 PMI_SIZE=2"), Some((Slurm, 1, Some(2)))),
            (&format!("{step} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALNRANKS=4"), Some((Hydra, 5, Some(8)))),
            (
                &format!("{step} PMIX_RANK=5 OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8"),
                Some((OpenMpi, 5, Some(8))),
            ),
            (&format!("{terminal} SLURM_TASK_PID=8"), None),
            (&format!("{terminal} SLURM_TASK_PID=8 PMIX_RANK=0"), None),
            (&format!("{terminal} SLURM_TASK_PID=7"), Some((Slurm, 0, Some(4)))),
            (&format!("{terminal} OMPI_COMM_WORLD_RANK=1"), Some((OpenMpi, 1, None))),
            (&format!("{step} SLURM_PTY_PORT=9"), Some((Slurm, 1, Some(2)))),
            ("PMIX_RANK=3", Some((Other, 3, None))),
        ] {
            let number = |name: &str| {
                let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
                pairs.find(|(known, _)| *known == name)?.1.parse().ok()
            };
            let launch = Launch::from_variables(number, |task| task == 7);
            assert_eq!(launch.map(|it| (it.launcher, it.rank.0, it.size)), expected, "{variables}");
        }
    }
}
