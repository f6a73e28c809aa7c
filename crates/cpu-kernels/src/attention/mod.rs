//! Attention over a cache of f16 keys and values.
//!
//! The cache is laid out as panels of weights, so both of attention's products run on the tiles of
//! the matrix product. A panel of keys has 32 positions for its rows; a panel of values has 32
//! dimensions for its rows, and the positions for its columns. So 32 positions make a *page*: whole
//! blocks of both, which a sequence can take from anywhere in the cache.

use std::io;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;

use crate::Isa;
use crate::arena::{self, Region};
use crate::blocks::{
    BLOCK_COLUMNS, BlockRow, F16Column, FloatBlock, GROUP_ROWS, PANEL_ROWS, WeightBlock,
    for_each_block, pack_inputs,
};
use crate::prefetch::{FarAhead, Prefetch, TwoRuns};
use crate::product::{Accumulate, Panel, PanelProduct};
use crate::simd::{Kernel, LANES, Simd};

type Block = FloatBlock<F16Column>;

/// The positions in one page of a [`HeadCache`].
pub const PAGE_POSITIONS: usize = PANEL_ROWS;

/// How queries weigh the positions of their sequence.
#[derive(Clone, Copy, Debug)]
pub struct Scoring<'a> {
    /// Of the product of a query and a key. It is positive.
    pub scale: f32,
    /// A query sees at most so many positions: its last ones.
    pub window: usize,
    /// A further score, which takes its share of the softmax and has no value. The queries take these in
    /// turn, again and again. There may be none.
    pub sinks: &'a [f32],
}

impl Scoring<'_> {
    /// With no window and no sinks.
    pub fn usual(head_dim: usize) -> Self {
        Self { scale: 1.0 / (head_dim as f32).sqrt(), window: usize::MAX, sinks: &[] }
    }
}

/// The keys and values of one head: of one sequence, or in pages of many. Memory is taken as
/// positions are stored.
#[derive(Debug)]
pub struct HeadCache {
    head_dim: usize,
    dim_blocks: usize,
    position_blocks: usize,
    keys: Region,
    values: Region,
}

impl HeadCache {
    /// Reserves room for `positions` keys and values of `head_dim` numbers each.
    ///
    /// # Panics
    ///
    /// If `head_dim` is zero.
    pub fn new(head_dim: usize, positions: usize) -> io::Result<Self> {
        assert!(head_dim > 0, "a head needs a dimension");
        let dim_blocks = head_dim.div_ceil(BLOCK_COLUMNS);
        let position_blocks = positions.div_ceil(PANEL_ROWS);
        let bytes = Self::bytes(head_dim, positions) / 2;
        let map = || Region::map(bytes, arena::Pages::Small);
        let (keys, values) = (map()?, map()?);
        Ok(Self { head_dim, dim_blocks, position_blocks, keys, values })
    }

    /// The memory that such a cache takes once it is full.
    pub fn bytes(head_dim: usize, positions: usize) -> usize {
        let blocks =
            positions.div_ceil(PANEL_ROWS).saturating_mul(head_dim.div_ceil(BLOCK_COLUMNS));
        blocks.saturating_mul(2 * size_of::<Block>())
    }

    /// Stores a position's key and value, in place of any earlier ones. Numbers beyond the range of
    /// f16 are clamped.
    ///
    /// # Panics
    ///
    /// If the position is past the end, or a slice is not `head_dim` long.
    pub fn store(&mut self, position: usize, key: &[f32], value: &[f32]) {
        assert!(key.len() == self.head_dim && value.len() == self.head_dim);
        let (block, within) = (position / PANEL_ROWS, position % PANEL_ROWS);
        assert!(block < self.position_blocks, "position {position} is past the cache's end");

        let keys: &mut [Block] = cast_slice_mut(self.keys.bytes_mut());
        for_each_block(key, |dims, key| {
            keys[block * self.dim_blocks + dims].set_row(within, &[finite(key)]);
        });
        let values: &mut [Block] = cast_slice_mut(self.values.bytes_mut());
        for_each_block(value, |dims, value| {
            values[dims * self.position_blocks + block].0[within] = F16Column::new(&finite(value));
        });
    }

    /// Overwrites the page `to` with the page `from`.
    ///
    /// # Panics
    ///
    /// If either is past the end.
    pub fn copy_page(&mut self, from: usize, to: usize) {
        let Self { dim_blocks, position_blocks, .. } = *self;
        assert!(from.max(to) < position_blocks, "a page is past the cache's end");
        let keys: &mut [Block] = cast_slice_mut(self.keys.bytes_mut());
        keys.copy_within(from * dim_blocks..(from + 1) * dim_blocks, to * dim_blocks);
        for panel in cast_slice_mut::<_, Block>(self.values.bytes_mut()).chunks_mut(position_blocks)
        {
            panel.copy_within(from..=from, to);
        }
    }

