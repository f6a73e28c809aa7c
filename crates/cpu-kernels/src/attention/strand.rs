//! Some queries' softmax over one strand of their positions, and how such parts are joined.

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::cache::Halves;
use super::pages::Pages;
use super::{HeadCache, PAGE_POSITIONS, SPAN_PAGES, STRANDS, Scoring};
use crate::blocks::{
    BLOCK_COLUMNS, BlockRow, ByteColumns, ByteInput, GROUP_ROWS, InputBlock, Q8Block, pack_inputs,
};
use crate::product::{Multiply, PanelProduct};
use crate::simd::{Kernel, LANES, Simd};

/// The blocks of a [`CacheFormat`](super::CacheFormat).
pub(super) trait Blocks {
    type Keys: Multiply;
    type Values: Multiply;

    /// Turns the weights of the pages at these `places` into the inputs of the product with the values.
    fn inputs<'a, S: Simd>(
        simd: S,
        cache_and_places: (&HeadCache, &[usize]),
        weights: &'a mut [BlockRow],
        room: &'a mut [f32],
    ) -> &'a [<Self::Values as Multiply>::Input];
}

pub(super) struct InHalves;
pub(super) struct InBytes;

impl Blocks for InHalves {
    type Keys = Halves;
    type Values = Halves;

    #[inline(always)]
    fn inputs<'a, S: Simd>(
        _: S,
        _: (&HeadCache, &[usize]),
        weights: &'a mut [BlockRow],
        _: &'a mut [f32],
    ) -> &'a [BlockRow] {
        weights
    }
}

impl Blocks for InBytes {
    type Keys = Q8Block;
    type Values = ByteColumns;

    #[inline(always)]
    fn inputs<'a, S: Simd>(
        simd: S,
        (cache, places): (&HeadCache, &[usize]),
        weights: &'a mut [BlockRow],
        room: &'a mut [f32],
    ) -> &'a [ByteInput<1>] {
        let (inputs, rows) = (first_of(room, weights.len()), weights.len() / places.len());
        for (weights, &place) in weights.chunks_mut(rows).zip(places) {
            // Left to itself, the compiler vectorises across the rows, with gathers.
            let scales = cache.scales()[place].as_chunks::<LANES>().0;
            for weights in weights {
                for (weights, scales) in weights.as_chunks_mut().0.iter_mut().zip(scales) {
                    *weights = simd.to_array(simd.mul(simd.load(weights), simd.load(scales)));
                }
            }
        }
        InputBlock::encode(
            simd,
            weights.as_flattened(),
            #[inline(always)]
            |at, block| inputs[at] = block,
        );
        inputs
    }
}

#[inline(always)]
fn first_of<T: bytemuck::Pod>(room: &mut [f32], len: usize) -> &mut [T] {
    cast_slice_mut(&mut room[..len * size_of::<T>() / size_of::<f32>()])
}

/// Of the scratch that [`Weigh`] needs for so many queries.
pub(super) fn scratch_len(dim_blocks: usize, queries: usize) -> usize {
    (queries * dim_blocks + GROUP_ROWS * (2 * SPAN_PAGES + 1)) * BLOCK_COLUMNS
}

/// Sets a part for each query: the sum of the values times their weights, the score that has the weight 1,
/// and the weights' total. That is zero if the query sees nothing of the strand.
pub(super) struct Weigh<'a, F> {
    pub cache: &'a HeadCache,
    pub blocks: PhantomData<F>,
    /// Without one, the sequence's pages are the cache's.
    pub table: Option<&'a [u32]>,
    pub scoring: Scoring<'a>,
    pub strand: usize,
    pub queries: &'a [f32],
    pub visible: &'a [u32],
    pub parts: &'a mut [f32],
    pub scratch: &'a mut [f32],
}

