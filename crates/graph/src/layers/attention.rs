//! RoPE, and attention over a paged KV cache.

use cpu_kernels::{CacheFormat, PAGE_POSITIONS};

use super::{expect, expect_count, expect_heads, expect_same_rows};
use crate::node::flat;
use crate::op::{Attention, KvCache, Op, Rotation, Scoring, StoreKv};
use crate::{Error, Graph, Rows, Tensor};

/// The inputs that say where each row belongs in the KV caches, which all have the same pages.
///
/// A page holds [`Paging::PAGE_POSITIONS`] consecutive positions. Sequences may share pages.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Paging {
    /// For each row: its sequence, its position in that, and [`Paging::NO_PAGE`] or a page that is
    /// first copied over the position's own. Rows take effect in their order.
    pub positions: Tensor<u32>,
    /// For each sequence, its pages in order, as far as its rows reach.
    pub page_tables: Tensor<u32>,
    /// The number of pages.
    pub pages: usize,
}

impl Paging {
    /// The positions in a page.
    pub const PAGE_POSITIONS: usize = PAGE_POSITIONS;
    /// For a row whose page needs no copy.
    pub const NO_PAGE: u32 = u32::MAX;
}

impl Graph {
    /// Sets how the CPU keeps its KV caches. Other devices keep theirs in f16.
    pub fn set_cache_format(&mut self, format: CacheFormat) {
        self.cache_format = format;
    }

    /// The inputs for a batch of `rows` from so many `sequences`, of up to `context` positions each.
    pub fn paging(&mut self, rows: Rows, sequences: Rows, context: usize, pages: usize) -> Paging {
        let positions = self.input(rows, 3);
        let page_tables = self.input(sequences, context.div_ceil(PAGE_POSITIONS));
        Paging { positions, page_tables, pages }
    }

    /// What [`Graph::rope`] takes, for heads with a pair for each of the `frequencies`.
    pub fn rope_angles(&mut self, paging: Paging, frequencies: &[f64]) -> Tensor<f32> {
        self.rope_angles_of(paging, Rotation::new(frequencies))
    }

    /// Likewise, for any rotation.
    pub fn rope_angles_of(&mut self, paging: Paging, mut rotation: Rotation) -> Tensor<f32> {
        let (positions, columns) = (paging.positions, 2 * rotation.frequencies.len());
        rotation.period = rotation.period.max(1);
        self.push(Op::RopeAngles(rotation), vec![positions.node], positions.rows(), flat(columns))
    }

    /// The rotary position embedding of each head of `input`. Element `i` of a head is paired with
    /// that of its second half.
    pub fn rope(&mut self, input: Tensor<f32>, angles: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        self.partial_rope(input, angles, angles.columns())
    }

    /// Likewise, where only a head's first columns turn: as many as the `angles` have.
    pub fn partial_rope(
        &mut self,
        input: Tensor<f32>,
        angles: Tensor<f32>,
        head_dim: usize,
    ) -> Result<Tensor<f32>, Error> {
        expect_heads("rope", input.columns(), head_dim)?;
        expect_count("rope", "sines", angles.columns() / 2, angles.columns().div_ceil(2).max(1))?;
        expect("rope", angles.columns() <= head_dim, || {
            "a head has fewer pairs than angles".into()
        })?;
        expect_same_rows("rope", "the angles have other rows than the input", (angles, input))?;
        Ok(self.push_like(Op::Rope(head_dim), vec![input.node, angles.node], input))
    }

    /// Stores `keys` and `values` in a KV cache of this call's own. Then each query attends to its
    /// sequence, up to its own position. Neighbouring heads of queries share a head of keys.
    pub fn attention(
        &mut self,
        heads: [Tensor<f32>; 3],
        head_dim: usize,
        paging: Paging,
    ) -> Result<Tensor<f32>, Error> {
        self.attention_with(heads, head_dim, paging, Scoring::usual(head_dim))
    }

    /// Likewise, with any scoring. Calls with the same keys and values share their cache on each device.
    pub fn attention_with(
        &mut self,
        [queries, keys, values]: [Tensor<f32>; 3],
        head_dim: usize,
        Paging { positions, page_tables, pages }: Paging,
        scoring: Scoring,
    ) -> Result<Tensor<f32>, Error> {
        expect_heads("attention", keys.columns(), head_dim)?;
        expect_count("attention", "columns of values", values.columns(), keys.columns())?;
        expect_heads("attention", queries.columns(), keys.columns())?;
        expect("attention", pages > 0, || "the cache has no pages".into())?;
        expect("attention", scoring.scale > 0.0 && scoring.window != Some(0), || {
            "its scale and its window must be positive".into()
        })?;
        if let Some(sinks) = &scoring.sinks {
            expect_count("attention", "rows of sinks", sinks.rows(), 1)?;
            expect_count("attention", "sinks", sinks.columns(), queries.columns() / head_dim)?;
        }
        for tensor in [queries, keys, values] {
            expect_same_rows("attention", "the positions have other rows", (tensor, positions))?;
        }
        let cache =
            KvCache { id: self.nodes.len(), heads: keys.columns() / head_dim, head_dim, pages };
        let store =
            StoreKv { cache, first_columns: [0; 3], norms: Default::default(), rope: false };
        let inputs = vec![queries.node, keys.node, values.node, positions.node, page_tables.node];
        let queries = self.push_like(Op::StoreKv(store), inputs, queries);
        let inputs = vec![queries.node, positions.node, page_tables.node];
        Ok(self.push_like(Op::Attention(Attention { cache, scoring }), inputs, queries))
    }
}
