//! How much memory the ranks have used.

use anyhow::Result;
use comm::{Comm, Rank};

/// On rank 0, the peak bytes of each rank's process, where the system tells. Ranks that are threads
/// share one. Collective.
pub fn peaks(comm: &Comm) -> Result<Vec<u64>> {
    Ok(comm.gather(Rank::ROOT, peak().as_slice())?.into_values())
}

fn peak() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}
