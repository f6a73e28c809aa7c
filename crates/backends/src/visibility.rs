//! Keeps Vulkan off the GPUs that a user or a scheduler has hidden.
//!
//! The variables that hide GPUs are read by each maker's own runtime, and not by Vulkan. Their
//! numbers follow that runtime's order. So a GPU is known to be visible only if CUDA lists its UUID,
//! or if a variable leaves all of the maker's GPUs.

use std::env;

use crate::Gpu;

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;

/// With the only maker that each is for. AMD's HIP reads CUDA's too, and Slurm sets that for any GPU.
const VARIABLES: [(&str, Option<u32>); 4] = [
    ("CUDA_VISIBLE_DEVICES", None),
    ("ROCR_VISIBLE_DEVICES", Some(AMD)),
    ("HIP_VISIBLE_DEVICES", Some(AMD)),
    ("ZE_AFFINITY_MASK", Some(INTEL)),
];

/// Those of `all` that are known to be visible, and a variable that may hide one of the others.
pub(crate) fn visible(all: &[Gpu]) -> (Vec<Gpu>, Option<&'static str>) {
    let of_cuda = std::cell::LazyCell::new(|| Gpu::of_cuda().unwrap_or_default());
    let hider = |gpu: &Gpu| {
        let maker = vendor(gpu)?;
        let count = all.iter().filter(|other| vendor(other) == Some(maker)).count();
        let (variable, _) = VARIABLES.into_iter().find(|&(name, only)| {
            let list = env::var_os(name).filter(|_| only.is_none_or(|only| only == maker));
            list.is_some_and(|list| !names_all(&list.to_string_lossy(), count))
        })?;
        of_cuda.iter().all(|listed| listed.uuid() != gpu.uuid()).then_some(variable)
    };
    (all.iter().filter(|gpu| hider(gpu).is_none()).cloned().collect(), all.iter().find_map(hider))
}

/// Of a GPU whose own driver hides nothing.
fn vendor(gpu: &Gpu) -> Option<u32> {
    match gpu {
        Gpu::Vulkan(adapter) if !gpu.is_software() => Some(adapter.vendor()),
        _ => None,
    }
}

/// A list ends at its first entry that is none of the `count` GPUs.
fn names_all(list: &str, count: usize) -> bool {
    let numbers =
        list.split(',').map_while(|entry| entry.trim().parse().ok().filter(|&it| it < count));
    let numbers = Vec::<usize>::from_iter(numbers);
    (0..count).all(|number| numbers.contains(&number))
}
