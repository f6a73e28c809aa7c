//! The primitives that the model-checking tests replace with loom's.

use std::time::{Duration, Instant};

pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use std::sync::{Arc, Condvar, Mutex};
pub(crate) use std::thread;

/// Covers the usual wait between two nodes: a few microseconds.
const SPINS: u32 = 256;
/// Covers the caller's serial work between two jobs. Waking a parked thread costs about 50 µs.
const YIELDING: Duration = Duration::from_micros(500);

/// Polls `ready` for as long as that beats parking, and says whether it came true.
pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    // With more threads than cores, the thread we wait for may need this core.
    let start = Instant::now();
    while start.elapsed() < YIELDING {
        if ready() {
            return true;
        }
        thread::yield_now();
    }
    false
}
