//! What the formats of 2 to 6 bits share: where a weight's code lies, and the product.
//!
//! Each weight is `code × scale + least`, with an unsigned code. So a product is the codes' integer
//! dot product times the scale, plus the inputs' total times `least`. A format stores one or two
//! `STEPS`: the scale alone, with the middle code standing for zero, or the least value too.

use bytemuck::{Pod, Zeroable};

use super::rounded::{QUADS, Rounded};
use super::{BLOCK_COLUMNS, BlockRow, InputBlock, PANEL_ROWS, Sums};
use crate::prefetch::Prefetch;
use crate::simd::Simd;

/// Times a byte, it gives a quad with that in each place.
pub(super) const EACH_BYTE: u32 = 0x0101_0101;

/// A loop over a slab's quads. The compiler finds it too long to unroll by itself, and
/// only then are the shifts constants.
macro_rules! for_each_quad {
    ($quad:ident, $body:block) => {
        for_each_quad!($quad, $body; 0 1 2 3 4 5 6 7)
    };
    ($quad:ident, $body:block; $($value:literal)*) => {
        $({ const $quad: usize = $value; $body })*
    };
}
pub(super) use for_each_quad;

/// Some bits of a quad's codes.
#[derive(Clone, Copy)]
struct Field {
    line: usize,
    /// How far they lie above their place in the code.
    above: u32,
    /// Their place in the code.
    mask: u8,
}

/// Where a quad's codes lie. As many as can lie whole at the bottom of a byte, so that one mask
/// unpacks them. The others are put together from the bits that are left above.
#[inline(always)]
const fn fields(bits: usize, quad: usize) -> [Field; 3] {
    const fn field(line: usize, above: u32, mask: u8) -> Field {
        Field { line, above, mask }
    }
    const NONE: Field = field(0, 0, 0);
    let first = quad / 4 * 3;
    match (bits, quad) {
        (2, _) => [field(quad % 2, quad as u32 / 2 * 2, 0b11), NONE, NONE],
        (3, ..=5) => [field(quad % 3, quad as u32 / 3 * 3, 0b111), NONE, NONE],
        (3, _) => [field(quad - 6, 6, 0b11), field(2, quad as u32 - 2, 0b100), NONE],
        (4, _) => [field(quad % 4, quad as u32 / 4 * 4, 0b1111), NONE, NONE],
        (5, ..5) => [field(quad, 0, 0b11111), NONE, NONE],
        (5, 5) => [field(0, 5, 0b111), field(1, 2, 0b11000), NONE],
        (5, 6) => [field(2, 5, 0b111), field(3, 2, 0b11000), NONE],
        (5, _) => [field(4, 5, 0b111), field(1, 4, 0b1000), field(3, 3, 0b10000)],
        (_, 3 | 7) => {
            [field(first, 6, 0b11), field(first + 1, 4, 0b1100), field(first + 2, 2, 0b110000)]
        }
        _ => [field(first + quad % 4, 0, 0b111111), NONE, NONE],
    }
}

/// The codes of a slab, in as many lines as they have bits. A line has four bytes for each row.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Codes<const BITS: usize>([[[u8; 4]; PANEL_ROWS]; BITS]);

/// 32 input values, rounded as for Q8_0. With that bound on their pairs, x86 can add up a whole
/// slab's products of 5 bits, or half a slab's of 6, in 16 bits.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct NarrowInput<const BITS: usize, const STEPS: usize>(WithTotals);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct WithTotals {
    rounded: Rounded,
    /// Of each piece's rounded values. With one step, times the negative of the middle code.
    totals: [f32; 2],
}

impl<const BITS: usize, const STEPS: usize> InputBlock for NarrowInput<BITS, STEPS> {
    #[inline(always)]
    fn encode(values: &BlockRow) -> Self {
        Self::new(Rounded::new(values))
    }

    #[inline(always)]
    fn of_rounded(rounded: &Rounded) -> Option<Self> {
        Some(Self::new(*rounded))
    }
}

impl<const BITS: usize, const STEPS: usize> NarrowInput<BITS, STEPS> {
    #[inline(always)]
    fn new(rounded: Rounded) -> Self {
        let (scale, [first, second]) = (rounded.scale, rounded.sums());
        let factor = if STEPS == 1 { -Codes::<BITS>::MIDDLE * scale } else { scale };
        let sums = if Codes::<BITS>::PIECES == 1 { [first + second, 0] } else { [first, second] };
        Self(WithTotals { rounded, totals: [sums[0] as f32 * factor, sums[1] as f32 * factor] })
    }
}

/// The steps of a slab's rows.
pub(super) trait Steps: Copy {
    /// The scales if `step` is 0, and else the least values.
    fn load<S: Simd>(self, simd: S, vector: usize, piece: usize, step: usize) -> S::F32;
}

impl<const BITS: usize> Codes<BITS> {
    pub(super) const LARGEST: u8 = (1 << BITS) - 1;
    pub(super) const MIDDLE: f32 = (1 << (BITS - 1)) as f32;
    /// The columns are cut into so many equal pieces, each with steps of its own.
    pub(super) const PIECES: usize = if matches!(BITS, 4 | 5) { 1 } else { 2 };

    #[inline(always)]
    pub(super) fn set_row(&mut self, row: usize, codes: &[u8; BLOCK_COLUMNS]) {
        self.set_quads(row, &quads_in(codes));
    }

