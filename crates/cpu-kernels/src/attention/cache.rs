//! A head's keys and values, laid out as panels of weights.
//!
//! A panel of keys has 32 positions for its rows. A panel of values has 32 dimensions for its rows, and
//! the positions for its columns. So 32 positions make a *page*: whole blocks of both, which a sequence
//! can take from anywhere in the cache.

use std::io;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::f16;

use crate::Isa;
use crate::arena::{Pages, Region};
use crate::blocks::{
    BLOCK_COLUMNS, BlockRow, ByteColumns, Column, F16Column, FloatBlock, PANEL_ROWS, Q8Block,
    WeightBlock, for_each_block, largest_magnitude,
};
use crate::planes::{place, room_for};

/// The positions in one page of a [`HeadCache`].
pub const PAGE_POSITIONS: usize = PANEL_ROWS;

/// How a [`HeadCache`] keeps its numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheFormat {
    /// IEEE half precision.
    #[default]
    F16,
    /// A byte each. A key has a scale for every 32 numbers, and a value has one. The queries and their
    /// weights are rounded to bytes too.
    Q8_0,
}

pub(super) type Halves = FloatBlock<F16Column>;

impl CacheFormat {
    /// The memory that a head's cache takes once it is full.
    pub fn bytes(self, head_dim: usize, positions: usize) -> usize {
        let page: usize = self.page_bytes(head_dim).iter().sum();
        positions.div_ceil(PAGE_POSITIONS).saturating_mul(page)
    }

    /// Of its keys, its values, and their scales.
    fn page_bytes(self, head_dim: usize) -> [usize; 3] {
        let blocks = head_dim.div_ceil(BLOCK_COLUMNS);
        match self {
            Self::F16 => [blocks * size_of::<Halves>(), blocks * size_of::<Halves>(), 0],
            Self::Q8_0 => [
                blocks * size_of::<Q8Block>(),
                blocks * size_of::<ByteColumns>(),
                size_of::<BlockRow>(),
            ],
        }
    }
}

/// The keys and values of one head: of one sequence, or in pages of many. Memory is taken as
/// positions are stored.
#[derive(Debug)]
pub struct HeadCache {
    pub(super) format: CacheFormat,
    pub(super) head_dim: usize,
    pub(super) dim_blocks: usize,
    pub(super) pages: usize,
    /// Page by page.
    keys: Region,
    /// Each panel has a block of every page.
    values: Region,
    /// Of the values in bytes.
    scales: Region,
}

impl HeadCache {
    /// Reserves room for `positions` keys and values of `head_dim` numbers each, in f16.
    ///
    /// # Panics
    ///
    /// If `head_dim` is zero.
    pub fn new(head_dim: usize, positions: usize) -> io::Result<Self> {
        Self::in_format(CacheFormat::F16, head_dim, positions)
    }

    /// Likewise, in any format.
    pub fn in_format(format: CacheFormat, head_dim: usize, positions: usize) -> io::Result<Self> {
        assert!(head_dim > 0, "a head needs a dimension");
        let (dim_blocks, pages) =
            (head_dim.div_ceil(BLOCK_COLUMNS), positions.div_ceil(PAGE_POSITIONS));
        let lens = format.page_bytes(head_dim).map(|bytes| bytes.saturating_mul(room_for(pages)));
        let mut all = Region::map(lens.into_iter().fold(0, usize::saturating_add), Pages::Small)?;
        let [keys, values, scales] = lens.map(|len| all.take(len));
        Ok(Self { format, head_dim, dim_blocks, pages, keys, values, scales })
    }

    /// The memory that a cache in f16 takes once it is full.
    pub fn bytes(head_dim: usize, positions: usize) -> usize {
        CacheFormat::F16.bytes(head_dim, positions)
    }

    /// Stores a position's key and value, in place of any earlier ones. Numbers beyond the range of
    /// f16 are clamped.
    ///
    /// # Panics
    ///
    /// If the position is past the end, or a slice is not `head_dim` long.
    pub fn store(&mut self, position: usize, key: &[f32], value: &[f32]) {
        self.store_inlined(position, key, value);
    }

