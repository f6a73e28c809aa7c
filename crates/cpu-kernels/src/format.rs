//! The formats of weights, and the packing of inputs to suit them.

use std::fmt;

use crate::Isa;
use crate::blocks::{self, BLOCK_COLUMNS, InputBlock, WeightBlock};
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
}

/// Evaluates `$body` with `$block` standing for the format's [`WeightBlock`].
macro_rules! with_block_type {
    ($format:expr, $block:ident => $body:expr) => {
        with_block_type!($format, $block => $body;
            F32: crate::blocks::FloatBlock<crate::blocks::F32Column>,
            F16: crate::blocks::FloatBlock<crate::blocks::F16Column>,
            Bf16: crate::blocks::FloatBlock<crate::blocks::Bf16Column>,
            Q8_0: crate::blocks::Q8Block)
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
    /// The number of words that an input row of `columns` values packs into.
    pub fn packed_input_len(self, columns: usize) -> usize {
        let block_bytes = with_block_type!(self, B => size_of::<<B as WeightBlock>::Input>());
        columns.div_ceil(BLOCK_COLUMNS) * block_bytes / size_of::<u32>()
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
            let packed = bytemuck::cast_slice_mut::<_, <B as WeightBlock>::Input>(packed);
            isa.run(Pack { inputs, columns, packed });
        });
    }

    pub(crate) fn panel_bytes(self, columns: usize) -> usize {
        columns.div_ceil(BLOCK_COLUMNS).saturating_mul(with_block_type!(self, B => size_of::<B>()))
    }
}

impl fmt::Display for WeightFormat {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::Bf16 => "BF16",
            Self::Q8_0 => "Q8_0",
        })
    }
}

struct Pack<'a, I> {
    inputs: &'a [f32],
    columns: usize,
    packed: &'a mut [I],
}

impl<I: InputBlock> Kernel for Pack<'_, I> {
    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        blocks::pack_inputs(self.inputs, self.columns, self.packed);
    }
}
