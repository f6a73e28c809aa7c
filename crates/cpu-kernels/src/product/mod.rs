//! One panel of weights times some rows of inputs.

mod floats;
mod quantized;

use bytemuck::Pod;

use crate::blocks::{InputBlock, PANEL_ROWS};
use crate::prefetch::{Ahead, JustAhead, LINE, Prefetch};
use crate::simd::{Kernel, Simd};

/// A panel's blocks in the order of their columns, wherever they lie.
pub(crate) trait Panel<B>: Copy {
    /// How far its prefetching has come, which is kept from pass to pass.
    type Ahead;

    fn block_count(self) -> usize;

    fn part(self, first: usize, len: usize) -> Self;

    /// Starts so many `bytes` on, and takes so many `steps` for a block.
    fn ahead(self, bytes: usize, steps: usize) -> Self::Ahead;

    /// Calls [`Accumulate::add`] on each block.
    fn add_to<S: Simd>(self, simd: S, tile: &mut impl Accumulate<B>, ahead: &mut Self::Ahead);
}

/// Some rows' sums, while they are taken.
pub(crate) trait Accumulate<B> {
    /// Whether it computes for longer than its weights take to arrive.
    const IS_BUSY: bool;

    fn add(&mut self, block: &B, prefetch: &mut impl Prefetch);
}

/// [`Panel::add_to`], for `blocks` that lie in straight runs of memory.
#[inline(always)]
pub(crate) fn add_runs<'a, S: Simd, B: 'a, T: Accumulate<B>>(
    simd: S,
    blocks: impl Iterator<Item = &'a B>,
    tile: &mut T,
    ahead: &mut Ahead,
) {
    // A copy stays in registers.
    let mut copy = JustAhead(*ahead);
    if const { !T::IS_BUSY } && !simd.reads_best_through_l2() {
        for block in blocks {
            tile.add(block, &mut copy);
        }
    } else {
        for block in blocks {
            tile.add(block, &mut copy.0);
        }
    }
    *ahead = copy.0;
}

impl<B> Panel<B> for &[B] {
    type Ahead = Ahead;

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
    fn add_to<S: Simd>(self, simd: S, tile: &mut impl Accumulate<B>, ahead: &mut Ahead) {
        add_runs(simd, self.iter(), tile, ahead);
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
    const IN_BYTES: bool;

    fn multiply<S: Simd, P: Panel<Self>>(simd: S, product: PanelProduct<Self, P>);
}

impl<B: Multiply, P: Panel<B>> Kernel for PanelProduct<'_, B, P> {
    const MULTIPLIES_BYTES: bool = B::IN_BYTES;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let slabs = self.panel.block_count() * B::SLABS;
        assert_eq!(self.inputs.len(), self.sums.len() * slabs, "the inputs do not fit the weights");
        B::multiply(simd, self);
    }
}
