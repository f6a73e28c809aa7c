//! Counts heap allocations, for a test program that holds a single test.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A `#[global_allocator]` that counts the allocations of all threads.
#[derive(Default)]
pub struct CountingAllocator(AtomicUsize);

impl CountingAllocator {
    /// An allocator that has counted nothing yet.
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// The number of allocations made while `action` ran.
    pub fn during(&self, action: impl FnOnce()) -> usize {
        let before = self.0.load(Relaxed);
        action();
        self.0.load(Relaxed) - before
    }
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(1, Relaxed);
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's duties are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
