//! How weights and inputs lie in memory, and the innermost step of their product.
//!
//! A matrix of weights is cut into *panels* of 32 rows, and each panel into *slabs* of 32 columns,
//! stored in that order: a product reads one straight run of memory. A *block* is one slab, or
//! eight that share their scales. Inputs are packed in *groups* of up to 12 rows, slab by slab,
//! with the group's rows side by side. Edges are padded with zeros. A new format is one more
//! [`WeightBlock`], which unpacks to [`bytes`] or to [`narrow`] codes, and inherits their product.

mod bytes;
pub(crate) mod code_books;
mod float;
mod k_quants;
mod levels;
mod narrow;
mod q2_k;
mod q8_0;
mod rounded;
mod small;
mod small_levels;
mod words;

use bytemuck::Pod;
use half::f16;

pub(crate) use self::bytes::ByteInput;
pub(crate) use self::float::{Bf16Column, Column, F16Column, F32Column, FloatBlock};
pub(crate) use self::k_quants::KBlock;
pub(crate) use self::q2_k::Q2KBlock;
pub(crate) use self::q8_0::{ByteColumns, Q8Block};
pub(crate) use self::rounded::{QUADS, Rounded, each_quad, largest_magnitude};
pub(crate) use self::small::SmallBlock;
pub(crate) use self::small_levels::{Exponent, LevelBlock};
use crate::product::Multiply;
use crate::simd::{LANES, Simd};

/// The rows of weights in a panel: the outputs that one product call computes for each input.
pub const PANEL_ROWS: usize = 2 * LANES;
/// The input rows that are packed together. Multiples of it fill the register tiles best.
pub const GROUP_ROWS: usize = 12;
pub(crate) const BLOCK_COLUMNS: usize = 32;

/// One row's share of a slab.
pub(crate) type BlockRow = [f32; BLOCK_COLUMNS];

/// 32 quantized weights of one row, taken apart for a device that packs them in its own way.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SlabCodes {
    /// A code in each byte, from the lowest. Q8_0's are signed.
    pub quads: [u32; 8],
    /// The bits of the block's numbers in f16: its scale, and its least value if it has one.
    pub units: [u16; 2],
    /// In blocks of 256, what those are multiplied by. Q4_K and Q5_K have one for each unit, and the others
    /// one for each half of the codes. Q2_K's hold the first unit's in their low four bits.
    pub multiples: [i8; 2],
    /// In Q3_K, MXFP4 and the IQ formats, what each code stands for.
    pub levels: [i8; 16],
    /// A further factor of those levels. With blocks of 32, it is their whole scale.
    pub factor: f32,
}

pub(crate) trait WeightBlock: Pod {
    /// A block of the same layout, whose product serves this one too.
    type Multiplied: Multiply;

    const SLABS: usize = <Self::Multiplied as Multiply>::SLABS;
    /// The length of one row of a block in a GGUF file.
    const STORED_BYTES: usize;

    /// Rounds `values`, which has a row for each slab.
    fn set_row(&mut self, row: usize, values: &[BlockRow]);

    /// Rearranges a row from a GGUF file. Only a row of floats may be short.
    fn set_stored(&mut self, row: usize, bytes: &[u8]);

    /// Likewise for all rows. Those that are empty stay as they are.
    #[inline(always)]
    fn set_all_stored<S: Simd>(&mut self, _simd: S, rows: &[&[u8]; PANEL_ROWS]) {
        set_each_stored(self, rows);
    }

    /// Rounds the block's columns of some first `rows`, which are padded with zeros.
    #[inline(always)]
    fn set_rows<S: Simd>(&mut self, _simd: S, rows: &[&[f32]]) {
        set_each_row(self, rows);
    }

    fn row(&self, row: usize, slab: usize) -> BlockRow;

    /// Floats have none.
    fn codes(&self, _row: usize, _slab: usize) -> Option<SlabCodes> {
        None
    }

    /// The values of a row from a GGUF file.
    fn decode(bytes: &[u8], values: &mut [f32]) {
        let mut block = Self::zeroed();
        let stored = bytes.chunks(Self::STORED_BYTES);
        for (bytes, values) in stored.zip(values.chunks_mut(Self::SLABS * BLOCK_COLUMNS)) {
            block.set_stored(0, bytes);
            for (slab, values) in values.chunks_mut(BLOCK_COLUMNS).enumerate() {
                values.copy_from_slice(&block.row(0, slab));
            }
        }
    }
}

/// How a product reads a block. `at` numbers the registers across the panel.
pub(crate) trait Quantized: Pod {
    type Rounded: QuantizedInput;

    const SLAB_COUNT: usize = 1;

    /// Four columns of a slab.
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, slab: usize, at: usize) -> S::Quads;

    /// The scales of a piece, and its least values if the format has any.
    fn steps<S: Simd>(&self, simd: S, slab_and_piece: [usize; 2], at: usize) -> [S::Register; 2];
}

/// The arithmetic between a slab of inputs and a register of weights, in three stages.
pub(crate) trait QuantizedInput: InputBlock {
    /// A slab's columns are cut into so many equal pieces, each with steps of its own: one or two.
    const PIECES: usize;

    fn quads(&self) -> &[[i8; 4]; QUADS];