    #[inline(always)]
    pub(super) fn set_quads(&mut self, row: usize, quads: &[u32; QUADS]) {
        let mut words = [0; BITS];
        for_each_quad!(QUAD, {
            for Field { line, above, mask } in const { fields(BITS, QUAD) } {
                words[line] |= (quads[QUAD] & (u32::from(mask) * EACH_BYTE)) << above;
            }
        });
        for (line, word) in self.0.iter_mut().zip(words) {
            line[row] = word.to_le_bytes();
        }
    }

    pub(super) fn quads(&self, row: usize) -> [u32; QUADS] {
        let (words, mut quads) = (self.0.each_ref().map(|it| u32::from_le_bytes(it[row])), [0; 8]);
        for_each_quad!(QUAD, {
            for Field { line, above, mask } in const { fields(BITS, QUAD) } {
                quads[QUAD] |= words[line] >> above & (u32::from(mask) * EACH_BYTE);
            }
        });
        quads
    }

    pub(super) fn bytes(&self, row: usize) -> [u8; BLOCK_COLUMNS] {
        bytemuck::cast(self.quads(row).map(u32::to_le_bytes))
    }

    /// `steps` gives the scale and the least value of a column.
    pub(super) fn row(&self, row: usize, steps: impl Fn(usize) -> [f32; 2]) -> BlockRow {
        let codes = self.bytes(row);
        std::array::from_fn(|column| {
            let [scale, least] = steps(column);
            f32::from(codes[column]) * scale + least
        })
    }

    #[inline(always)]
    pub(super) fn load_quad<S: Simd, const QUAD: usize>(&self, simd: S, vector: usize) -> S::Quads {
        let [first, second, third] = const { fields(BITS, QUAD) };
        let mut codes = self.load(simd, first, vector);
        if second.mask != 0 {
            codes = simd.or(codes, self.load(simd, second, vector));
        }
        if third.mask != 0 {
            codes = simd.or(codes, self.load(simd, third, vector));
        }
        codes
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, field: Field, vector: usize) -> S::Quads {
        simd.load_bits(&self.0[field.line].as_chunks().0[vector], field.above, field.mask)
    }

    /// One line for each of the first quads.
    #[inline(always)]
    pub(super) fn prefetch_line<S: Simd, const QUAD: usize>(
        &self,
        simd: S,
        prefetch: &mut impl Prefetch,
    ) {
        if let Some(line) = self.0.get(QUAD) {
            prefetch.step(simd, line);
        }
    }

    /// As [`WeightBlock::accumulate`](super::WeightBlock::accumulate) does.
    #[inline(always)]
    pub(super) fn accumulate<
        S: Simd,
        const STEPS: usize,
        const VECTORS: usize,
        const ROWS: usize,
    >(
        &self,
        simd: S,
        (steps, first_vector): (impl Steps, usize),
        inputs: &[NarrowInput<BITS, STEPS>; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        const { assert!(Self::LARGEST as usize * 128 * QUADS / Self::PIECES <= i16::MAX as usize) };
        let len = QUADS / Self::PIECES;
        let mut dots = [[simd.start_dots(0); VECTORS]; ROWS];
        for_each_quad!(QUAD, {
            self.prefetch_line::<S, QUAD>(simd, prefetch);
            for vector in 0..VECTORS {
                let codes = self.load_quad::<S, QUAD>(simd, first_vector + vector);
                for (dots, input) in dots.iter_mut().zip(inputs) {
                    let earlier = if QUAD.is_multiple_of(len) { None } else { Some(dots[vector]) };
                    dots[vector] = simd.narrow_dot(earlier, codes, &input.0.rounded.quads[QUAD]);
                }
            }
            if const { (QUAD + 1).is_multiple_of(QUADS / Self::PIECES) } {
                add_piece(simd, (steps, first_vector, QUAD / len), inputs, &dots, sums);
            }
        });
    }
}

#[inline(always)]
fn add_piece<
    S: Simd,
    const BITS: usize,
    const STEPS: usize,
    const VECTORS: usize,
    const ROWS: usize,
>(
    simd: S,
    (steps, first_vector, piece): (impl Steps, usize, usize),
    inputs: &[NarrowInput<BITS, STEPS>; ROWS],
    dots: &[[S::I32; VECTORS]; ROWS],
    sums: &mut Sums<S, VECTORS, ROWS>,
) {
    for vector in 0..VECTORS {
        let scales = steps.load(simd, first_vector + vector, piece, 0);
        let least = steps.load(simd, first_vector + vector, piece, STEPS - 1);
        for (row, NarrowInput(input)) in inputs.iter().enumerate() {
            let (scale, total) = (simd.splat(input.rounded.scale), simd.splat(input.totals[piece]));
            let (dots, sum) = (simd.narrow_to_f32(dots[row][vector]), &mut sums[row][vector]);
            *sum = match STEPS {
                1 => simd.mul_add(simd.mul_add(dots, scale, total), scales, *sum),
                _ => simd.mul_add(simd.mul(dots, scale), scales, simd.mul_add(least, total, *sum)),
            };
        }
    }
}

/// The first bytes, four in each word, so that they can be unpacked together.
#[inline(always)]
pub(super) fn quads_in<const N: usize>(bytes: &[u8]) -> [u32; N] {
    let mut quads = [0; N];
    for (quad, &bytes) in quads.iter_mut().zip(bytes[..4 * N].as_chunks().0) {
        *quad = u32::from_le_bytes(bytes);
    }
    quads
}

/// The codes in the first 16 bytes: those of their low halves, and then of their high ones.
#[inline(always)]
pub(super) fn nibbles(bytes: &[u8]) -> [u32; QUADS] {
    let both = quads_in::<4>(bytes);
    std::array::from_fn(|at| both[at % 4] >> (at / 4 * 4) & (15 * EACH_BYTE))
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