    /// Likewise, and faster.
    pub fn store_on(&mut self, isa: Isa, position: usize, key: &[f32], value: &[f32]) {
        isa.vectorised(
            #[inline(always)]
            || self.store_inlined(position, key, value),
        );
    }

    #[inline(always)]
    fn store_inlined(&mut self, position: usize, key: &[f32], value: &[f32]) {
        assert!(key.len() == self.head_dim && value.len() == self.head_dim);
        let (page, within) = (position / PAGE_POSITIONS, position % PAGE_POSITIONS);
        assert!(page < self.pages, "position {position} is past the cache's end");
        let (place, places) = (self.place(page), room_for(self.pages));
        match self.format {
            CacheFormat::F16 => {
                self.store_key::<Halves>(place, within, key);
                let blocks: &mut [Halves] = cast_slice_mut(self.values.bytes_mut());
                for_each_block(
                    value,
                    #[inline(always)]
                    |dims, value| {
                        blocks[dims * places + place].0[within] =
                            F16Column::of_values(&finite(value));
                    },
                );
            }
            CacheFormat::Q8_0 => {
                self.store_key::<Q8Block>(place, within, key);
                let mut largest = 0.0_f32;
                for_each_block(
                    value,
                    #[inline(always)]
                    |_, value| largest = largest.max(largest_magnitude(&finite(value))),
                );
                let scale = largest / 127.0;
                cast_slice_mut::<_, BlockRow>(self.scales.bytes_mut())[place][within] = scale;
                let blocks: &mut [ByteColumns] = cast_slice_mut(self.values.bytes_mut());
                for_each_block(
                    value,
                    #[inline(always)]
                    |dims, value| {
                        blocks[dims * places + place].set_column(within, &finite(value), scale);
                    },
                );
            }
        }
    }

    #[inline(always)]
    fn store_key<B: WeightBlock>(&mut self, place: usize, within: usize, key: &[f32]) {
        let blocks: &mut [B] =
            &mut cast_slice_mut(self.keys.bytes_mut())[place * self.dim_blocks..];
        for_each_block(
            key,
            #[inline(always)]
            |dims, key| blocks[dims].set_row(within, &[finite(key)]),
        );
    }

    /// Overwrites the page `to` with the page `from`.
    ///
    /// # Panics
    ///
    /// If either is past the end.
    pub fn copy_page(&mut self, from: usize, to: usize) {
        assert!(from.max(to) < self.pages, "a page is past the cache's end");
        let (from, to, places) = (self.place(from), self.place(to), room_for(self.pages));
        let [keys, values, scales] = self.format.page_bytes(self.head_dim);
        let copy = |all: &mut [u8], len| all.copy_within(from * len..(from + 1) * len, to * len);
        copy(self.keys.bytes_mut(), keys);
        copy(self.scales.bytes_mut(), scales);
        let block = values / self.dim_blocks;
        self.values.bytes_mut().chunks_mut(places * block).for_each(|panel| copy(panel, block));
    }

    /// Where a page lies. Consecutive ones are dealt out to [planes](crate::planes), as weights are.
    #[inline(always)]
    pub(super) fn place(&self, page: usize) -> usize {
        place(page, room_for(self.pages))
    }

    #[inline(always)]
    pub(super) fn keys<B: Pod>(&self) -> &[B] {
        cast_slice(self.keys.bytes())
    }

    #[inline(always)]
    pub(super) fn values<B: Pod>(&self, dims: usize) -> &[B] {
        &cast_slice(self.values.bytes())[dims * room_for(self.pages)..]
    }

    #[inline(always)]
    pub(super) fn scales(&self) -> &[BlockRow] {
        cast_slice(self.scales.bytes())
    }
}

/// A hidden position has the weight 0, which leaves a sum untouched only if its value is finite.
/// So a NaN is clamped as well.
#[inline(always)]
fn finite(values: &BlockRow) -> BlockRow {
    let (least, most) = const { (f16::MIN.to_f32_const(), f16::MAX.to_f32_const()) };
    let mut values = *values;
    for value in &mut values {
        *value = if *value < most { *value } else { most };
        *value = if *value > least { *value } else { least };
    }
    values
}
