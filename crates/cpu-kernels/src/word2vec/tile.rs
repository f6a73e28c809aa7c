//! The arithmetic between a few input vectors and a few output vectors, held in registers.
//!
//! The loops index their arrays, because an iterator over an array of registers may spill it.
#![expect(unsafe_code)]

use super::WordVectors;
use crate::simd::{Registers, TOTALS, Totals};

const LINE_BYTES: usize = 64;

/// The start of a vector that other threads may be changing.
pub(super) type Row = *mut f32;

/// Works on rows of one length. **Every row passed in must be valid up to the end of its last cache
/// line**, with no reference to it in existence: that is the one safety condition of all methods.
///
/// Each method also takes rows that will be needed `soon`, and fetches a line of those for each
/// line that it works on. That spreads the requests out; in a burst they would stall the core.
#[derive(Clone, Copy)]
pub(super) struct Tiles<R> {
    pub registers: R,
    row_bytes: usize,
}

impl<R: Registers> Tiles<R> {
    #[inline(always)]
    pub(super) fn of(vectors: &WordVectors, registers: R) -> Self {
        Self { registers, row_bytes: vectors.dim * size_of::<f32>() }
    }

    #[inline(always)]
    fn for_each_column(self, soon: &[Row], mut work: impl FnMut(usize)) {
        let (mut at, width) = (0, size_of::<R::Register>());
        loop {
            if width == LINE_BYTES || at % LINE_BYTES == 0 {
                soon.iter().for_each(|&row| self.registers.prefetch_to_write(row, at));
            }
            work(at);
            at += width;
            if at >= self.row_bytes {
                return;
            }
        }
    }

    #[inline(always)]
    unsafe fn load<const N: usize>(self, rows: [Row; N], at: usize) -> [R::Register; N] {
        let mut values = [self.registers.splat(0.0); N];
        for i in 0..N {
            // SAFETY: the column lies within the row.
            values[i] = unsafe { self.registers.load_shared(rows[i], at) };
        }
        values
    }

    /// Backwards, so that the centre's change stands if a lane that is passed over repeats its row.
    #[inline(always)]
    unsafe fn store(self, outputs: [Row; TOTALS], at: usize, values: [R::Register; TOTALS]) {
        for o in (0..TOTALS).rev() {
            // SAFETY: the column lies within the row.
            unsafe { self.registers.store_shared(outputs[o], at, values[o]) };
        }
    }

    /// The dot product of each input with each output.
    #[inline(always)]
    pub(super) unsafe fn scores<const N: usize>(
        self,
        inputs: [Row; N],
        outputs: [Row; TOTALS],
        soon: &[Row],
    ) -> [Totals; N] {
        let r = self.registers;
        let mut sums = [[r.splat(0.0); TOTALS]; N];
        self.for_each_column(
            soon,
            // SAFETY: the columns lie within the rows.
            #[inline(always)]
            |at| unsafe {
                let xs = self.load(inputs, at);
                for o in 0..TOTALS {
                    let y = r.load_shared(outputs[o], at);
                    for i in 0..N {
                        sums[i][o] = r.mul_add(xs[i], y, sums[i][o]);
                    }
                }
            },
        );
        let mut scores = [Totals::default(); N];
        for i in 0..N {
            scores[i] = r.totals(sums[i]);
        }
        scores
    }

    /// For each pair, adds `step × input` to the output, and `step × output` to the input.
    #[inline(always)]
    pub(super) unsafe fn update<const N: usize>(
        self,
        inputs: [Row; N],
        outputs: [Row; TOTALS],
        steps: &[Totals; N],
        soon: &[Row],
    ) {
        let r = self.registers;
        self.for_each_column(
            soon,
            // SAFETY: the columns lie within the rows.
            #[inline(always)]
            |at| unsafe {
                let ys = self.load(outputs, at);
                let mut new_ys = ys;
                for i in 0..N {
                    let x = r.load_shared(inputs[i], at);
                    // Two sums, because each term of one must wait for the term before it.
                    let mut halves = [x, x];
                    for o in 0..TOTALS {
                        let step = r.splat(steps[i][o]);
                        halves[o % 2] = match o {
                            1 => r.mul(step, ys[o]),
                            _ => r.mul_add(step, ys[o], halves[o % 2]),
                        };
                        new_ys[o] = r.mul_add(step, x, new_ys[o]);
                    }
                    r.store_shared(inputs[i], at, r.add(halves[0], halves[1]));
                }
                self.store(outputs, at, new_ys);
            },
        );
    }

