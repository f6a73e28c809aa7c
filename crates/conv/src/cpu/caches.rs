//! The sizes of this machine's caches, as Linux lists them.

use std::path::Path;

/// In bytes, for one core.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Caches {
    pub first: f64,
    pub second: f64,
    /// Its share.
    pub last: f64,
}

impl Caches {
    pub fn of_this_machine() -> Self {
        Self::listed_in(Path::new("/sys/devices/system/cpu/cpu0/cache"))
    }

    fn listed_in(folder: &Path) -> Self {
        let read = |cache: &str, name| std::fs::read_to_string(folder.join(cache).join(name)).ok();
        let kibibytes = |cache| read(cache, "size")?.trim().strip_suffix('K')?.parse::<f64>().ok();
        let sharers = |cache| {
            let mask = read(cache, "shared_cpu_map")?;
            Some(mask.chars().filter_map(|it| it.to_digit(16)).map(u32::count_ones).sum::<u32>())
        };
        let share = kibibytes("index3").zip(sharers("index3"));
        let share = share.map(|(all, sharers)| all / f64::from(sharers.max(1)));
        let bytes = |listed: Option<f64>, [least, usual, most]: [f64; 3]| {
            listed.unwrap_or(usual).clamp(least, most) * 1024.0
        };
        Self {
            first: bytes(kibibytes("index0"), [16.0, 32.0, 128.0]),
            second: bytes(kibibytes("index2"), [256.0, 512.0, 2048.0]),
            // A virtual machine lists the whole cache, and only its own cores.
            last: bytes(share, [2048.0, 8192.0, 8192.0]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_cache_is_shared_out_and_missing_sizes_are_the_usual_ones() {
        let folder = tempfile::tempdir().unwrap();
        for (cache, size, mask) in [("index0", "48K\n", "1\n"), ("index3", "32768K\n", "0f,00f0\n")]
        {
            std::fs::create_dir(folder.path().join(cache)).unwrap();
            std::fs::write(folder.path().join(cache).join("size"), size).unwrap();
            std::fs::write(folder.path().join(cache).join("shared_cpu_map"), mask).unwrap();
        }
        let [first, second, last] = [48.0, 512.0, 4096.0].map(|it| it * 1024.0);
        assert_eq!(Caches::listed_in(folder.path()), Caches { first, second, last });
    }
}
