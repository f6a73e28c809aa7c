//! What the formats of 2 to 6 bits share: where a weight's code lies, and the product.
//!
//! Each weight is `code × scale + least`, with an unsigned code. So a product is the codes' integer
//! dot product times the scale, plus the inputs' total times `least`. A format stores one or two
//! `STEPS`: the scale alone, with the middle code standing for zero, or the least value too.

use bytemuck::{Pod, Zeroable};

use super::rounded::{QUADS, Rounded, each_quad, reciprocal};
use super::{BLOCK_COLUMNS, BlockRow, GROUP_ROWS, InputBlock, PANEL_ROWS, QuantizedInput};
use crate::simd::{Multiple, Simd};

/// Times a byte, it gives a quad with that in each place.
pub(super) const EACH_BYTE: u32 = 0x0101_0101;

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
pub(crate) struct NarrowInput<const BITS: usize, const STEPS: usize>(InUnits);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct InUnits {
    quads: [[i8; 4]; QUADS],
    /// A whole number of units, which x86 applies for nothing as it widens the sums. To round it errs by
    /// under a tenth of what rounding the largest block to bytes does.
    scale: Multiple,
    /// In units, of each piece's values. With one step, times the negative of the middle code.
    totals: [f32; 2],
    /// The same for a whole row.
    unit: f32,
}

impl<const BITS: usize, const STEPS: usize> InputBlock for NarrowInput<BITS, STEPS> {
    /// Until its group is finished, a block's unit is its own scale.
    #[inline(always)]
    fn of_rounded<S: Simd>(simd: S, rounded: &Rounded) -> Option<Self> {
        let factor = if STEPS == 1 { -Codes::<BITS>::MIDDLE } else { 1.0 };
        let [first, second] = rounded.sums(simd, Codes::<BITS>::PIECES);
        let (totals, scale) = ([first as f32 * factor, second as f32 * factor], Zeroable::zeroed());
        Some(Self(InUnits { quads: rounded.quads, scale, totals, unit: rounded.scale }))
    }

    #[inline(always)]
    fn finish_group(blocks: &mut [Self], rows: usize) {
        // Comparing bits keeps a NaN.
        let mut largest = [0; GROUP_ROWS];
        for slab in blocks.chunks(rows) {
            for (largest, Self(block)) in largest.iter_mut().zip(slab) {
                *largest = block.unit.to_bits().max(*largest);
            }
        }
        let units = largest.map(|bits| f32::from_bits(bits) / f32::from(i16::MAX));
        let inverses = units.map(reciprocal);
        for slab in blocks.chunks_mut(rows) {
            for ((Self(block), unit), inverse) in slab.iter_mut().zip(units).zip(inverses) {
                let (scale, [first, second]) =
                    (Multiple::nearest(block.unit * inverse), block.totals);
                let totals = [first * scale.value, second * scale.value];
                (block.scale, block.totals, block.unit) = (scale, totals, unit);
            }
        }
    }

    #[inline(always)]
    fn unit(&self) -> Option<f32> {
        Some(self.0.unit)
    }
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
        self.set_rows(row, &quads.map(|quad| [quad]));
    }

    /// For `N` rows from the `first` on. Each step is a short loop over them, which vectorises.
    #[inline(always)]
    pub(super) fn set_rows<const N: usize>(&mut self, first: usize, quads: &[[u32; N]; QUADS]) {
        let mut lines = [[0; N]; BITS];
        each_quad!(QUAD => {
            for Field { line, above, mask } in const { fields(BITS, QUAD) } {
                for (word, quad) in lines[line].iter_mut().zip(&quads[QUAD]) {
                    *word |= (quad & (u32::from(mask) * EACH_BYTE)) << above;
                }
            }
        });
        for (line, words) in self.0.iter_mut().zip(&lines) {
            for (bytes, word) in line[first..first + N].iter_mut().zip(words) {
                *bytes = word.to_le_bytes();
            }
        }
    }

    pub(super) fn quads(&self, row: usize) -> [u32; QUADS] {
        let (words, mut quads) = (self.0.each_ref().map(|it| u32::from_le_bytes(it[row])), [0; 8]);
        each_quad!(QUAD => {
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
    pub(super) fn load_quad<S: Simd, const QUAD: usize>(&self, simd: S, at: usize) -> S::Quads {
        let [first, second, third] = const { fields(BITS, QUAD) };
        let mut codes = self.load(simd, first, at);
        if second.mask != 0 {
            codes = simd.or(codes, self.load(simd, second, at));
        }
        if third.mask != 0 {
            codes = simd.or(codes, self.load(simd, third, at));
        }
        codes
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, field: Field, at: usize) -> S::Quads {
        simd.load_bits(&self.0[field.line], at, field.above, field.mask)
    }
}

impl<const BITS: usize, const STEPS: usize> QuantizedInput for NarrowInput<BITS, STEPS> {
    const PIECES: usize = Codes::<BITS>::PIECES;

    #[inline(always)]
    fn quads(&self) -> &[[i8; 4]; QUADS] {
        &self.0.quads
    }

    #[inline(always)]
    fn dot<S: Simd, const QUAD: usize>(
        &self,
        simd: S,
        dots: S::Dots,
        weights: S::Quads,
    ) -> S::Dots {
        const { assert!(Codes::<BITS>::LARGEST as usize * 128 * QUADS / Self::PIECES < 1 << 15) };
        let earlier = if QUAD.is_multiple_of(QUADS / Self::PIECES) { None } else { Some(dots) };
        simd.narrow_dot(earlier, weights, &self.0.quads[QUAD])
    }

    #[inline(always)]
    fn product<S: Simd>(&self, simd: S, piece: usize, dots: S::Dots) -> S::Register {
        let total = if STEPS == 1 { Some(simd.splat(self.0.totals[piece])) } else { None };
        simd.narrow_times(dots, &self.0.scale, total)
    }

    #[inline(always)]
    fn add<S: Simd>(
        &self,
        simd: S,
        piece: usize,
        product: S::Register,
        [scales, least]: [S::Register; 2],
        sum: S::Register,
    ) -> S::Register {
        let sum = match STEPS {
            1 => sum,
            _ => simd.mul_add(least, simd.splat(self.0.totals[piece]), sum),
        };
        simd.mul_add(product, scales, sum)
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
