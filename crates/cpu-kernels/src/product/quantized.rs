//! Products with quantized weights.
//!
//! A slab is cut into *strips*: the columns that share a scale, in some registers across the panel.
//! For whole groups of rows, one strip at a time is unpacked into registers, and the rows stream past
//! it. A few rows take wider strips, and unpack them as they go. The sums stay in the L1 cache.

use super::{Accumulate, Multiply, Panel, PanelProduct};
use crate::blocks::{
    GROUP_ROWS, InputBlock, PANEL_ROWS, QUADS, Quantized, QuantizedInput, each_quad,
};
use crate::prefetch::{Prefetch, STEP_BYTES, lead};
use crate::simd::{Kernel, Simd};

/// So many whole groups share the unpacking. Their sums and a slab of their inputs take a quarter
/// of the cache.
const GROUPS: usize = 4;
/// The most rows in a pass over what is left after the whole groups.
const FEW_ROWS: usize = 6;
/// With more rows, a pass computes for longer than its weights take to arrive.
const BUSY_ROWS: usize = 2;

impl<B: Quantized> Multiply for B {
    type Input = B::Rounded;

    const SLABS: usize = B::SLAB_COUNT;
    const IN_BYTES: bool = true;

    #[inline(always)]
    fn multiply<S: Simd, P: Panel<B>>(simd: S, product: PanelProduct<B, P>) {
        let PanelProduct { panel, inputs, sums } = product;
        bytemuck::fill_zeroes(sums);
        let (slabs, whole) = (panel.block_count() * B::SLABS, sums.len() / GROUP_ROWS * GROUP_ROWS);
        let ((sums, last_sums), (inputs, last_inputs)) =
            (sums.split_at_mut(whole), inputs.split_at(whole * slabs));
        let (left, wide_passes) = (last_sums.len(), whole.div_ceil(GROUPS * GROUP_ROWS));
        let last_passes = left.div_ceil(FEW_ROWS);
        let passes = wide_passes + last_passes;
        // Several passes fetch the next panel.
        let lead = if passes > 1 { panel.block_count() * size_of::<B>() } else { lead(simd) };
        let ahead = &mut panel.ahead(lead, passes.max(1) * B::SLABS * steps_for_a_slab::<B>());

        let (mut inputs, mut sums) = (inputs, sums);
        for pass in 0..wide_passes {
            let rows = (whole / GROUP_ROWS + pass) / wide_passes * GROUP_ROWS;
            let own = inputs.split_off(..rows * slabs).zip(sums.split_off_mut(..rows));
            let (inputs, sums) = own.expect("the passes add up to the rows");
            let rows = Rows::<B, GROUP_ROWS> { inputs, group_rows: GROUP_ROWS, sums };
            simd.enter(Pass { panel, rows, ahead });
        }
        let mut first = 0;
        for pass in 0..last_passes {
            // Even sizes, because a small pass would wait for memory.
            let len = (left + pass) / last_passes;
            let (inputs, sums) = (&last_inputs[first..], &mut last_sums[first..first + len]);
            macro_rules! with_rows {
                ($($rows:literal)*) => {
                    match len {
                        $($rows => {
                            let rows = Rows::<B, $rows> { inputs, group_rows: left, sums };
                            simd.enter(Pass { panel, rows, ahead });
                        })*
                        _ => unreachable!("no pass has {len} rows"),
                    }
                };
            }
            with_rows!(1 2 3 4 5 6);
            first += len;
        }
    }
}

const fn steps_for_a_slab<B: Quantized>() -> usize {
    (size_of::<B>() / B::SLABS).div_ceil(STEP_BYTES)
}

/// Those of one pass: some whole groups, or else `ROWS` rows of one.
struct Rows<'a, B: Quantized, const ROWS: usize> {
    /// From the first row's next slab on.
    inputs: &'a [B::Rounded],
    group_rows: usize,
    sums: &'a mut [[f32; PANEL_ROWS]],
}

/// A function of its own, so that it has the registers to itself.
struct Pass<'a, B: Quantized, P: Panel<B>, const ROWS: usize> {
    panel: P,
    rows: Rows<'a, B, ROWS>,
    ahead: &'a mut P::Ahead,
}

impl<B: Quantized, P: Panel<B>, const ROWS: usize> Kernel for Pass<'_, B, P, ROWS> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { panel, rows, ahead } = self;
        let (firsts, group_len) = (rows.inputs, panel.block_count() * B::SLABS * GROUP_ROWS);
        let mut strips = Strips { simd, rows, group_len };
        panel.add_to(simd, &mut strips, ahead);
        for (row, sums) in strips.rows.sums.iter_mut().enumerate() {
            if let Some(unit) = firsts[row / ROWS * group_len + row % ROWS].unit() {
                sums.iter_mut().for_each(|sum| *sum *= unit);
            }
        }
    }
}