    /// The length of the scratch that [`HeadCache::attend`] needs.
    pub fn scratch_len(&self) -> usize {
        self.paged_scratch_len(self.position_blocks)
    }

    /// Likewise for [`HeadCache::attend_paged`], with a table of so many `pages`.
    pub fn paged_scratch_len(&self, pages: usize) -> usize {
        (self.dim_blocks + pages) * GROUP_ROWS * BLOCK_COLUMNS
    }

    /// Replaces each query in `rows` with `softmax(query · keys / √head_dim) · values`, over
    /// the first `visible[row]` positions.
    ///
    /// # Panics
    ///
    /// If `rows` is not one query for each of `visible`, a count is zero or past the end, or
    /// `scratch` is too short.
    pub fn attend(&self, isa: Isa, rows: &mut [f32], visible: &[u32], scratch: &mut [f32]) {
        self.attend_to(isa, (None, Scoring::usual(self.head_dim)), rows, visible, scratch);
    }

    /// Like [`HeadCache::attend`], for a sequence whose positions fill these `pages` in order. The
    /// result does not depend on where they lie. Those that are before every window are not read.
    pub fn attend_paged(
        &self,
        isa: Isa,
        (pages, scoring): (&[u32], Scoring),
        rows: &mut [f32],
        visible: &[u32],
        scratch: &mut [f32],
    ) {
        self.attend_to(isa, (Some(pages), scoring), rows, visible, scratch);
    }

    fn attend_to(
        &self,
        isa: Isa,
        (table, scoring): (Option<&[u32]>, Scoring),
        rows: &mut [f32],
        visible: &[u32],
        scratch: &mut [f32],
    ) {
        assert_eq!(rows.len(), visible.len() * self.head_dim);
        let pages = table.map_or(self.position_blocks, <[u32]>::len);
        assert!(
            visible.iter().all(|&count| (1..=pages * PAGE_POSITIONS).contains(&(count as usize)))
        );
        let scratch = scratch[..self.paged_scratch_len(pages)].as_chunks_mut().0;
        let groups = rows.chunks_mut(GROUP_ROWS * self.head_dim).zip(visible.chunks(GROUP_ROWS));
        let mut sinks = scoring.sinks.iter().copied().cycle();
        for (rows, ends) in groups {
            let start = |end: u32| (end as usize).saturating_sub(scoring.window);
            let first_page = ends.iter().copied().map(start).min().unwrap_or(0) / PAGE_POSITIONS;
            let (table, skipped) = (table.map(|it| &it[first_page..]), first_page * PAGE_POSITIONS);
            let mut sights = [const { Sight { positions: 0..0, sink: None } }; GROUP_ROWS];
            for (sight, &end) in sights.iter_mut().zip(ends) {
                let positions = start(end) - skipped..end as usize - skipped;
                *sight = Sight { positions, sink: sinks.next() };
            }
            let (sights, scale) = (&sights[..ends.len()], scoring.scale);
            isa.run(Attend { cache: self, table, rows, sights, scale, scratch });
        }
    }
}

/// Consecutive pages of a sequence, as one panel.
#[derive(Clone, Copy)]
struct Pages<'a> {
    /// Those of all pages of the cache.
    blocks: &'a [Block],
    blocks_per_page: usize,
    /// Without one, the sequence's pages are the cache's.
    table: Option<&'a [u32]>,
    /// The panel's index among the sequence's pages, and their number.
    first: usize,
    len: usize,
    total: usize,
}

impl Pages<'_> {
    #[inline(always)]
    fn first_block(self, page: usize) -> usize {
        self.table.map_or(page, |table| table[page] as usize) * self.blocks_per_page
    }
}

impl Panel<Block> for Pages<'_> {
    #[inline(always)]
    fn block_count(self) -> usize {
        self.len * self.blocks_per_page
    }

    /// Unused, as the pages that follow in memory may be another sequence's.
    #[inline(always)]
    fn far_ahead(self, passes: usize) -> FarAhead {
        FarAhead::new(self.blocks, passes)
    }

    #[inline(always)]
    fn add_to(self, tile: &mut impl Accumulate<Block>, _: &mut impl Prefetch) {
        let page_bytes = self.blocks_per_page * size_of::<Block>();
        // Pages are fetched in two runs, each of which is at least a page of the system's.
        let run = if self.blocks_per_page == 1 { 2 } else { 1 };
        for page in self.first..self.first + self.len {
            let within = page % (2 * run);
            let ahead = page - within + 2 * run + within / 2;
            let mut prefetch = TwoRuns([ahead, ahead + run].map(|page| {
                let start =
                    self.blocks.as_ptr().wrapping_add(self.first_block(page.min(self.total - 1)));
                start.cast::<u8>().wrapping_add(within % 2 * page_bytes / 2)
            }));
            for block in &self.blocks[self.first_block(page)..][..self.blocks_per_page] {
                tile.add(block, &mut prefetch);
            }
        }
    }
}

