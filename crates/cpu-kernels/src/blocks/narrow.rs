//! What the formats of 4 to 6 bits share: where a weight's code lies, and the product.
//!
//! Each weight is `code × scale + least`, with an unsigned code. So a product is the codes' integer
//! dot product times the scale, plus the inputs' total times `least`. A format only has to say what
//! those two are.

use bytemuck::{Pod, Zeroable};

use super::q8_0::{QUADS, round_inputs};
use super::{BLOCK_COLUMNS, BlockRow, InputBlock, PANEL_ROWS, Sums};
use crate::prefetch::Prefetch;
use crate::simd::Simd;

/// Four bytes for each of a panel's rows.
type Quads = [[u8; 4]; PANEL_ROWS];

/// One row's share of a slab.
pub(super) type CodeRow = [u8; BLOCK_COLUMNS];

/// The codes of a slab, which have `4 + PLANES` bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Codes<const PLANES: usize> {
    /// Each byte has a column's low four bits, and above them those of the column 16 further on.
    nibbles: [Quads; QUADS / 2],
    /// The other bits of quad after quad, from each byte's lowest up.
    planes: [Quads; PLANES],
}

/// 32 input values, rounded as for Q8_0. With that bound on their pairs, x86 can add up a whole
/// slab's products of 5 bits, or half a slab's of 6, in 16 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct NarrowInput {
    quads: [[i8; 4]; QUADS],
    scale: f32,
    /// Of the rounded values: the first half's, the second half's, and of all.
    totals: [f32; 3],
}

impl InputBlock for NarrowInput {
    #[inline(always)]
    fn encode(values: &BlockRow) -> Self {
        let (quads, scale, [first, second]) = round_inputs(values);
        let total = |sum: i32| sum as f32 * scale;
        Self { quads, scale, totals: [total(first), total(second), total(first + second)] }
    }
}

/// The scales and the least values of a slab's rows.
pub(super) trait Steps: Copy {
    /// Into how many equal pieces with steps of their own the columns are cut: 1 or 2.
    const PIECES: usize = 1;

    fn load<S: Simd>(self, simd: S, vector: usize, piece: usize) -> [S::F32; 2];
}

impl<const PLANES: usize> Codes<PLANES> {
    pub(super) const LARGEST: u8 = (16 << PLANES) - 1;

    /// Which plane has a quad's high bits, and from which bit on.
    #[inline(always)]
    fn place(quad: usize) -> (usize, i32) {
        (quad * PLANES / 8, (quad * PLANES % 8) as i32)
    }

    #[inline(always)]
    pub(super) fn set_row(&mut self, row: usize, codes: &CodeRow) {
        const EACH_BYTE: u32 = 0x0101_0101;
        let quads: [u32; QUADS] = bytemuck::cast(*codes);
        for (quad, nibbles) in self.nibbles.iter_mut().enumerate() {
            let low = |quad: usize| quads[quad] & (15 * EACH_BYTE);
            nibbles[row] = (low(quad) | low(quad + QUADS / 2) << 4).to_ne_bytes();
        }
        let mut planes = [0; PLANES];
        for (quad, codes) in quads.iter().enumerate().filter(|_| PLANES > 0) {
            let (plane, bit) = Self::place(quad);
            planes[plane] |= (codes >> 4 & (u32::from(Self::LARGEST >> 4) * EACH_BYTE)) << bit;
        }
        for (plane, bits) in self.planes.iter_mut().zip(planes) {
            plane[row] = bits.to_ne_bytes();
        }
    }

    /// `steps` gives the scale and the least value of a column.
    pub(super) fn row(&self, row: usize, steps: impl Fn(usize) -> [f32; 2]) -> BlockRow {
        std::array::from_fn(|column| {
            let (quad, byte) = (column / 4, column % 4);
            let (plane, bit) = Self::place(quad);
            let low = self.nibbles[quad % 4][row][byte] >> (quad / 4 * 4) & 15;
            let high = self.planes.get(plane).map_or(0, |plane| plane[row][byte] >> bit << 4);
            let [scale, least] = steps(column);
            f32::from((low | high) & Self::LARGEST) * scale + least
        })
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, quad: usize, vector: usize) -> S::Quads {
        let nibbles = &self.nibbles[quad % 4].as_chunks().0[vector];
        let low = simd.load_bits(nibbles, -4 * (quad / 4) as i32, 15);
        if PLANES == 0 {
            return low;
        }
        let (plane, bit) = Self::place(quad);
        let plane = &self.planes[plane].as_chunks().0[vector];
        simd.or(low, simd.load_bits(plane, 4 - bit, Self::LARGEST & !15))
    }

    /// As [`WeightBlock::accumulate`](super::WeightBlock::accumulate) does.
    #[inline(always)]
    pub(super) fn accumulate<S: Simd, T: Steps, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        (steps, first_vector): (T, usize),
        inputs: &[NarrowInput; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        const { assert!(Self::LARGEST as usize * 128 * QUADS / T::PIECES <= i16::MAX as usize) };
        let len = QUADS / T::PIECES;
        for piece in 0..T::PIECES {
            let mut dots = [[simd.start_dots(0); VECTORS]; ROWS];
            for quad in piece * len..(piece + 1) * len {
                if let Some(quads) =
                    self.nibbles.get(quad).or(self.planes.get(quad.wrapping_sub(4)))
                {
                    prefetch.step(simd, quads);
                }
                for vector in 0..VECTORS {
                    let codes = self.load(simd, quad, first_vector + vector);
                    for (dots, input) in dots.iter_mut().zip(inputs) {
                        let earlier = if quad == piece * len { None } else { Some(dots[vector]) };
                        dots[vector] = simd.narrow_dot(earlier, codes, &input.quads[quad]);
                    }
                }
            }
            for vector in 0..VECTORS {
                let [scales, least] = steps.load(simd, first_vector + vector, piece);
                for (row, input) in inputs.iter().enumerate() {
                    let total = input.totals[if T::PIECES == 1 { 2 } else { piece }];
                    let dots =
                        simd.mul(simd.narrow_to_f32(dots[row][vector]), simd.splat(input.scale));
                    let sum = simd.mul_add(least, simd.splat(total), sums[row][vector]);
                    sums[row][vector] = simd.mul_add(dots, scales, sum);
                }
            }
        }
    }
}

/// The nearest codes, up to `largest`.
#[inline(always)]
pub(super) fn nearest_codes(
    values: &[f32],
    [scale, least]: [f32; 2],
    largest: u8,
    codes: &mut [u8],
) {
    let inverse = if scale == 0.0 { 0.0 } else { 1.0 / scale };
    for (code, value) in codes.iter_mut().zip(values) {
        *code = (((value - least) * inverse + 0.5) as u8).min(largest);
    }
}

/// The first value of the largest size.
#[inline(always)]
pub(super) fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |best: f32, &value| if value.abs() > best.abs() { value } else { best })
}

#[inline(always)]
pub(super) fn bounds(values: &[f32]) -> [f32; 2] {
    let all = || values.iter().copied();
    [all().fold(f32::INFINITY, f32::min), all().fold(f32::NEG_INFINITY, f32::max)]
}
