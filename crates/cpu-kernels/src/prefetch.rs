//! Keeps the memory bus busy while a product computes. Requests are spread finely through the
//! inner loop: in a burst they fill the core's few miss buffers, and stall it.

use crate::simd::Simd;

pub(crate) const LINE: usize = 64;
/// The runs of memory that are fetched side by side.
pub(crate) const PLANES: usize = 4;
/// A product calls [`Prefetch::step`] at least once for each so many bytes of weights.
pub(crate) const STEP_BYTES: usize = PLANES * LINE;

pub(crate) trait Prefetch {
    fn step<S: Simd>(&mut self, simd: S);
}

/// Fetches a line of each of some runs of memory into L2, and moves on by the `stride`.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    pub next: *const u8,
    /// From one run to the next.
    pub apart: usize,
    pub stride: usize,
}

/// Likewise into L1, for a product that mostly waits for memory.
pub(crate) struct JustAhead(pub Ahead);

/// How many bytes a product of one pass fetches ahead of itself.
#[inline(always)]
pub(crate) fn lead<S: Simd>(simd: S) -> usize {
    if simd.reads_best_through_l2() { 128 * LINE } else { 16 * LINE }
}

impl Ahead {
    #[inline(always)]
    fn advance(&mut self, fetch: impl Fn(*const u8)) {
        for run in 0..PLANES {
            fetch(self.next.wrapping_add(run * self.apart));
        }
        self.next = self.next.wrapping_add(self.stride);
    }
}

impl Prefetch for Ahead {
    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S) {
        self.advance(|line| simd.prefetch_to_l2(line));
    }
}

impl Prefetch for JustAhead {
    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S) {
        self.0.advance(|line| simd.prefetch_to_l1(line));
    }
}

/// For the pages of a KV cache, which may lie anywhere.
pub(crate) struct Runs(pub [*const u8; PLANES]);

impl Prefetch for Runs {
    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S) {
        for next in &mut self.0 {
            simd.prefetch_to_l1(*next);
            *next = next.wrapping_add(LINE);
        }
    }
}
