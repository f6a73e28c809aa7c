//! Q8_0: 32 signed bytes and an f16 scale, rounded as GGUF files have them.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::bytes::ByteInput;
use super::rounded::{QUADS, largest_magnitude, nearest_byte, reciprocal};
use super::words::{are_whole, words_from};
use super::{
    BlockRow, PANEL_ROWS, Quantized, SlabCodes, WeightBlock, bits_of_units, half_at,
    set_each_stored,
};
use crate::simd::Simd;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Q8Block {
    /// Four columns at a time, for each row. 128 is added, as x86 multiplies unsigned by signed.
    quads: [[[u8; 4]; PANEL_ROWS]; QUADS],
    scales: [f16; PANEL_ROWS],
}

const _: () = assert!(size_of::<Q8Block>() == PANEL_ROWS * 34);

impl WeightBlock for Q8Block {
    type Multiplied = Self;

    const STORED_BYTES: usize = 34;

    #[inline(always)]
    fn set_row(&mut self, row: usize, values: &[BlockRow]) {
        let values = &values[0];
        let scale = largest_magnitude(values) / 127.0;
        let inverse = reciprocal(scale);
        let mut stored = [0; Self::STORED_BYTES];
        stored[..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        for (byte, value) in stored[2..].iter_mut().zip(values) {
            *byte = nearest_byte((value * inverse).round()).cast_unsigned();
        }
        self.set_stored(row, &stored);
    }

    #[inline(always)]
    fn set_stored(&mut self, row: usize, bytes: &[u8]) {
        for (quads, quad) in self.quads.iter_mut().zip(bytes[2..Self::STORED_BYTES].as_chunks().0) {
            quads[row] = (u32::from_ne_bytes(*quad) ^ 0x8080_8080).to_ne_bytes();
        }
        self.scales[row] = half_at(bytes, 0);
    }

    #[inline(always)]
    fn set_all_stored<S: Simd>(&mut self, simd: S, rows: &[&[u8]; PANEL_ROWS]) {
        if !are_whole(rows, Self::STORED_BYTES) {
            return set_each_stored(self, rows);
        }
        let words = words_from(simd, rows, 2);
        for (quad, word) in self.quads.as_flattened_mut().iter_mut().zip(words.as_flattened()) {
            *quad = (word ^ 0x8080_8080).to_ne_bytes();
        }
        self.scales.iter_mut().zip(rows).for_each(|(scale, row)| *scale = half_at(row, 0));
    }

    fn row(&self, row: usize, _: usize) -> BlockRow {
        let scale = self.scales[row].to_f32();
        std::array::from_fn(|at| (f32::from(self.quads[at / 4][row][at % 4]) - 128.0) * scale)
    }

    fn codes(&self, row: usize, _: usize) -> Option<SlabCodes> {
        let quads = self.quads.each_ref().map(|it| u32::from_le_bytes(it[row]) ^ 0x8080_8080);
        let units = bits_of_units(std::slice::from_ref(&self.scales), row);
        Some(SlabCodes { quads, units, ..Default::default() })
    }
}

impl Quantized for Q8Block {
    type Rounded = ByteInput<1>;

    #[inline(always)]
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, _: usize, at: usize) -> S::Quads {
        simd.load_quads(&self.quads[QUAD], at)
    }

    #[inline(always)]
    fn steps<S: Simd>(&self, simd: S, _: [usize; 2], at: usize) -> [S::Register; 2] {
        [simd.load_f16(&self.scales, at); 2]
    }
}

/// Likewise, filled column by column. Each column has its own scale, which is left to the inputs.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct ByteColumns([[[u8; 4]; PANEL_ROWS]; QUADS]);

impl ByteColumns {
    #[inline(always)]
    pub fn set_column(&mut self, column: usize, values: &[f32; PANEL_ROWS], scale: f32) {
        let (inverse, shift) = (reciprocal(scale), column % 4 * 8);
        for (quad, value) in self.0[column / 4].iter_mut().zip(values) {
            let byte = u32::from(nearest_byte(value * inverse).cast_unsigned() ^ 128);
            *quad = (u32::from_le_bytes(*quad) & !(255 << shift) | byte << shift).to_le_bytes();
        }
    }
}

impl Quantized for ByteColumns {
    type Rounded = ByteInput<1>;

    #[inline(always)]
    fn quad<S: Simd, const QUAD: usize>(&self, simd: S, _: usize, at: usize) -> S::Quads {
        simd.load_quads(&self.0[QUAD], at)
    }

    #[inline(always)]
    fn steps<S: Simd>(&self, simd: S, _: [usize; 2], _: usize) -> [S::Register; 2] {
        simd.splat(1.0)
    }
}
