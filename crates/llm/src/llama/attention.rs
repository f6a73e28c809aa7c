//! Grouped-query attention, as two nodes around a layer's cache.
//!
//! These are the only nodes in which rows affect each other, and they learn each row's place from
//! a tensor. So a batch of several sequences needs only a cache for each, and a second such tensor.

use std::sync::{Arc, PoisonError, RwLock};

use cpu_kernels::{GROUP_ROWS, HeadCache, rotate_halves};
use graph::{Graph, Operation, Tensor};

use crate::Error;
use crate::checkpoint::Config;

pub(super) struct Cache {
    /// Never contended: one thread stores into each head, and reads come a node later.
    heads: Arc<[RwLock<HeadCache>]>,
    head_dim: usize,
    group: usize,
    attend_scratch: usize,
}

impl Cache {
    pub(super) fn new(config: &Config, context: usize) -> Result<Self, Error> {
        let heads = (0..config.kv_heads).map(|_| HeadCache::new(config.head_dim, context));
        let heads: Vec<_> =
            heads.collect::<Result<_, _>>().map_err(|_| Error::OutOfMemory("the cache"))?;
        Ok(Self {
            attend_scratch: heads[0].scratch_len(),
            heads: heads.into_iter().map(RwLock::new).collect(),
            head_dim: config.head_dim,
            group: config.group(),
        })
    }

    /// Takes rows of queries, keys and values. Stores the latter two, and returns the queries; so
    /// whatever reads the result finds the cache up to date.
    pub(super) fn rotate_and_store(
        &self,
        graph: &mut Graph,
        qkv: Tensor<f32>,
        positions: Tensor<u32>,
        turns: Tensor<f32>,
    ) -> Tensor<f32> {
        let (heads, dim, group_width) =
            (Arc::clone(&self.heads), self.head_dim, self.group_width());
        let operation = Operation::new(qkv.rows(), heads.len() * group_width)
            .reading(qkv)
            .reading(positions)
            .reading(turns)
            .in_tiles(usize::MAX, group_width)
            .with_scratch(dim);
        graph.compute(operation, move |inputs, mut tile, scratch| {
            let (columns, key) = (tile.columns(), &mut scratch[..dim]);
            let head = columns.start / group_width;
            let mut cache = heads[head].write().unwrap_or_else(PoisonError::into_inner);
            for (row, queries) in tile.rows_mut() {
                let (all_queries, rest) =
                    inputs.get(qkv).row(row).split_at(heads.len() * group_width);
                let (keys, values) = rest.split_at(heads.len() * dim);
                queries.copy_from_slice(&all_queries[columns.clone()]);
                key.copy_from_slice(&keys[head * dim..][..dim]);
                for vector in queries.chunks_mut(dim).chain([&mut *key]) {
                    rotate_halves(vector, inputs.get(turns).row(row));
                }
                let position = inputs.get(positions).row(row)[0] as usize;
                cache.store(position, key, &values[head * dim..][..dim]);
            }
        })
    }

    /// Each query sees the cache up to its own position. A tile takes all queries of one group, so
    /// that keys and values are read once for all of them.
    pub(super) fn attend(
        &self,
        graph: &mut Graph,
        queries: Tensor<f32>,
        positions: Tensor<u32>,
    ) -> Tensor<f32> {
        let (heads, group, group_width) = (Arc::clone(&self.heads), self.group, self.group_width());
        let isa = graph.isa();
        let operation = Operation::new(queries.rows(), queries.columns())
            .reading(queries)
            .reading(positions)
            .in_tiles(GROUP_ROWS, group_width)
            .with_scratch(GROUP_ROWS * (group_width + group) + self.attend_scratch);
        graph.compute(operation, move |inputs, mut tile, scratch| {
            let (vectors, scratch) = scratch.split_at_mut(tile.rows().len() * group_width);
            let (visible, scratch) = scratch.split_at_mut(tile.rows().len() * group);
            let visible: &mut [u32] = bytemuck::cast_slice_mut(visible);
            for (at, row) in tile.rows().enumerate() {
                let own = &inputs.get(queries).row(row)[tile.columns()];
                vectors[at * group_width..][..group_width].copy_from_slice(own);
                visible[at * group..][..group].fill(inputs.get(positions).row(row)[0] + 1);
            }
            let cache = heads[tile.columns().start / group_width].read();
            cache.unwrap_or_else(PoisonError::into_inner).attend(isa, vectors, visible, scratch);
            for ((_, output), vectors) in tile.rows_mut().zip(vectors.chunks(group_width)) {
                output.copy_from_slice(vectors);
            }
        })
    }

    fn group_width(&self) -> usize {
        self.group * self.head_dim
    }
}
