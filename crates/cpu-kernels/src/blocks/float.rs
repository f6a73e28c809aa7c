//! Weights in f32, f16 or bfloat16. The products are always taken in f32.

use bytemuck::{Pod, Zeroable};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::words::{are_whole, words_from};
use super::{
    BLOCK_COLUMNS, BlockRow, InputBlock, PANEL_ROWS, Rounded, WeightBlock, for_each_block,
    set_each_row, set_each_stored,
};
use crate::simd::{LANES, SIDE, Simd};

/// The weights that a panel's rows give to one input value.
pub(crate) trait Column: Pod {
    fn set_row(columns: &mut [Self; BLOCK_COLUMNS], row: usize, values: &BlockRow);
    fn decode(bytes: &[u8], values: &mut [f32]);
    fn of_values(values: &[f32; PANEL_ROWS]) -> Self;
    /// From one word of each row in a file, which has one column or two.
    fn set_words(columns: &mut [Self], words: &[u32; PANEL_ROWS]);
    fn get(&self, row: usize) -> f32;
    /// Register number `at` across the panel.
    fn load<S: Simd>(&self, simd: S, at: usize) -> S::Register;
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

/// Rows `i` and `i + 16` share a word, so that one shift or one mask widens a whole register.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Bf16Column([u32; LANES]);

impl<C: Column> WeightBlock for FloatBlock<C> {
    type Multiplied = Self;

    const STORED_BYTES: usize = size_of::<Self>() / PANEL_ROWS;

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

    #[inline(always)]
    fn set_all_stored<S: Simd>(&mut self, simd: S, rows: &[&[u8]; PANEL_ROWS]) {
        if !are_whole(rows, Self::STORED_BYTES) {
            return set_each_stored(self, rows);
        }
        let in_a_word = 4 * BLOCK_COLUMNS / Self::STORED_BYTES;
        for (part, columns) in self.0.chunks_mut(SIDE * in_a_word).enumerate() {
            let words = words_from(simd, rows, part * 4 * SIDE);
            for (columns, words) in columns.chunks_mut(in_a_word).zip(&words) {
                C::set_words(columns, words);
            }
        }
    }

    #[inline(always)]
    fn set_rows<S: Simd>(&mut self, simd: S, rows: &[&[f32]]) {
        if rows.len() < PANEL_ROWS || rows[0].len() < BLOCK_COLUMNS {
            return set_each_row(self, rows);
        }
        let mut bytes = [&[][..]; PANEL_ROWS];
        bytes.iter_mut().zip(rows).for_each(|(bytes, row)| *bytes = bytemuck::cast_slice(row));
        for (part, columns) in self.0.chunks_mut(SIDE).enumerate() {
            for (column, words) in columns.iter_mut().zip(words_from(simd, &bytes, part * 4 * SIDE))
            {
                *column = C::of_values(&bytemuck::cast(words));
            }
        }
    }

    fn row(&self, row: usize, _: usize) -> BlockRow {
        self.0.each_ref().map(|column| column.get(row))
    }

    fn decode(bytes: &[u8], values: &mut [f32]) {
        C::decode(bytes, values);
    }
}

impl InputBlock for BlockRow {
    #[inline(always)]
    fn encode<S: Simd>(_: S, row: &[f32], mut put: impl FnMut(usize, Self)) {
        for_each_block(
            row,
            #[inline(always)]
            |slab, values| put(slab, *values),
        );
    }

    fn of_rounded<S: Simd>(_: S, _: &Rounded) -> Option<Self> {
        None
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

    #[inline(always)]
    fn of_values(values: &[f32; PANEL_ROWS]) -> Self {
        Self(*values)
    }

    #[inline(always)]
    fn set_words(columns: &mut [Self], words: &[u32; PANEL_ROWS]) {
        columns[0] = bytemuck::cast(*words);
    }

    fn get(&self, row: usize) -> f32 {
        self.0[row]
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> S::Register {
        simd.load_f32(&self.0, at)
    }
}

impl Column for F16Column {
    #[inline(always)]
    fn set_row(columns: &mut [Self; BLOCK_COLUMNS], row: usize, values: &BlockRow) {
        for (column, value) in columns.iter_mut().zip(Self::of_values(values).0) {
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

    #[inline(always)]
    fn of_values(values: &[f32; PANEL_ROWS]) -> Self {
        let mut column = Self::zeroed();
        column.0.convert_from_f32_slice(values);
        column
    }

    #[inline(always)]
    fn set_words(columns: &mut [Self], words: &[u32; PANEL_ROWS]) {
        for (column, shift) in columns.iter_mut().zip([0, 16]) {
            for (half, word) in column.0.iter_mut().zip(words) {
                *half = f16::from_bits((word >> shift) as u16);
            }
        }
    }

    fn get(&self, row: usize) -> f32 {
        self.0[row].to_f32()
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> S::Register {
        simd.load_f16(&self.0, at)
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

    #[inline(always)]
    fn of_values(values: &[f32; PANEL_ROWS]) -> Self {
        let (mut column, bits) =
            (Self::zeroed(), |row: usize| bf16::from_f32(values[row]).to_bits());
        for (row, pair) in column.0.iter_mut().enumerate() {
            *pair = u32::from(bits(row)) | u32::from(bits(row + LANES)) << 16;
        }
        column
    }

    #[inline(always)]
    fn set_words(columns: &mut [Self], words: &[u32; PANEL_ROWS]) {
        for (column, shift) in columns.iter_mut().zip([0, 16]) {
            for (row, pair) in column.0.iter_mut().enumerate() {
                *pair = words[row] >> shift & 0xffff | words[row + LANES] >> shift << 16;
            }
        }
    }

    fn get(&self, row: usize) -> f32 {
        bytemuck::cast_slice::<_, bf16>(&self.0)[Self::half_index(row)].to_f32()
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, at: usize) -> S::Register {
        simd.load_bf16(&self.0, at)
    }
}
