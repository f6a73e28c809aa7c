//! Where a matrix's blocks lie.
//!
//! A core reads several distant runs of memory much faster than one: by half, on Zen 3. So the blocks are
//! dealt out to four *planes* in turn, and a product that takes them in order reads four runs.

use crate::prefetch::{Ahead, PLANES};
use crate::product::{Accumulate, Panel, add_runs};
use crate::simd::Simd;

/// How many blocks a matrix of so many takes room for.
#[inline(always)]
pub(crate) fn room_for(blocks: usize) -> usize {
    blocks.div_ceil(PLANES).saturating_mul(PLANES)
}

/// Where a `block` lies, in `room` for so many.
#[inline(always)]
pub(crate) fn place(block: usize, room: usize) -> usize {
    block % PLANES * (room / PLANES) + block / PLANES
}

/// Some consecutive blocks of a matrix.
#[derive(Clone, Copy)]
pub(crate) struct Blocks<'a, B> {
    pub planes: &'a [B],
    pub first: usize,
    pub len: usize,
}

impl<'a, B> Blocks<'a, B> {
    #[inline(always)]
    pub fn get(&self, block: usize) -> &'a B {
        &self.planes[place(self.first + block, self.planes.len())]
    }
}

impl<B: Copy> Panel<B> for Blocks<'_, B> {
    type Ahead = Ahead;

    #[inline(always)]
    fn block_count(self) -> usize {
        self.len
    }

    #[inline(always)]
    fn part(self, first: usize, len: usize) -> Self {
        Self { first: self.first + first, len, ..self }
    }

    #[inline(always)]
    fn ahead(self, bytes: usize, steps: usize) -> Ahead {
        // The plane that is read first is ahead of the others by most of a block.
        let start = (self.first + PLANES - 1) * size_of::<B>() + bytes;
        let next = self.planes.as_ptr().cast::<u8>().wrapping_add(start / PLANES);
        let stride = (size_of::<B>() / PLANES).div_ceil(steps);
        Ahead { next, apart: size_of_val(self.planes) / PLANES, stride }
    }

    #[inline(always)]
    fn add_to<S: Simd>(self, simd: S, tile: &mut impl Accumulate<B>, ahead: &mut Ahead) {
        add_runs(simd, (0..self.len).map(|block| self.get(block)), tile, ahead);
    }
}

/// Likewise, for writing: its bytes in each plane, from that of the first block on.
#[derive(Debug)]
pub(crate) struct BlocksMut<'a>([&'a mut [u8]; PLANES]);

impl<'a> BlocksMut<'a> {
    pub fn all(planes: &'a mut [u8]) -> Self {
        let (len, mut rest) = (planes.len() / PLANES, planes);
        Self([(); PLANES].map(|()| rest.split_off_mut(..len).expect("the planes are equal")))
    }

    /// Splits the first `blocks` off.
    pub fn take(&mut self, blocks: usize, block_bytes: usize) -> Self {
        let taken = std::array::from_fn(|plane| {
            let len = blocks.saturating_sub(plane).div_ceil(PLANES) * block_bytes;
            self.0[plane].split_off_mut(..len).expect("so many are left")
        });
        self.0.rotate_left(blocks % PLANES);
        Self(taken)
    }

    pub fn len<B>(&self) -> usize {
        self.0.iter().map(|plane| plane.len() / size_of::<B>()).sum()
    }

    #[inline(always)]
    pub fn get_mut<B: bytemuck::Pod>(&mut self, block: usize) -> &mut B {
        &mut bytemuck::cast_slice_mut(self.0[block % PLANES])[block / PLANES]
    }
}