/// A hidden position has the weight 0, which leaves a sum untouched only if its value is finite.
/// So a NaN is clamped as well.
fn finite(values: &BlockRow) -> BlockRow {
    let (least, most) = const { (f16::MIN.to_f32_const(), f16::MAX.to_f32_const()) };
    let mut values = *values;
    for value in &mut values {
        *value = if *value < most { *value } else { most };
        *value = if *value > least { *value } else { least };
    }
    values
}

/// What one query weighs.
struct Sight {
    positions: Range<usize>,
    sink: Option<f32>,
}

/// One group of queries.
struct Attend<'a> {
    cache: &'a HeadCache,
    table: Option<&'a [u32]>,
    rows: &'a mut [f32],
    sights: &'a [Sight],
    scale: f32,
    scratch: &'a mut [BlockRow],
}

impl Kernel for Attend<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { cache, table, rows, sights, scale, scratch } = self;
        let count = sights.len();
        let total =
            sights.iter().map(|it| it.positions.end).max().unwrap_or(0).div_ceil(PANEL_ROWS);
        let (queries, rest) = scratch.split_at_mut(cache.dim_blocks * count);
        // Block by block with the rows side by side, which makes them the second product's inputs.
        let scores = &mut rest[..total * count];

        pack_inputs::<Block>(rows, cache.head_dim, queries);
        let (blocks, blocks_per_page) = (cast_slice(cache.keys.bytes()), cache.dim_blocks);
        for (first, sums) in scores.chunks_mut(count).enumerate() {
            let panel = Pages { blocks, blocks_per_page, table, first, len: 1, total };
            simd.enter(PanelProduct::<Block, _> { panel, inputs: queries, sums });
        }

        let mut totals = [0.0; GROUP_ROWS];
        for (row, sight) in sights.iter().enumerate() {
            totals[row] = exponentiate(simd, &mut scores[row..], count, sight, scale);
        }

        let values = cast_slice::<_, Block>(cache.values.bytes()).chunks(cache.position_blocks);
        for (dims, blocks) in values.enumerate() {
            let panel = Pages { blocks, blocks_per_page: 1, table, first: 0, len: total, total };
            let sums = &mut queries[..count];
            simd.enter(PanelProduct::<Block, _> { panel, inputs: scores, sums });
            for ((row, sums), total) in rows.chunks_mut(cache.head_dim).zip(sums).zip(totals) {
                let share = 1.0 / total;
                for (output, sum) in row[dims * PANEL_ROWS..].iter_mut().zip(sums) {
                    *output = *sum * share;
                }
            }
        }
    }
}

/// Turns one row's scores, every `stride`th block, into weights that are not yet normalised, and
/// returns their total. Hidden positions get exactly 0.
#[inline(always)]
fn exponentiate<S: Simd>(
    simd: S,
    scores: &mut [BlockRow],
    stride: usize,
    Sight { positions, sink }: &Sight,
    scale: f32,
) -> f32 {
    let mut largest = simd.splat(f32::NEG_INFINITY);
    for (index, block) in scores.iter_mut().step_by(stride).enumerate() {
        let [start, end] =
            [positions.start, positions.end].map(|it| it.saturating_sub(index * PANEL_ROWS));
        if start > 0 {
            block[..start.min(PANEL_ROWS)].fill(f32::NEG_INFINITY);
        }
        if end < PANEL_ROWS {
            block[end..].fill(f32::NEG_INFINITY);
        }
        let halves = block.as_chunks::<LANES>().0;
        largest = simd.max(largest, simd.max(simd.load(&halves[0]), simd.load(&halves[1])));
    }
    let largest = simd.to_array(largest).into_iter().fold(f32::NEG_INFINITY, f32::max);

    let mut total = simd.splat(0.0);
    for block in scores.iter_mut().step_by(stride) {
        for lanes in block.as_chunks_mut::<LANES>().0 {
            let below_largest = simd.add(simd.load(lanes), simd.splat(-largest));
            let weights = simd.exp(simd.mul(below_largest, simd.splat(scale)));
            total = simd.add(total, weights);
            *lanes = simd.to_array(weights);
        }
    }
    // A sink far above all scores makes this infinite, and so the output zero, as it should be.
    simd.sum_lanes(total) + sink.map_or(0.0, |sink| (sink - largest * scale).exp())
}
