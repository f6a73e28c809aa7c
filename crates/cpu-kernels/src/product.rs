//! One panel of weights times some rows of inputs, in register tiles. Every format shares this.

use crate::blocks::{GROUP_ROWS, PANEL_ROWS, Sums, WeightBlock};
use crate::simd::{Kernel, LANES, Simd};

const CACHE_LINE: usize = 64;
/// How far a single pass over the weights fetches ahead: past a page, where hardware gives up.
const STREAM_AHEAD_BYTES: usize = 4096;

/// Sets `sums[row]` to the panel's product with that row of `inputs`.
pub(crate) struct PanelProduct<'a, B: WeightBlock> {
    pub panel: &'a [B],
    pub inputs: &'a [B::Input],
    pub sums: &'a mut [[f32; PANEL_ROWS]],
}

impl<B: WeightBlock> Kernel for PanelProduct<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { panel, inputs, sums } = self;
        assert_eq!(inputs.len(), sums.len() * panel.len(), "the inputs do not fit the weights");
        let most_rows = B::tile_rows(S::REGISTERS);
        let mut ahead = Prefetch::new(panel, sums.len().div_ceil(most_rows));

        let groups = inputs.chunks(GROUP_ROWS * panel.len()).zip(sums.chunks_mut(GROUP_ROWS));
        for (inputs, sums) in groups {
            let mut first_row = 0;
            while first_row < sums.len() {
                let ahead = &mut ahead;
                let tile = Tile { panel, inputs, first_row, sums: &mut *sums, ahead };
                first_row += match most_rows.min(tile.sums.len() - first_row) {
                    12.. => tile.of_rows::<S, 12>(simd),
                    6.. => tile.of_rows::<S, 6>(simd),
                    4.. => tile.of_rows::<S, 4>(simd),
                    3 => tile.of_rows::<S, 3>(simd),
                    2 => tile.of_rows::<S, 2>(simd),
                    _ => tile.of_rows::<S, 1>(simd),
                };
            }
        }
    }
}

/// Some rows of one group.
struct Tile<'a, B: WeightBlock> {
    panel: &'a [B],
    inputs: &'a [B::Input],
    first_row: usize,
    sums: &'a mut [[f32; PANEL_ROWS]],
    ahead: &'a mut Prefetch,
}

/// Each size is a function of its own, so that it has the registers to itself.
struct SizedTile<'a, B: WeightBlock, const ROWS: usize>(Tile<'a, B>);

impl<B: WeightBlock, const ROWS: usize> Kernel for SizedTile<'_, B, ROWS> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        if S::REGISTERS >= 32 || ROWS == 1 {
            self.0.compute::<S, 2, ROWS>(simd, 0);
        } else {
            self.0.compute::<S, 1, ROWS>(simd, 0);
            self.0.compute::<S, 1, ROWS>(simd, 1);
        }
    }
}

impl<B: WeightBlock> Tile<'_, B> {
    #[inline(always)]
    fn of_rows<S: Simd, const ROWS: usize>(self, simd: S) -> usize {
        simd.enter(SizedTile::<B, ROWS>(self));
        ROWS
    }

    #[inline(always)]
    fn compute<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &mut self,
        simd: S,
        first_vector: usize,
    ) {
        let rows = self.first_row..self.first_row + ROWS;
        let mut ahead = *self.ahead;
        let mut sums: Sums<S, VECTORS, ROWS> = [[simd.splat(0.0); VECTORS]; ROWS];
        for (block, inputs) in self.panel.iter().zip(self.inputs.chunks_exact(self.sums.len())) {
            if first_vector == 0 {
                ahead.step(simd);
            }
            let inputs = inputs[rows.clone()].try_into().expect("the range has that length");
            block.accumulate(simd, first_vector, inputs, &mut sums);
        }
        *self.ahead = ahead;

        let out: &mut [_; ROWS] = (&mut self.sums[rows]).try_into().expect("as above");
        for (out, sums) in out.iter_mut().zip(sums) {
            for (out, sum) in out.as_chunks_mut::<LANES>().0[first_vector..].iter_mut().zip(sums) {
                *out = simd.to_array(sum);
            }
        }
    }
}

/// Keeps the memory bus busy. With one pass over the panel it runs just ahead of the reads. With
/// several, it fetches the next panel, spread evenly over them.
#[derive(Clone, Copy)]
struct Prefetch {
    next: *const u8,
    lines_per_block: usize,
}

impl Prefetch {
    #[inline(always)]
    fn new<B>(panel: &[B], passes: usize) -> Self {
        let distance = if passes > 1 { size_of_val(panel) } else { STREAM_AHEAD_BYTES };
        Self {
            next: panel.as_ptr().cast::<u8>().wrapping_add(distance),
            lines_per_block: (size_of::<B>() / CACHE_LINE).div_ceil(passes.max(1)),
        }
    }

    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S) {
        for _ in 0..self.lines_per_block {
            simd.prefetch(self.next);
            self.next = self.next.wrapping_add(CACHE_LINE);
        }
    }
}
