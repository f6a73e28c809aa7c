//! The formats of weights, and the packing of inputs to suit them.

use std::fmt;

use crate::Isa;
use crate::blocks::{self, BLOCK_COLUMNS, PANEL_ROWS, Rounded, WeightBlock};
use crate::product::Multiply;
use crate::simd::{Kernel, Simd};

/// How [`Weights`](crate::Weights) are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WeightFormat {
    /// 32-bit floats.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// 8.5 bits for each weight, as in GGUF. Inputs are rounded to 8 bits too.
    Q8_0,
    /// 4.5 bits. Here and below, inputs are rounded as for Q8_0.
    Q4_0,
    /// 5 bits: 4 for the code, and each block has a least value.
    Q4_1,
    /// 5.5 bits.
    Q5_0,
    /// 6 bits: 5 for the code, and each block has a least value.
    Q5_1,
    /// 4.5 bits in a file and 4.625 in memory, in blocks of 256.
    Q4K,
    /// 5.5 bits in a file and 5.625 in memory, in blocks of 256.
    Q5K,
    /// 6.5625 bits, in blocks of 256.
    Q6K,
    /// 2.625 bits, in blocks of 256 like all below but the last two.
    Q2K,
    /// 3.44 bits in a file and 3.625 in memory.
    Q3K,
    /// 1.56 bits in a file and 3.625 in memory.
    Iq1S,
    /// 1.75 bits in a file and 3.625 in memory.
    Iq1M,
    /// 2.06 bits in a file and 3.625 in memory.
    Iq2Xxs,
    /// 2.31 bits in a file and 3.625 in memory.
    Iq2Xs,
    /// 2.56 bits in a file and 3.625 in memory.
    Iq2S,
    /// 3.06 bits in a file and 4.375 in memory.
    Iq3Xxs,
    /// 3.44 bits in a file and 4.375 in memory.
    Iq3S,
    /// 4.25 bits in a file and 4.375 in memory.
    Iq4Xs,
    /// 4.5 bits, for unevenly spaced levels.
    Iq4Nl,
    /// 4.25 bits: floats of 4 bits, and a power of two for each 32.
    Mxfp4,
}

/// Evaluates `$body` with `$block` standing for the format's [`WeightBlock`].
macro_rules! with_block_type {
    ($format:expr, $block:ident => $body:expr) => {
        with_block_type!($format, $block => $body;
            F32: crate::blocks::FloatBlock<crate::blocks::F32Column>,
            F16: crate::blocks::FloatBlock<crate::blocks::F16Column>,
            Bf16: crate::blocks::FloatBlock<crate::blocks::Bf16Column>,
            Q8_0: crate::blocks::Q8Block,
            Q4_0: crate::blocks::SmallBlock<4, 1>,
            Q4_1: crate::blocks::SmallBlock<4, 2>,
            Q5_0: crate::blocks::SmallBlock<5, 1>,
            Q5_1: crate::blocks::SmallBlock<5, 2>,
            Q4K: crate::blocks::KBlock<4, 2>,
            Q5K: crate::blocks::KBlock<5, 2>,
            Q6K: crate::blocks::KBlock<6, 1>,
            Q2K: crate::blocks::Q2KBlock,
            Q3K: crate::blocks::code_books::ThreeBitBook<crate::blocks::code_books::Q3K>,
            Iq1S: crate::blocks::code_books::ThreeBitBook<crate::blocks::code_books::Iq1S>,
            Iq1M: crate::blocks::code_books::ThreeBitBook<crate::blocks::code_books::Iq1M>,
            Iq2Xxs: crate::blocks::code_books::ThreeBitBook<crate::blocks::code_books::Iq2Xxs>,
            Iq2Xs: crate::blocks::code_books::ThreeBitBook<crate::blocks::code_books::Iq2Xs>,
            Iq2S: crate::blocks::code_books::ThreeBitBook<crate::blocks::code_books::Iq2S>,
            Iq3Xxs: crate::blocks::code_books::FourBitBook<crate::blocks::code_books::Iq3Xxs>,
            Iq3S: crate::blocks::code_books::FourBitBook<crate::blocks::code_books::Iq3S>,
            Iq4Xs: crate::blocks::code_books::FourBitBook<crate::blocks::code_books::Iq4Xs>,
            Iq4Nl: crate::blocks::LevelBlock<half::f16>,
            Mxfp4: crate::blocks::LevelBlock<crate::blocks::Exponent>)
    };
    ($format:expr, $block:ident => $body:expr; $($variant:ident: $type:ty),*) => {
        match $format {
            $(crate::WeightFormat::$variant => {
                type $block = $type;
                $body
            })*
        }
    };
}
pub(crate) use with_block_type;