struct Strips<'a, S, B: Quantized, const ROWS: usize> {
    simd: S,
    rows: Rows<'a, B, ROWS>,
    /// The inputs in a whole group.
    group_len: usize,
}

impl<S: Simd, B: Quantized, const ROWS: usize> Accumulate<B> for Strips<'_, S, B, ROWS> {
    const IS_BUSY: bool = ROWS > BUSY_ROWS;

    #[inline(always)]
    fn add(&mut self, block: &B, prefetch: &mut impl Prefetch) {
        for slab in 0..B::SLABS {
            for strip in 0..S::ACROSS / Self::WIDTH {
                self.add_strip::<0>((block, slab, strip), prefetch);
                if const { B::Rounded::PIECES == 2 } {
                    self.add_strip::<1>((block, slab, strip), prefetch);
                }
            }
            let Rows { inputs, group_rows, .. } = &mut self.rows;
            *inputs = inputs.get(*group_rows..).unwrap_or_default();
        }
    }
}

/// A block, a slab of it, and the strip's number across that.
type Strip<'a, B> = (&'a B, usize, usize);

/// One for each register of a strip. What such an array has to spare is never compiled.
type Across<T> = [T; MOST_ACROSS];
const MOST_ACROSS: usize = 8;

/// The quads of a piece.
macro_rules! for_each_quad_of {
    ($piece:ident, $quad:ident => $body:expr) => {
        each_quad!($quad => if const { $quad * B::Rounded::PIECES / QUADS == $piece } { $body });
    };
}

