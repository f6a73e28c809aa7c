//! One panel of weights times some rows of inputs.

mod floats;
mod quantized;

use bytemuck::Pod;

use crate::blocks::{InputBlock, PANEL_ROWS};
use crate::prefetch::{Ahead, LINE, Prefetch};
use crate::simd::{Kernel, Simd};

/// A panel's blocks in the order of their columns, wherever they lie.
pub(crate) trait Panel<B>: Copy {
    fn block_count(self) -> usize;

    fn part(self, first: usize, len: usize) -> Self;

    /// Starts so many `bytes` on, and takes so many `steps` for a block.
    fn ahead(self, bytes: usize, steps: usize) -> Ahead;

    /// Calls [`Accumulate::add`] on each block, with `usual` or with a prefetcher that knows better.
    fn add_to(self, tile: &mut impl Accumulate<B>, usual: &mut impl Prefetch);
}

/// Some rows' sums, while they are taken.
pub(crate) trait Accumulate<B> {
    fn add(&mut self, block: &B, prefetch: &mut impl Prefetch);
}

impl<B> Panel<B> for &[B] {
    #[inline(always)]
    fn block_count(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn part(self, first: usize, len: usize) -> Self {
        &self[first..][..len]
    }

    #[inline(always)]
    fn ahead(self, bytes: usize, steps: usize) -> Ahead {
        let next = self.as_ptr().cast::<u8>().wrapping_add(bytes);
        Ahead { next, apart: LINE, stride: size_of::<B>().div_ceil(steps) }
    }

    #[inline(always)]
    fn add_to(self, tile: &mut impl Accumulate<B>, usual: &mut impl Prefetch) {
        for block in self {
            tile.add(block, usual);
        }
    }
}

/// Sets `sums[row]` to the panel's product with that row of `inputs`.
pub(crate) struct PanelProduct<'a, B: Multiply, P = &'a [B]> {
    pub panel: P,
    pub inputs: &'a [B::Input],
    pub sums: &'a mut [[f32; PANEL_ROWS]],
}

/// What it does to one sum must not depend on the other rows, or on their number.
pub(crate) trait Multiply: Pod {
    type Input: InputBlock;

    const SLABS: usize;

    fn multiply<S: Simd, P: Panel<Self>>(simd: S, product: PanelProduct<Self, P>);
}

impl<B: Multiply, P: Panel<B>> Kernel for PanelProduct<'_, B, P> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let slabs = self.panel.block_count() * B::SLABS;
        assert_eq!(self.inputs.len(), self.sums.len() * slabs, "the inputs do not fit the weights");
        B::multiply(simd, self);
    }
}
