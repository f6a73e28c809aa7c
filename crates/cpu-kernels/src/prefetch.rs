//! Keeps the memory bus busy while a product computes. Requests are spread finely through the
//! inner loop: in a burst they fill the core's few miss buffers, and stall it.

use crate::simd::Simd;

/// A block calls [`Prefetch::step`] once for each so many of its bytes.
pub(crate) const STEP_BYTES: usize = 128;
const PAGE: usize = 4096;
const LINE: usize = 64;
const SHORT_WAY: usize = 20 * LINE;
/// Further gains nothing on Zen 4, and fetches more of what another thread will take.
const LONG_WAY: usize = 2 * PAGE;

pub(crate) trait Prefetch {
    /// `reading` is the piece of weights that is about to be used.
    fn step<S: Simd, T>(&mut self, simd: S, reading: &T);
}

/// For a tile of one or two rows, which waits for memory: fetches what follows into L1.
///
/// With AVX-512 it takes a line of each of the next two pages in turn, which keeps two of the
/// hardware's own streams going. That reads a tenth faster than one stream on Skylake. Elsewhere it
/// stays a short way ahead, which is a tenth faster than those two on Zen 3.
pub(crate) struct JustAhead;

impl Prefetch for JustAhead {
    #[inline(always)]
    fn step<S: Simd, T>(&mut self, simd: S, reading: &T) {
        let reading = std::ptr::from_ref(reading).cast::<u8>();
        let offset = reading.addr() % (2 * PAGE);
        let (ahead, apart) = if S::REGISTERS >= 32 {
            (2 * PAGE - offset + offset / 2, PAGE)
        } else {
            (SHORT_WAY, LINE)
        };
        simd.prefetch_to_l1(reading.wrapping_add(ahead));
        simd.prefetch_to_l1(reading.wrapping_add(ahead + apart));
    }
}

/// For tiles that compute for longer: fetches into L2, evenly over all their passes. A single pass
/// stays a long way ahead of itself, and several fetch the next panel.
#[derive(Clone, Copy)]
pub(crate) struct FarAhead {
    next: *const u8,
    stride: usize,
}

impl FarAhead {
    #[inline(always)]
    pub(crate) fn new<B>(panel: &[B], passes: usize) -> Self {
        let steps = size_of::<B>().div_ceil(STEP_BYTES) * passes.max(1);
        let ahead = if passes > 1 { size_of_val(panel) } else { LONG_WAY };
        let next = panel.as_ptr().cast::<u8>().wrapping_add(ahead);
        Self { next, stride: size_of::<B>().div_ceil(steps) }
    }
}

impl Prefetch for FarAhead {
    #[inline(always)]
    fn step<S: Simd, T>(&mut self, simd: S, _: &T) {
        simd.prefetch_to_l2(self.next);
        // Only so many registers make a single pass, whose steps are two lines long.
        if S::REGISTERS >= 32 {
            simd.prefetch_to_l2(self.next.wrapping_add(LINE));
        }
        self.next = self.next.wrapping_add(self.stride);
    }
}

/// For the pages of a KV cache, which may lie anywhere: fetches two runs of memory, a line of each in
/// turn, as [`JustAhead`] does.
pub(crate) struct TwoRuns(pub [*const u8; 2]);

impl Prefetch for TwoRuns {
    #[inline(always)]
    fn step<S: Simd, T>(&mut self, simd: S, _: &T) {
        for next in &mut self.0 {
            simd.prefetch_to_l1(*next);
            *next = next.wrapping_add(LINE);
        }
    }
}