impl<F: Blocks> Kernel for Weigh<'_, F> {
    const MULTIPLIES_BYTES: bool = F::Keys::IN_BYTES;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { cache, table, scoring, strand, queries, visible, parts, scratch, .. } = self;
        let (dim_blocks, part_len) = (cache.dim_blocks, cache.part_len());
        let (packed, scratch) = scratch.split_at_mut(visible.len() * dim_blocks * BLOCK_COLUMNS);
        let packed = first_of(packed, visible.len() * dim_blocks);
        pack_inputs::<S, F::Keys>(simd, queries, cache.head_dim, packed);
        parts.fill(0.0);

        let pages = visible.iter().max().map_or(0, |&end| (end as usize).div_ceil(PAGE_POSITIONS));
        // All groups of queries find a span in the cache.
        for first in (strand * SPAN_PAGES..pages).step_by(STRANDS * SPAN_PAGES) {
            let bounds = [first, first + SPAN_PAGES].map(|page| page * PAGE_POSITIONS);
            let groups = visible.chunks(GROUP_ROWS).zip(packed.chunks(GROUP_ROWS * dim_blocks));
            for ((ends, queries), parts) in groups.zip(parts.chunks_mut(GROUP_ROWS * part_len)) {
                let (mut sights, mut seen) = ([const { 0..0 }; GROUP_ROWS], bounds[1]..bounds[0]);
                for (sight, &end) in sights.iter_mut().zip(ends) {
                    let start = (end as usize).saturating_sub(scoring.window);
                    *sight = start.max(bounds[0])..(end as usize).min(bounds[1]);
                    if sight.start < sight.end {
                        seen = seen.start.min(sight.start)..seen.end.max(sight.end);
                    }
                }
                if seen.is_empty() {
                    continue;
                }
                let (pages, mut places) = (
                    seen.start / PAGE_POSITIONS..seen.end.div_ceil(PAGE_POSITIONS),
                    [0; SPAN_PAGES],
                );
                for (place, page) in places.iter_mut().zip(pages.clone()) {
                    let page = table.map_or(page, |table| table[page] as usize);
                    assert!(page < cache.pages, "page {page} is past the cache's end");
                    *place = cache.place(page);
                }
                let span = Span::<F> {
                    cache,
                    places: &places[..pages.len()],
                    first_position: pages.start * PAGE_POSITIONS,
                    sights: &sights[..ends.len()],
                    scale: scoring.scale,
                    queries,
                };
                span.weigh(simd, parts, scratch);
            }
        }
    }
}

/// The pages of a span that a group of queries sees.
struct Span<'a, F: Blocks> {
    cache: &'a HeadCache,
    places: &'a [usize],
    first_position: usize,
    sights: &'a [Range<usize>],
    scale: f32,
    queries: &'a [<F::Keys as Multiply>::Input],
}

impl<F: Blocks> Span<'_, F> {
    #[inline(always)]
    fn weigh<S: Simd>(self, simd: S, parts: &mut [f32], scratch: &mut [f32]) {
        let Self { cache, places, sights, scale, .. } = self;
        let (count, dim_blocks) = (sights.len(), cache.dim_blocks);
        let (sums, scratch) = scratch.as_chunks_mut().0.split_at_mut(count);
        // Page by page with the rows side by side, which makes them the second product's inputs.
        let (scores, room) = scratch.split_at_mut(places.len() * count);
        let values = |dims: usize| cache.values::<F::Values>(dims.min(dim_blocks - 1));
        let then = |dims| (values(dims).as_ptr().cast(), size_of::<F::Values>());

        for (page, sums) in scores.chunks_mut(count).enumerate() {
            let (blocks, pages, within) = (cache.keys(), [page, 1], [0, dim_blocks]);
            let panel =
                Pages { blocks, blocks_per_page: dim_blocks, places, pages, within, then: then(0) };
            simd.enter(PanelProduct::<F::Keys, _> { panel, inputs: self.queries, sums });
        }

        // Stage by stage, so that the rows' long chains overlap.
        let (mut largest, mut factors) = ([None; GROUP_ROWS], [[1.0, 0.0]; GROUP_ROWS]);
        for (row, sight) in sights.iter().enumerate() {
            let sight = [sight.start, sight.end].map(|it| it.saturating_sub(self.first_position));
            largest[row] = largest_in_sight(simd, &mut scores[row..], count, sight);
        }
        for (row, part) in parts.chunks_mut(cache.part_len()).enumerate() {
            let Some(largest) = largest[row] else { continue };
            let total = exponentiate(simd, &mut scores[row..], count, largest, scale);
            factors[row] = take_in(simd, scale, part, [largest, total]);
        }

        let inputs = F::inputs(simd, (cache, places), scores, room.as_flattened_mut());
        for dims in 0..dim_blocks {
            let (blocks, pages, then) = (values(dims), [0, places.len()], then(dims + 1));
            let panel = Pages { blocks, blocks_per_page: 1, places, pages, within: [0, 1], then };
            simd.enter(PanelProduct::<F::Values, _> { panel, inputs, sums });
            for ((part, sums), factors) in
                parts.chunks_mut(cache.part_len()).zip(&*sums).zip(factors)
            {
                mix(simd, &mut part[dims * BLOCK_COLUMNS..cache.head_dim], sums, factors);
            }
        }
    }
}

