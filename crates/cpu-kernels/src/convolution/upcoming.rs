//! Fetches a tensor's memory while a product computes, so that the copies around it do not wait.

use std::ops::Range;

use crate::simd::Simd;

const LINE: usize = 64;

/// Memory that is needed after the next product, which fetches it a few lines at a time.
#[derive(Debug, Default)]
pub struct Upcoming {
    /// Numbers of cache lines.
    runs: Vec<Range<usize>>,
}

impl Upcoming {
    /// Forgets all that was added.
    pub fn clear(&mut self) {
        self.runs.clear();
    }

    /// Adds `len` floats. They are never read or written, so the address need not be valid.
    #[inline]
    pub fn add(&mut self, start: *const f32, len: usize) {
        let lines = start.addr() / LINE..start.wrapping_add(len).addr().div_ceil(LINE);
        match self.runs.last_mut() {
            Some(last) if (last.start..=last.end).contains(&lines.start) => last.end = lines.end,
            _ => self.runs.push(lines),
        }
    }

    #[inline(always)]
    pub(super) fn spread_over(&self, steps: usize) -> Fetcher<'_> {
        let lines: usize = self.runs.iter().map(Range::len).sum();
        Fetcher { run: 0..0, rest: &self.runs, lines_each_step: lines.div_ceil(steps.max(1)) }
    }
}

pub(super) struct Fetcher<'a> {
    run: Range<usize>,
    rest: &'a [Range<usize>],
    lines_each_step: usize,
}

impl Fetcher<'_> {
    #[inline(always)]
    pub(super) fn step<S: Simd>(&mut self, simd: S) {
        for _ in 0..self.lines_each_step {
            if self.run.is_empty() {
                let Some(next) = self.rest.split_off_first() else { return };
                self.run = next.clone();
            }
            simd.prefetch_to_l2(std::ptr::without_provenance(self.run.start * LINE));
            self.run.start += 1;
        }
    }
}
