//! Weights in f32, f16 or bfloat16. The products are always taken in f32.

use bytemuck::{Pod, Zeroable};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{BLOCK_COLUMNS, BlockRow, InputBlock, PANEL_ROWS, Sums, WeightBlock};
use crate::prefetch::{Prefetch, STEP_BYTES};
use crate::simd::{LANES, Simd};

/// The weights that a panel's rows give to one input value.
pub(crate) trait Column: Pod {
    fn set_row(columns: &mut [Self; BLOCK_COLUMNS], row: usize, values: &BlockRow);
    fn decode(bytes: &[u8], values: &mut [f32]);
    fn get(&self, row: usize) -> f32;
    fn load<S: Simd>(&self, simd: S, vector: usize) -> S::F32;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct FloatBlock<C>(pub [C; BLOCK_COLUMNS]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct F32Column([f32; PANEL_ROWS]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct F16Column(pub [f16; PANEL_ROWS]);

/// Rows `i` and `i + 16` share a word, so that one shift or one mask widens a whole vector.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Bf16Column([u32; LANES]);

impl<C: Column> WeightBlock for FloatBlock<C> {
    type Input = BlockRow;
    type Multiplied = Self;

    const STORED_BYTES: usize = size_of::<Self>() / PANEL_ROWS;
    const TILE_ROWS: [usize; 2] = [6, 12];

    #[inline(always)]
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        C::set_row(&mut self.0, row, &values[0]);
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        let mut values = [0.0; BLOCK_COLUMNS];
        C::decode(bytes, &mut values[..bytes.len() * BLOCK_COLUMNS / Self::STORED_BYTES]);
        C::set_row(&mut self.0, row, &values);
    }

    fn row(&self, row: usize, _: usize) -> BlockRow {
        self.0.each_ref().map(|column| column.get(row))
    }

    fn decode(bytes: &[u8], values: &mut [f32]) {
        C::decode(bytes, values);
    }

    #[inline(always)]
    fn accumulate<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &self,
        simd: S,
        (_, first_vector): (usize, usize),
        inputs: &[BlockRow; ROWS],
        sums: &mut Sums<S, VECTORS, ROWS>,
        prefetch: &mut impl Prefetch,
    ) {
        for pair in 0..BLOCK_COLUMNS / 2 {
            for index in [2 * pair, 2 * pair + 1] {
                let column = &self.0[index];
                if (index * size_of::<C>()).is_multiple_of(STEP_BYTES) {
                    prefetch.step(simd, column);
                }
                let mut weights = [simd.splat(0.0); VECTORS];
                for (vector, weights) in weights.iter_mut().enumerate() {
                    *weights = column.load(simd, first_vector + vector);
                }
                for (input, sums) in inputs.iter().zip(sums.iter_mut()) {
                    let input = simd.splat(input[index]);
                    for (sum, &weights) in sums.iter_mut().zip(&weights) {
                        *sum = simd.mul_add(weights, input, *sum);
                    }
                }
            }
        }
    }
}

impl InputBlock for BlockRow {
    #[inline(always)]
    fn encode(values: &BlockRow) -> Self {
        *values
    }
}

impl Column for F32Column {
    #[inline(always)]
    fn set_row(columns: &mut [Self; BLOCK_COLUMNS], row: usize, values: &BlockRow) {
        for (column, &value) in columns.iter_mut().zip(values) {
            column.0[row] = value;
        }
    }

    #[inline(always)]
    fn decode(bytes: &[u8], values: &mut [f32]) {
        for (value, &bytes) in values.iter_mut().zip(bytes.as_chunks().0) {
            *value = f32::from_le_bytes(bytes);
        }
    }

    fn get(&self, row: usize) -> f32 {
        self.0[row]
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, vector: usize) -> S::F32 {
        simd.load(&self.0.as_chunks().0[vector])
    }
}

impl F16Column {
    pub(crate) fn new(values: &BlockRow) -> Self {
        let mut column = Self::zeroed();
        column.0.convert_from_f32_slice(values);
        column
    }
}

impl Column for F16Column {
    #[inline(always)]
    fn set_row(columns: &mut [Self; BLOCK_COLUMNS], row: usize, values: &BlockRow) {
        for (column, value) in columns.iter_mut().zip(Self::new(values).0) {
            column.0[row] = value;
        }
    }

    #[inline(always)]
    fn decode(bytes: &[u8], values: &mut [f32]) {
        for (values, bytes) in values.chunks_mut(BLOCK_COLUMNS).zip(bytes.chunks(2 * BLOCK_COLUMNS))
        {
            let mut halves = [f16::ZERO; BLOCK_COLUMNS];
            for (half, &bytes) in halves.iter_mut().zip(bytes.as_chunks().0) {
                *half = f16::from_le_bytes(bytes);
            }
            halves[..values.len()].convert_to_f32_slice(values);
        }
    }

    fn get(&self, row: usize) -> f32 {
        self.0[row].to_f32()
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, vector: usize) -> S::F32 {
        simd.load_f16(&self.0.as_chunks().0[vector])
    }
}

impl Bf16Column {
    /// Where a row lies among the words' halves, in memory order.
    fn half_index(row: usize) -> usize {
        2 * (row % LANES) + ((row / LANES) ^ usize::from(cfg!(target_endian = "big")))
    }
}

impl Column for Bf16Column {
    #[inline(always)]
    fn set_row(columns: &mut [Self; BLOCK_COLUMNS], row: usize, values: &BlockRow) {
        let mut narrow = [bf16::ZERO; BLOCK_COLUMNS];
        for (narrow, &value) in narrow.iter_mut().zip(values) {
            *narrow = bf16::from_f32(value);
        }
        for (column, value) in columns.iter_mut().zip(narrow) {
            bytemuck::cast_slice_mut(&mut column.0)[Self::half_index(row)] = value;
        }
    }

    #[inline(always)]
    fn decode(bytes: &[u8], values: &mut [f32]) {
        for (value, &[low, high]) in values.iter_mut().zip(bytes.as_chunks().0) {
            *value = f32::from_le_bytes([0, 0, low, high]);
        }
    }

    fn get(&self, row: usize) -> f32 {
        bytemuck::cast_slice::<_, bf16>(&self.0)[Self::half_index(row)].to_f32()
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, vector: usize) -> S::F32 {
        simd.load_bf16(&self.0, vector == 1)
    }
}