impl WeightFormat {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::Q2K,
        Self::Q3K,
        Self::Iq1S,
        Self::Iq1M,
        Self::Iq2Xxs,
        Self::Iq2Xs,
        Self::Iq2S,
        Self::Iq3Xxs,
        Self::Iq3S,
        Self::Iq4Xs,
        Self::Iq4Nl,
        Self::Mxfp4,
    ];

    /// The memory that [`Weights`](crate::Weights) of this size take.
    pub fn matrix_bytes(self, rows: usize, columns: usize) -> usize {
        let (blocks, block_bytes) = self.panel_blocks(columns);
        rows.div_ceil(PANEL_ROWS).saturating_mul(blocks).saturating_mul(block_bytes)
    }

    /// Unpacks whole blocks, as a GGUF file stores them.
    ///
    /// # Panics
    ///
    /// If `stored` does not hold as many numbers as `values`.
    pub fn decode(self, stored: &[u8], values: &mut [f32]) {
        self.assert_holds(stored, values.len());
        with_block_type!(self, B => B::decode(stored, values));
    }

    pub(crate) fn assert_holds(self, stored: &[u8], columns: usize) {
        let (bytes, slabs) =
            with_block_type!(self, B => (B::STORED_BYTES, <B as WeightBlock>::SLABS));
        let is_float = !self.rounds_inputs();
        assert!(is_float || stored.len().is_multiple_of(bytes), "the bytes end within a block");
        assert_eq!(stored.len() * slabs * BLOCK_COLUMNS, columns * bytes);
    }

    /// Whether a product rounds its inputs to bytes, as [`round_row`](crate::round_row) does.
    pub fn rounds_inputs(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// The number of words that an input row of `columns` values packs into.
    pub fn packed_input_len(self, columns: usize) -> usize {
        with_block_type!(self, B => {
            type M = <B as WeightBlock>::Multiplied;
            blocks::slabs::<M>(columns) * size_of::<<M as Multiply>::Input>() / size_of::<u32>()
        })
    }

    /// Packs `inputs`, rows of `columns` values, for weights of this format. The work may be cut
    /// up, and the result sliced, at any multiple of [`GROUP_ROWS`](crate::GROUP_ROWS) rows.
    ///
    /// # Panics
    ///
    /// If the two slices do not hold the same whole number of rows.
    pub fn pack_inputs(self, isa: Isa, inputs: &[f32], columns: usize, packed: &mut [u32]) {
        assert!(inputs.len().is_multiple_of(columns), "the inputs end within a row");
        assert_eq!(packed.len(), inputs.len() / columns * self.packed_input_len(columns));
        with_block_type!(self, B => {
            let packed = bytemuck::cast_slice_mut(packed);
            isa.run(Pack::<<B as WeightBlock>::Multiplied> { inputs, columns, packed });
        });
    }

    /// Like [`WeightFormat::pack_inputs`] and with its result, for rows that have been through
    /// [`round_row`](crate::round_row).
    ///
    /// # Panics
    ///
    /// Also if this format does not round its inputs.
    pub fn pack_rounded(self, isa: Isa, rounded: &[u32], columns: usize, packed: &mut [u32]) {
        let len = crate::rounded_len(columns);
        assert!(rounded.len().is_multiple_of(len), "the inputs end within a row");
        assert_eq!(packed.len(), rounded.len() / len * self.packed_input_len(columns));
        let (rounded, slabs) = (bytemuck::cast_slice(rounded), columns.div_ceil(BLOCK_COLUMNS));
        with_block_type!(self, B => {
            let packed = bytemuck::cast_slice_mut(packed);
            isa.run(PackRounded::<<B as WeightBlock>::Multiplied> { rounded, slabs, packed });
        });
    }

    /// How many blocks a panel has, and the bytes of each.
    pub(crate) fn panel_blocks(self, columns: usize) -> (usize, usize) {
        with_block_type!(self, B => (columns.div_ceil(<B as WeightBlock>::SLABS * BLOCK_COLUMNS), size_of::<B>()))
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::Q8_0 => "Q8_0",
            Self::Q4_0 => "Q4_0",
            Self::Q4_1 => "Q4_1",
            Self::Q5_0 => "Q5_0",
            Self::Q5_1 => "Q5_1",
            Self::Q4K => "Q4_K",
            Self::Q5K => "Q5_K",
            Self::Q6K => "Q6_K",
            Self::Q2K => "Q2_K",
            Self::Q3K => "Q3_K",
            Self::Iq1S => "IQ1_S",
            Self::Iq1M => "IQ1_M",
            Self::Iq2Xxs => "IQ2_XXS",
            Self::Iq2Xs => "IQ2_XS",
            Self::Iq2S => "IQ2_S",
            Self::Iq3Xxs => "IQ3_XXS",
            Self::Iq3S => "IQ3_S",
            Self::Iq4Xs => "IQ4_XS",
            Self::Iq4Nl => "IQ4_NL",
            Self::Mxfp4 => "MXFP4",
        })
    }
}

struct Pack<'a, B: Multiply> {
    inputs: &'a [f32],
    columns: usize,
    packed: &'a mut [B::Input],
}

impl<B: Multiply> Kernel for Pack<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        blocks::pack_inputs::<S, B>(simd, self.inputs, self.columns, self.packed);
    }
}

struct PackRounded<'a, B: Multiply> {
    rounded: &'a [Rounded],
    slabs: usize,
    packed: &'a mut [B::Input],
}

impl<B: Multiply> Kernel for PackRounded<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        blocks::pack_rounded::<S, B>(simd, self.rounded, self.slabs, self.packed);
    }
}