    /// Sets `mean` to `factor` times the sum of `rows`, which are not none, and returns its dot
    /// product with each output.
    #[inline(always)]
    pub(super) unsafe fn mean_scores(
        self,
        rows: &[Row],
        factor: f32,
        mean: Row,
        outputs: [Row; TOTALS],
        soon: &[Row],
    ) -> Totals {
        let r = self.registers;
        let mut sums = [r.splat(0.0); TOTALS];
        self.for_each_column(
            soon,
            // SAFETY: the columns lie within the rows.
            #[inline(always)]
            |at| unsafe {
                let mut total = r.load_shared(rows[0], at);
                for &row in &rows[1..] {
                    total = r.add(total, r.load_shared(row, at));
                }
                let x = r.mul(total, r.splat(factor));
                r.store_shared(mean, at, x);
                for o in 0..TOTALS {
                    sums[o] = r.mul_add(x, r.load_shared(outputs[o], at), sums[o]);
                }
            },
        );
        r.totals(sums)
    }

    /// Sets both `means` to the mean of `parts`, which are not none.
    #[inline(always)]
    pub(super) unsafe fn compose(self, parts: &[Row], means: [Row; 2], soon: &[Row]) {
        let (r, factor) = (self.registers, 1.0 / parts.len() as f32);
        self.for_each_column(
            soon,
            // SAFETY: the columns lie within the rows.
            #[inline(always)]
            |at| unsafe {
                let mut total = r.load_shared(parts[0], at);
                for &row in &parts[1..] {
                    total = r.add(total, r.load_shared(row, at));
                }
                for mean in means {
                    r.store_shared(mean, at, r.mul(total, r.splat(factor)));
                }
            },
        );
    }

    /// Adds the first of `means`, less the second, to every one of `parts`.
    #[inline(always)]
    pub(super) unsafe fn spread(self, parts: &[Row], means: [Row; 2], soon: &[Row]) {
        let r = self.registers;
        self.for_each_column(
            soon,
            // SAFETY: the columns lie within the rows.
            #[inline(always)]
            |at| unsafe {
                let [now, before] = self.load(means, at);
                let change = r.sub(now, before);
                for &row in parts {
                    r.store_shared(row, at, r.add(r.load_shared(row, at), change));
                }
            },
        );
    }

    /// Adds `step × mean` to each output, and `step × output` to every one of `rows`.
    #[inline(always)]
    pub(super) unsafe fn mean_update(
        self,
        rows: &[Row],
        mean: Row,
        outputs: [Row; TOTALS],
        steps: Totals,
        soon: &[Row],
    ) {
        let r = self.registers;
        self.for_each_column(
            soon,
            // SAFETY: the columns lie within the rows.
            #[inline(always)]
            |at| unsafe {
                let (x, mut ys) = (r.load_shared(mean, at), self.load(outputs, at));
                let mut halves = [x, x];
                for o in 0..TOTALS {
                    let step = r.splat(steps[o]);
                    halves[o % 2] = match o {
                        0 | 1 => r.mul(step, ys[o]),
                        _ => r.mul_add(step, ys[o], halves[o % 2]),
                    };
                    ys[o] = r.mul_add(step, x, ys[o]);
                }
                self.store(outputs, at, ys);
                let change = r.add(halves[0], halves[1]);
                for &row in rows {
                    r.store_shared(row, at, r.add(r.load_shared(row, at), change));
                }
            },
        );
    }
}