#[expect(clippy::needless_range_loop, reason = "an iterator over registers may spill them")]
impl<S: Simd, B: Quantized, const ROWS: usize> Strips<'_, S, B, ROWS> {
    const REGISTERS: usize = S::REGISTERS * S::PARTS;
    /// The registers across a strip. Half of all there are hold its weights, or else its dot products.
    const WIDTH: usize = {
        let fitting = match ROWS {
            GROUP_ROWS => Self::REGISTERS / 2 / (QUADS / B::Rounded::PIECES),
            _ => 1 << (Self::REGISTERS * 3 / 4 / ROWS).ilog2(),
        };
        if fitting < S::ACROSS { fitting } else { S::ACROSS }
    };
    /// The rows of a group that are multiplied side by side, and hide one another's latency.
    /// With a whole slab in AVX-512's registers, a fourth would push weights out.
    const RUN: usize =
        if S::PARTS * B::Rounded::PIECES == 1 { 3 } else { Self::REGISTERS / 4 / Self::WIDTH };

    #[inline(always)]
    fn add_strip<const PIECE: usize>(&mut self, strip: Strip<B>, prefetch: &mut impl Prefetch) {
        if const { ROWS == GROUP_ROWS } {
            self.add_to_groups::<PIECE>(strip, prefetch);
        } else {
            self.add_to_few::<PIECE>(strip, prefetch);
        }
    }

    /// A slab's steps are spread over its strips and their quads.
    #[inline(always)]
    fn fetch(simd: S, [strip, quad]: [usize; 2], prefetch: &mut impl Prefetch) {
        let (steps, strips) = (steps_for_a_slab::<B>(), S::ACROSS / Self::WIDTH);
        let each = steps.div_ceil(strips);
        for step in quad * each / QUADS..(quad + 1) * each / QUADS {
            if step < steps / strips || step * strips + strip < steps {
                prefetch.step(simd);
            }
        }
    }

    #[inline(always)]
    fn add_to_few<const PIECE: usize>(
        &mut self,
        (block, slab, strip): Strip<B>,
        prefetch: &mut impl Prefetch,
    ) {
        let (simd, first) = (self.simd, strip * Self::WIDTH);
        let (inputs, sums) = (&self.rows.inputs[..ROWS], &mut self.rows.sums[..ROWS]);
        let mut dots = [[simd.start_dots(0); MOST_ACROSS]; FEW_ROWS];
        for_each_quad_of!(PIECE, QUAD => {
            Self::fetch(simd, [strip, QUAD], prefetch);
            for at in 0..Self::WIDTH {
                let weights = block.quad::<S, QUAD>(simd, slab, first + at);
                for row in 0..ROWS {
                    dots[row][at] = inputs[row].dot::<S, QUAD>(simd, dots[row][at], weights);
                }
            }
        });
        for at in 0..Self::WIDTH {
            let steps = block.steps(simd, [slab, PIECE], first + at);
            for row in 0..ROWS {
                let product = inputs[row].product(simd, PIECE, dots[row][at]);
                let sum = simd.load_f32(&sums[row], first + at);
                let sum = inputs[row].add(simd, PIECE, product, steps, sum);
                simd.store_f32(&mut sums[row], first + at, sum);
            }
        }
    }

    #[inline(always)]
    fn add_to_groups<const PIECE: usize>(
        &mut self,
        (block, slab, strip): Strip<B>,
        prefetch: &mut impl Prefetch,
    ) {
        let (simd, first, Rows { inputs, sums, .. }) =
            (self.simd, strip * Self::WIDTH, &mut self.rows);
        let mut weights = [[block.quad::<S, 0>(simd, slab, first); MOST_ACROSS]; QUADS];
        for_each_quad_of!(PIECE, QUAD => {
            Self::fetch(simd, [strip, QUAD], prefetch);
            for at in 0..Self::WIDTH {
                weights[QUAD][at] = block.quad::<S, QUAD>(simd, slab, first + at);
            }
        });
        let mut steps = [[simd.splat(0.0); 2]; MOST_ACROSS];
        for at in 0..Self::WIDTH {
            steps[at] = block.steps(simd, [slab, PIECE], first + at);
        }
        for (group, sums) in sums.as_chunks_mut::<ROWS>().0.iter_mut().enumerate() {
            let inputs = &inputs[group * self.group_len..][..ROWS];
            for run in 0..GROUP_ROWS / Self::RUN {
                let (inputs, sums) = (&inputs[run * Self::RUN..], &mut sums[run * Self::RUN..]);
                Self::add_to_run::<PIECE>(simd, &weights, (&steps, first), inputs, sums);
            }
        }
    }

    /// Stage by stage for all rows, which the processor schedules better than one long chain after another.
    #[inline(always)]
    fn add_to_run<const PIECE: usize>(
        simd: S,
        weights: &[Across<S::Quads>; QUADS],
        (steps, first): (&Across<[S::Register; 2]>, usize),
        inputs: &[B::Rounded],
        sums: &mut [[f32; PANEL_ROWS]],
    ) {
        let dots = if const { S::PAIRS_ROWS } {
            Self::dots_in_pairs::<PIECE>(simd, weights, inputs)
        } else {
            Self::dots_of_run::<PIECE>(simd, weights, inputs)
        };
        let mut products = [[simd.splat(0.0); MOST_ACROSS]; FEW_ROWS];
        for row in 0..Self::RUN {
            for at in 0..Self::WIDTH {
                products[row][at] = inputs[row].product(simd, PIECE, dots[row][at]);
            }
        }
        for row in 0..Self::RUN {
            for at in 0..Self::WIDTH {
                let sum = simd.load_f32(&sums[row], first + at);
                let sum = inputs[row].add(simd, PIECE, products[row][at], steps[at], sum);
                simd.store_f32(&mut sums[row], first + at, sum);
            }
        }
    }

    #[inline(always)]
    fn dots_of_run<const PIECE: usize>(
        simd: S,
        weights: &[Across<S::Quads>; QUADS],
        inputs: &[B::Rounded],
    ) -> [Across<S::Dots>; FEW_ROWS] {
        let mut dots = [[simd.start_dots(0); MOST_ACROSS]; FEW_ROWS];
        for_each_quad_of!(PIECE, QUAD => {
            for row in 0..Self::RUN {
                for at in 0..Self::WIDTH {
                    let (dots, weights) = (&mut dots[row][at], weights[QUAD][at]);
                    *dots = simd.settled_dots(inputs[row].dot::<S, QUAD>(simd, *dots, weights));
                }
            }
        });
        dots
    }

    #[inline(always)]
    fn dots_in_pairs<const PIECE: usize>(
        simd: S,
        weights: &[Across<S::Quads>; QUADS],
        inputs: &[B::Rounded],
    ) -> [Across<S::Dots>; FEW_ROWS] {
        let (mut dots, len) =
            ([[simd.start_dots(0); MOST_ACROSS]; FEW_ROWS], QUADS / B::Rounded::PIECES);
        for at in 0..Self::WIDTH {
            let mut own = [weights[0][at]; QUADS];
            for quad in 0..len {
                own[quad] = weights[PIECE * len + quad][at];
            }
            for pair in 0..Self::RUN / 2 {
                let (upper, lower) = (inputs[2 * pair].quads(), inputs[2 * pair + 1].quads());
                let inputs = [&upper[PIECE * len..], &lower[PIECE * len..]];
                [dots[2 * pair][at], dots[2 * pair + 1][at]] =
                    simd.paired_dots(&own[..len], inputs);
            }
        }
        dots
    }
}
