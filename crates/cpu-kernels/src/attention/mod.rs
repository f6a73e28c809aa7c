//! Attention over a cache of keys and values. Both of its products run on the kernels for weights.
//!
//! A sequence's positions are cut into *spans*, whose scores fit the L1 cache, and those are dealt out to
//! *strands* in turn. A strand's spans are joined in order, and then the strands. So threads can share one
//! query's strands, and get the bits that one thread would.

mod cache;
mod pages;
mod strand;

use std::marker::PhantomData;

pub use self::cache::{CacheFormat, HeadCache, PAGE_POSITIONS};
use self::strand::{InBytes, InHalves, Join, Weigh};
use crate::Isa;
use crate::blocks::GROUP_ROWS;

const SPAN_PAGES: usize = 16;
const STRANDS: usize = 16;
/// So many queries take their turns on a span.
const QUERIES: usize = 8 * GROUP_ROWS;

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

impl HeadCache {
    /// The length of the scratch that [`HeadCache::attend`] needs.
    pub fn scratch_len(&self) -> usize {
        strand::scratch_len(self.dim_blocks, QUERIES) + 2 * QUERIES * self.part_len()
    }

    /// Likewise for [`HeadCache::attend_paged`]. The number of pages makes no difference.
    pub fn paged_scratch_len(&self, _pages: usize) -> usize {
        self.scratch_len()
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
        let mut sinks = scoring.sinks.iter().copied().cycle();
        for (rows, visible) in rows.chunks_mut(QUERIES * self.head_dim).zip(visible.chunks(QUERIES))
        {
            let (both, scratch) = scratch.split_at_mut(2 * QUERIES * self.part_len());
            let (parts, later) = both.split_at_mut(visible.len() * self.part_len());
            let later = &mut later[..parts.len()];
            self.weigh(isa, (table, scoring, 0), (rows, visible), parts, scratch);
            for strand in 1..Self::strands(visible.iter().max().map_or(0, |&it| it as usize)) {
                self.weigh(isa, (table, scoring, strand), (rows, visible), later, scratch);
                isa.run(Join { parts, later, part_len: self.part_len(), scale: scoring.scale });
            }
            self.finish(parts, scoring.scale, &mut sinks, rows);
        }
    }

    /// Into how many strands so many positions fall.
    pub fn strands(positions: usize) -> usize {
        positions.div_ceil(SPAN_PAGES * PAGE_POSITIONS).min(STRANDS)
    }

    /// The floats that [`HeadCache::attend_strand`] gives for each query.
    pub fn part_len(&self) -> usize {
        self.head_dim + 2
    }

    /// Does one `strand`'s share of [`HeadCache::attend_paged`], and leaves it in `parts`.
    ///
    /// # Panics
    ///
    /// As that does, and if `parts` is not as long as one for each query.
    pub fn attend_strand(
        &self,
        isa: Isa,
        (pages, scoring, strand): (&[u32], Scoring, usize),
        (queries, visible): (&[f32], &[u32]),
        parts: &mut [f32],
        scratch: &mut [f32],
    ) {
        assert!(strand < STRANDS, "there is no strand {strand}");
        assert_eq!(
            [queries.len(), parts.len()],
            [self.head_dim, self.part_len()].map(|len| len * visible.len())
        );
        let batches = queries.chunks(QUERIES * self.head_dim).zip(visible.chunks(QUERIES));
        for (batch, parts) in batches.zip(parts.chunks_mut(QUERIES * self.part_len())) {
            self.weigh(isa, (Some(pages), scoring, strand), batch, parts, scratch);
        }
    }

    /// Makes the result of [`HeadCache::attend_paged`] from the parts of some queries, one strand's after
    /// another's from the first on. It overwrites them.
    ///
    /// # Panics
    ///
    /// If `parts` has none for each of the `rows`.
    pub fn join_strands(&self, isa: Isa, scoring: Scoring, parts: &mut [f32], rows: &mut [f32]) {
        let (parts, others) = parts.split_at_mut(rows.len() / self.head_dim * self.part_len());
        for later in others.chunks(parts.len().max(1)) {
            isa.run(Join { parts, later, part_len: self.part_len(), scale: scoring.scale });
        }
        self.finish(parts, scoring.scale, &mut scoring.sinks.iter().copied().cycle(), rows);
    }

    fn weigh(
        &self,
        isa: Isa,
        (table, scoring, strand): (Option<&[u32]>, Scoring, usize),
        (queries, visible): (&[f32], &[u32]),
        parts: &mut [f32],
        scratch: &mut [f32],
    ) {
        let positions = 1..=table.map_or(self.pages, <[u32]>::len) * PAGE_POSITIONS;
        assert!(visible.iter().all(|&count| positions.contains(&(count as usize))));
        macro_rules! weigh {
            ($blocks:ty) => {{
                let (cache, blocks) = (self, PhantomData::<$blocks>);
                isa.run(Weigh {
                    cache,
                    blocks,
                    table,
                    scoring,
                    strand,
                    queries,
                    visible,
                    parts,
                    scratch,
                })
            }};
        }
        match self.format {
            CacheFormat::F16 => weigh!(InHalves),
            CacheFormat::Q8_0 => weigh!(InBytes),
        }
    }

    fn finish(
        &self,
        parts: &[f32],
        scale: f32,
        sinks: &mut impl Iterator<Item = f32>,
        rows: &mut [f32],
    ) {
        for (row, part) in rows.chunks_mut(self.head_dim).zip(parts.chunks(self.part_len())) {
            let (sums, [largest, total]) = part.split_last_chunk().expect("it is a part");
            // A sink far above all scores makes this infinite, and so the output zero, as it should be.
            let share =
                1.0 / (total + sinks.next().map_or(0.0, |sink| (sink - largest * scale).exp()));
            row.iter_mut().zip(sums).for_each(|(output, sum)| *output = sum * share);
        }
    }
}