    /// Adds to the `dots` so far. The first quad of a piece starts them anew.
    fn dot<S: Simd, const QUAD: usize>(&self, simd: S, dots: S::Dots, weights: S::Quads)
    -> S::Dots;

    fn product<S: Simd>(&self, simd: S, piece: usize, dots: S::Dots) -> S::Register;

    fn add<S: Simd>(
        &self,
        simd: S,
        piece: usize,
        product: S::Register,
        steps: [S::Register; 2],
        sum: S::Register,
    ) -> S::Register;
}

pub(crate) trait InputBlock: Pod {
    /// Passes each slab of `row` to `put`, with its index. The last is padded with zeros.
    #[inline(always)]
    fn encode<S: Simd>(simd: S, row: &[f32], mut put: impl FnMut(usize, Self)) {
        Rounded::for_each(
            simd,
            row,
            #[inline(always)]
            |slab, rounded| put(slab, Self::of_rounded(simd, rounded).expect("it rounds")),
        );
    }

    /// What `encode` makes of the values that were rounded. Floats have no such thing.
    fn of_rounded<S: Simd>(simd: S, rounded: &Rounded) -> Option<Self>;

    /// Is given a group of so many rows, once all its blocks are encoded.
    #[inline(always)]
    fn finish_group(_blocks: &mut [Self], _rows: usize) {}

    /// What the row's sums are to be multiplied by in the end.
    #[inline(always)]
    fn unit(&self) -> Option<f32> {
        None
    }
}

#[inline(always)]
fn set_each_stored(block: &mut impl WeightBlock, rows: &[&[u8]; PANEL_ROWS]) {
    for (row, bytes) in rows.iter().enumerate() {
        if !bytes.is_empty() {
            block.set_stored(row, bytes);
        }
    }
}

#[inline(always)]
fn set_each_row<B: WeightBlock>(block: &mut B, rows: &[&[f32]]) {
    for (row, values) in rows.iter().enumerate() {
        let padded = &mut [[0.0; BLOCK_COLUMNS]; 8][..B::SLABS];
        let whole = match values.as_chunks().0 {
            whole if whole.len() == B::SLABS => whole,
            _ => {
                padded.as_flattened_mut()[..values.len()].copy_from_slice(values);
                padded
            }
        };
        block.set_row(row, whole);
    }
}

#[inline(always)]
fn half_at(bytes: &[u8], at: usize) -> f16 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]])
}

fn bits_of_units(units: &[[f16; PANEL_ROWS]], row: usize) -> [u16; 2] {
    [0, 1].map(|at| units.get(at).map_or(0, |units| units[row].to_bits()))
}

/// Passes each slab of `row` to `visit`, with its index. The last is padded with zeros.
#[inline(always)]
pub(crate) fn for_each_block(row: &[f32], mut visit: impl FnMut(usize, &BlockRow)) {
    let (whole, rest) = row.as_chunks();
    for (index, block) in whole.iter().enumerate() {
        visit(index, block);
    }
    if !rest.is_empty() {
        let mut last = [0.0; BLOCK_COLUMNS];
        last[..rest.len()].copy_from_slice(rest);
        visit(whole.len(), &last);
    }
}

/// Packs rows of `columns` values, group by group, for weights of type `B`.
#[inline(always)]
pub(crate) fn pack_inputs<S: Simd, B: Multiply>(
    simd: S,
    rows: &[f32],
    columns: usize,
    packed: &mut [B::Input],
) {
    let (used, slabs) = (columns.div_ceil(BLOCK_COLUMNS), slabs::<B>(columns));
    let groups = rows.chunks(GROUP_ROWS * columns).zip(packed.chunks_mut(GROUP_ROWS * slabs));
    for (rows, packed) in groups {
        let group_rows = rows.len() / columns;
        for (row, values) in rows.chunks(columns).enumerate() {
            InputBlock::encode(
                simd,
                values,
                #[inline(always)]
                |slab, block| packed[slab * group_rows + row] = block,
            );
        }
        finish_group(packed, used, group_rows);
    }
}

/// Like [`pack_inputs`], for rows of so many `used` slabs that are rounded already.
#[inline(always)]
pub(crate) fn pack_rounded<S: Simd, B: Multiply>(
    simd: S,
    rows: &[Rounded],
    used: usize,
    packed: &mut [B::Input],
) {
    let slabs = used.next_multiple_of(B::SLABS);
    for (rows, packed) in rows.chunks(GROUP_ROWS * used).zip(packed.chunks_mut(GROUP_ROWS * slabs))
    {
        let group_rows = rows.len() / used;
        for (row, blocks) in rows.chunks(used).enumerate() {
            for (slab, block) in blocks.iter().enumerate() {
                packed[slab * group_rows + row] =
                    InputBlock::of_rounded(simd, block).expect("the format rounds its inputs");
            }
        }
        finish_group(packed, used, group_rows);
    }
}

#[inline(always)]
fn finish_group<I: InputBlock>(packed: &mut [I], used_slabs: usize, rows: usize) {
    let (used, padding) = packed.split_at_mut(used_slabs * rows);
    I::finish_group(used, rows);
    bytemuck::fill_zeroes(padding);
}

/// How many slabs the whole blocks have that hold so many `columns`.
#[inline(always)]
pub(crate) fn slabs<B: Multiply>(columns: usize) -> usize {
    columns.div_ceil(B::SLABS * BLOCK_COLUMNS) * B::SLABS
}
