//! Counts heap allocations, for a test program that holds a single test.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A `#[global_allocator]` that counts the allocations of all threads.
#[derive(Default)]
pub struct CountingAllocator {
    count: AtomicUsize,
    largest: AtomicUsize,
}

impl CountingAllocator {
    /// An allocator that has counted nothing yet.
    pub const fn new() -> Self {
        Self { count: AtomicUsize::new(0), largest: AtomicUsize::new(0) }
    }

    /// The number of allocations made while `action` ran.
    pub fn during(&self, action: impl FnOnce()) -> usize {
        let before = self.count.load(Relaxed);
        action();
        self.count.load(Relaxed) - before
    }

    /// The bytes of the largest of them.
    pub fn largest_during(&self, action: impl FnOnce()) -> usize {
        self.largest.store(0, Relaxed);
        action();
        self.largest.load(Relaxed)
    }
}

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count.fetch_add(1, Relaxed);
        self.largest.fetch_max(layout.size(), Relaxed);
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's duties are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