/// Of one row's scores, which are every `stride`th block. Those out of sight are set so that their weights
/// will be exactly 0. If all are, they are those weights already.
#[inline(always)]
fn largest_in_sight<S: Simd>(
    simd: S,
    scores: &mut [BlockRow],
    stride: usize,
    sight: [usize; 2],
) -> Option<f32> {
    if sight[0] >= sight[1] {
        scores.iter_mut().step_by(stride).for_each(|block| block.fill(0.0));
        return None;
    }
    let mut largest = simd.splat(f32::NEG_INFINITY);
    for (index, block) in scores.iter_mut().step_by(stride).enumerate() {
        let [start, end] = sight.map(|it| it.saturating_sub(index * PAGE_POSITIONS));
        if start > 0 || end < PAGE_POSITIONS {
            let seen = start as u32..end.min(PAGE_POSITIONS) as u32;
            for (position, score) in (0..).zip(&mut *block) {
                *score = select_unpredictable(seen.contains(&position), *score, f32::NEG_INFINITY);
            }
        }
        let halves = block.as_chunks::<LANES>().0;
        largest = simd.max(largest, simd.max(simd.load(&halves[0]), simd.load(&halves[1])));
    }
    Some(simd.largest_lane(largest))
}

/// Turns such a row's scores into weights, and returns their total.
#[inline(always)]
fn exponentiate<S: Simd>(
    simd: S,
    scores: &mut [BlockRow],
    stride: usize,
    largest: f32,
    scale: f32,
) -> f32 {
    let mut total = simd.splat(0.0);
    for block in scores.iter_mut().step_by(stride) {
        let halves = block.as_chunks_mut::<LANES>().0;
        let scores = [simd.load(&halves[0]), simd.load(&halves[1])];
        let below_largest = simd.sub(scores, simd.splat(largest));
        for (lanes, weights) in
            halves.iter_mut().zip(simd.exp_of_each(simd.mul(below_largest, simd.splat(scale))))
        {
            total = simd.add(total, weights);
            *lanes = simd.to_array(weights);
        }
    }
    simd.sum_lanes(total)
}

/// Adds another part's largest score and total to those of `part`. Returns the factors of the two parts'
/// sums. A part that has seen nothing changes no bit of the other.
#[inline(always)]
fn take_in<S: Simd>(simd: S, scale: f32, part: &mut [f32], [score, weight]: [f32; 2]) -> [f32; 2] {
    let [largest, total] = part.last_chunk_mut().expect("a part ends in those two");
    if weight == 0.0 {
        return [1.0, 0.0];
    }
    if *total == 0.0 {
        (*largest, *total) = (score, weight);
        return [0.0, 1.0];
    }
    let less = simd.to_array(simd.exp(simd.splat(-(score - *largest).abs() * scale)))[0];
    let factors = if score > *largest { [less, 1.0] } else { [1.0, less] };
    (*largest, *total) = (largest.max(score), *total * factors[0] + weight * factors[1]);
    factors
}

#[inline(always)]
fn mix<S: Simd>(simd: S, sums: &mut [f32], others: &[f32], [own, other]: [f32; 2]) {
    for (sums, others) in sums.chunks_mut(LANES).zip(others.chunks(LANES)) {
        let (sum, term) = (simd.load_first(sums), simd.load_first(others));
        let both = [simd.mul(sum, simd.splat(own)), simd.mul(term, simd.splat(other))];
        simd.store_first(simd.add(both[0], both[1]), sums);
    }
}

/// Adds each of the `later` parts to one of `parts`.
pub(super) struct Join<'a> {
    pub parts: &'a mut [f32],
    pub later: &'a [f32],
    pub part_len: usize,
    pub scale: f32,
}

impl Kernel for Join<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (part, later) in
            self.parts.chunks_mut(self.part_len).zip(self.later.chunks(self.part_len))
        {
            let (sums, &score_and_weight) = later.split_last_chunk().expect("it is a part");
            let factors = take_in(simd, self.scale, part, score_and_weight);
            mix(simd, &mut part[..sums.len()], sums, factors);
        }
    }
}
