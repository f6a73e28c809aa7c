//! How weights and inputs lie in memory, and the innermost step of their product.
//!
//! A matrix of weights is cut into *panels* of 32 rows, and each panel into *slabs* of 32 columns,
//! stored in that order: a product reads one straight run of memory. A *block* is one slab, or
//! eight that share their scales. Inputs are packed in *groups* of up to 12 rows, slab by slab,
//! with the group's rows side by side. Edges are padded with zeros. A new format is one more
//! [`WeightBlock`]; it inherits the tiling.

pub(crate) mod code_books;
mod float;
mod k_quants;
mod looked_up;
mod narrow;
mod q2_k;
mod q8_0;
mod rounded;
mod small;
mod small_levels;

use bytemuck::Pod;
use half::f16;

pub(crate) use self::float::{Bf16Column, F16Column, F32Column, FloatBlock};
pub(crate) use self::k_quants::KBlock;
pub(crate) use self::q2_k::Q2KBlock;
pub(crate) use self::q8_0::Q8Block;
pub(crate) use self::rounded::Rounded;
pub(crate) use self::small::SmallBlock;
pub(crate) use self::small_levels::{Exponent, LevelBlock};
use crate::prefetch::Prefetch;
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

/// `ROWS` inputs by `VECTORS` vectors of outputs, held in registers.
pub(crate) type Sums<S, const VECTORS: usize, const ROWS: usize> =
    [[<S as Simd>::F32; VECTORS]; ROWS];

pub(crate) trait WeightBlock: Pod {
    type Input: InputBlock;
    /// A block of the same layout, whose product serves this one too.
    type Multiplied: WeightBlock;

    const SLABS: usize = 1;
    /// The length of one row of a block in a GGUF file.
    const STORED_BYTES: usize;
    /// The most input rows in a tile, where the registers hold 8 vectors and where they hold 32.
    const TILE_ROWS: [usize; 2];

    /// Rounds `values`, which has a row for each slab.
    fn set_row(&mut self, row: usize, values: &[BlockRow]);

    /// Rearranges a row from a GGUF file. Only a row of floats may be short.
    fn set_stored(&mut self, row: usize, bytes: &[u8]);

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

    /// Adds one slab's products to `sums`, for the panel's vectors from `first_vector` on. What is
    /// done to one sum must not depend on `VECTORS` or `ROWS`.
    fn accumulate<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        slab_and_first_vector: (usize, usize),
        inputs: &[Self::Input; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    );
}

pub(crate) trait InputBlock: Pod {
    fn encode(values: &BlockRow) -> Self;

    /// What `encode` makes of the values that were rounded. Floats have no such thing.
    fn of_rounded(_rounded: &Rounded) -> Option<Self> {
        None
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
pub(crate) fn pack_inputs<B: WeightBlock>(rows: &[f32], columns: usize, packed: &mut [B::Input]) {
    let (used, slabs) = (columns.div_ceil(BLOCK_COLUMNS), slabs::<B>(columns));
    let groups = rows.chunks(GROUP_ROWS * columns).zip(packed.chunks_mut(GROUP_ROWS * slabs));
    for (rows, packed) in groups {
        let group_rows = rows.len() / columns;
        for (row, values) in rows.chunks(columns).enumerate() {
            for_each_block(
                values,
                #[inline(always)]
                |slab, values| packed[slab * group_rows + row] = InputBlock::encode(values),
            );
        }
        bytemuck::fill_zeroes(&mut packed[used * group_rows..]);
    }
}

/// Like [`pack_inputs`], for rows of so many `used` slabs that are rounded already.
#[inline(always)]
pub(crate) fn pack_rounded<B: WeightBlock>(rows: &[Rounded], used: usize, packed: &mut [B::Input]) {
    let slabs = used.next_multiple_of(B::SLABS);
    for (rows, packed) in rows.chunks(GROUP_ROWS * used).zip(packed.chunks_mut(GROUP_ROWS * slabs))
    {
        let group_rows = rows.len() / used;
        for (row, blocks) in rows.chunks(used).enumerate() {
            for (slab, block) in blocks.iter().enumerate() {
                packed[slab * group_rows + row] =
                    InputBlock::of_rounded(block).expect("the format rounds its inputs");
            }
        }
        bytemuck::fill_zeroes(&mut packed[used * group_rows..]);
    }
}

/// How many slabs the whole blocks have that hold so many `columns`.
#[inline(always)]
pub(crate) fn slabs<B: WeightBlock>(columns: usize) -> usize {
    columns.div_ceil(B::SLABS * BLOCK_COLUMNS) * B::SLABS
}
