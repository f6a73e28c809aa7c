//! How much memory a rank may still take, alone and together with the others on its host.

use std::fmt;
use std::fs;
use std::path::Path;

use crate::{Comm, Error, Rank};

/// The share of what is free that a job may plan with. The rest is for what it does not count.
const USABLE: f64 = 0.9;
/// Memory is mapped in large pieces, and each thread reserves a stack and an arena of the
/// allocator's. That takes address space, though nothing of it is touched.
const RESERVED: u64 = 256 << 20;
const RESERVED_FOR_A_THREAD: u64 = 72 << 20;

/// The bytes that a job may still plan with. What the system does not tell counts as unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Room {
    /// By the system's free memory and any cgroup's limit. The host's ranks share it.
    pub memory: u64,
    /// By `ulimit -v` and `ulimit -d`, which hold for each process and count untouched memory too.
    pub address_space: u64,
}

/// Memory that is needed, and not there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortfall {
    /// In bytes.
    pub needed: u64,
    /// Likewise.
    pub available: u64,
    /// The ranks whose needs were added up.
    pub ranks: usize,
    /// Whether the address space is what is short.
    pub is_of_address_space: bool,
}

impl Room {
    /// For this process, at this moment.
    pub fn now() -> Self {
        let usable =
            |free: Option<u64>| free.map_or(u64::MAX, |free| (free as f64 * USABLE) as u64);
        let threads = std::thread::available_parallelism().map_or(1, |count| count.get() as u64);
        let reserved = RESERVED + threads * RESERVED_FOR_A_THREAD;
        let address_space = free_address_space().map(|free| free - reserved.min(free / 2));
        Self { memory: usable(free_memory(Path::new("/"))), address_space: usable(address_space) }
    }

    /// Fails unless so many `bytes` fit.
    pub fn check(self, bytes: u64) -> Result<(), Shortfall> {
        let (available, is_of_address_space) =
            (self.memory.min(self.address_space), self.address_space < self.memory);
        if bytes <= available {
            return Ok(());
        }
        Err(Shortfall { needed: bytes, available, ranks: 1, is_of_address_space })
    }
}

impl Comm {
    /// Tells whether each rank can take the `bytes` that it names, all at once. Every rank gets the
    /// same answer. Collective.
    pub fn check_memory(&self, bytes: u64) -> Result<Result<(), Shortfall>, Error> {
        let (room, host) = (Room::now(), self.host_ranks[0].0 as u64);
        let all = self.all_gather(&[[
            host,
            std::process::id().into(),
            bytes,
            room.memory,
            room.address_space,
        ]])?;
        let short_on = |rank: Rank| {
            let [host, process, _, memory, address_space] = all[rank][0];
            [(memory, false), (address_space, true)].into_iter().find_map(
                |(available, is_of_address_space)| {
                    let others = all.iter().map(|other| other[0]);
                    let sharing = others
                        .filter(|it| it[0] == host && (!is_of_address_space || it[1] == process));
                    let (needed, ranks) = sharing.fold((0_u64, 0), |(sum, count), it| {
                        (sum.saturating_add(it[2]), count + 1)
                    });
                    (needed > available).then_some(Shortfall {
                        needed,
                        available,
                        ranks,
                        is_of_address_space,
                    })
                },
            )
        };
        Ok(self.ranks().find_map(short_on).map_or(Ok(()), Err))
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [needed, available] = [self.needed, self.available].map(|bytes| match bytes as f64 {
            bytes @ 1e9.. => format!("{:.1} GB", bytes / 1e9),
            bytes => format!("{:.0} MB", bytes / 1e6),
        });
        write!(f, "out of memory: {needed} more are needed")?;
        if self.ranks > 1 {
            write!(f, " by {} ranks of one host", self.ranks)?;
        }
        let limit = if self.is_of_address_space { "left by ulimit" } else { "free" };
        write!(f, ", and {available} are {limit}")
    }
}

impl std::error::Error for Shortfall {}

fn free_address_space() -> Option<u64> {
    let limits =
        [("Max address space", "VmSize:"), ("Max data size", "VmData:")].map(|(limit, used)| {
            let used = number_after(Path::new("/proc/self/status"), used)? * 1024;
            Some(number_after(Path::new("/proc/self/limits"), limit)?.saturating_sub(used))
        });
    limits.into_iter().flatten().min()
}

/// `root` is the file system's.
fn free_memory(root: &Path) -> Option<u64> {
    let own_groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let limits = own_groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, files) = match controllers {
            "" => ("sys/fs/cgroup", ["memory.max", "anon "]),
            "memory" => ("sys/fs/cgroup/memory", ["memory.limit_in_bytes", "total_rss "]),
            _ => return None,
        };
        // Slurm and containers set their limits on a group further up.
        Path::new(group)
            .ancestors()
            .filter_map(|group| room_in(&root.join(mount).join(group), files))
            .min()
    });
    let available = number_after(&root.join("proc/meminfo"), "MemAvailable:");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        let free_with = |files: &[(&str, &str)]| {
            for (name, text) in files {
                fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
                fs::write(root.path().join(name), text).unwrap();
            }
            free_memory(root.path())
        };
        assert_eq!(free_with(&[]), None);
        assert_eq!(
            free_with(&[("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 10 kB\n")]),
            Some(10_240)
        );
        let groups = [
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/memory.max", "5000\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 1000\nfile 3000\n"),
        ];
        assert_eq!(free_with(&groups), Some(4000));
    }

    #[test]
    fn a_hosts_needs_are_added_up() {
        let most = Room::now().memory.min(Room::now().address_space);
        let check = |bytes| {
            crate::threads::Job::new(4.try_into().unwrap())
                .run(|comm| comm.check_memory(bytes))
                .unwrap()
        };
        assert_eq!(check(1), [Ok(()); 4]);
        let answers = check(most / 2);
        assert!(answers.iter().all(|answer| *answer == answers[0]));
        assert!(answers[0].is_err_and(|it| it.ranks == 4 && it.needed == most / 2 * 4));
    }
}
