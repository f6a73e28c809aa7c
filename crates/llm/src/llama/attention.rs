//! Grouped-query attention, as two nodes around a layer's cache.
//!
//! These are the only nodes in which rows affect each other. A tensor of *places* gives each row's
//! slot in the cache, which is its sequence's, and its position there.

use std::sync::{Arc, PoisonError, RwLock};

use cpu_kernels::{GROUP_ROWS, HeadCache, Isa, rms_norm, rotate_halves};
use graph::{Graph, Inputs, Operation, Tensor};

use crate::Error;
use crate::checkpoint::Config;

/// The queries, the keys or the values: some columns of a product, and what is still to be done.
pub(super) struct Projection {
    pub product: Tensor<f32>,
    pub first_column: usize,
    pub bias: Option<Vec<f32>>,
    /// The gains and the epsilon for each head.
    pub norm: Option<(Vec<f32>, f32)>,
}

impl Projection {
    fn read_head(&self, isa: Isa, inputs: &Inputs, [row, head]: [usize; 2], output: &mut [f32]) {
        let first = head * output.len();
        let product =
            &inputs.get(self.product).row(row)[self.first_column + first..][..output.len()];
        match &self.norm {
            Some((gains, epsilon)) => rms_norm(isa, product, gains, *epsilon, output),
            None => output.copy_from_slice(product),
        }
        if let Some(bias) = &self.bias {
            output.iter_mut().zip(&bias[first..]).for_each(|(value, bias)| *value += bias);
        }
    }
}

pub(super) struct Cache {
    /// For each head, its slots. Never contended: one thread stores into each head, and reads come
    /// a node later.
    heads: Arc<[RwLock<Vec<HeadCache>>]>,
    head_dim: usize,
    group: usize,
    attend_scratch: usize,
}

impl Cache {
    pub(super) fn new(config: &Config, slots: usize, context: usize) -> Result<Self, Error> {
        let head = |_| (0..slots).map(|_| HeadCache::new(config.head_dim, context)).collect();
        let heads: Result<Vec<Vec<_>>, _> = (0..config.kv_heads).map(head).collect();
        let heads = heads.map_err(|_| Error::OutOfMemory("the cache"))?;
        Ok(Self {
            attend_scratch: heads[0][0].scratch_len(),
            heads: heads.into_iter().map(RwLock::new).collect(),
            head_dim: config.head_dim,
            group: config.group(),
        })
    }

    /// Stores the keys and the values, and returns the queries; so whatever reads the result finds
    /// the cache up to date.
    pub(super) fn rotate_and_store(
        &self,
        graph: &mut Graph,
        [queries, keys, values]: [Projection; 3],
        places: Tensor<u32>,
        turns: Tensor<f32>,
    ) -> Tensor<f32> {
        let (heads, dim, group, isa) =
            (Arc::clone(&self.heads), self.head_dim, self.group, graph.isa());
        let operation = ([queries.product, keys.product, values.product, turns].into_iter())
            .fold(Operation::new(places.rows(), heads.len() * group * dim), Operation::reading)
            .reading(places)
            .in_tiles(usize::MAX, group * dim)
            .with_scratch(2 * dim);
        graph.compute(operation, move |inputs, mut tile, scratch| {
            let (key, value) = scratch[..2 * dim].split_at_mut(dim);
            let head = tile.columns().start / (group * dim);
            let mut slots = heads[head].write().unwrap_or_else(PoisonError::into_inner);
            for (row, output) in tile.rows_mut() {
                for (member, query) in output.chunks_mut(dim).enumerate() {
                    queries.read_head(isa, inputs, [row, head * group + member], query);
                }
                keys.read_head(isa, inputs, [row, head], key);
                values.read_head(isa, inputs, [row, head], value);
                for vector in output.chunks_mut(dim).chain([&mut *key]) {
                    rotate_halves(vector, inputs.get(turns).row(row));
                }
                let place = inputs.get(places).row(row);
                slots[place[0] as usize].store(place[1] as usize, key, value);
            }
        })
    }

    /// Each query sees its slot up to its own position. A tile takes all queries of one group, so
    /// that keys and values are read once for all of them.
    pub(super) fn attend(
        &self,
        graph: &mut Graph,
        queries: Tensor<f32>,
        places: Tensor<u32>,
    ) -> Tensor<f32> {
        let (heads, group, isa) = (Arc::clone(&self.heads), self.group, graph.isa());
        let group_width = group * self.head_dim;
        let operation = Operation::new(queries.rows(), queries.columns())
            .reading(queries)
            .reading(places)
            .in_tiles(GROUP_ROWS, group_width)
            .with_scratch(GROUP_ROWS * (group_width + group) + self.attend_scratch);
        graph.compute(operation, move |inputs, mut tile, scratch| {
            let (vectors, scratch) = scratch.split_at_mut(tile.rows().len() * group_width);
            let (visible, scratch) = scratch.split_at_mut(tile.rows().len() * group);
            let visible: &mut [u32] = bytemuck::cast_slice_mut(visible);
            let places: &[[u32; 2]] = inputs.get(places).rows(tile.rows()).as_chunks().0;
            for (at, row) in tile.rows().enumerate() {
                let own = &inputs.get(queries).row(row)[tile.columns()];
                vectors[at * group_width..][..group_width].copy_from_slice(own);
                visible[at * group..][..group].fill(places[at][1] + 1);
            }
            let slots = heads[tile.columns().start / group_width].read();
            let (slots, mut first) = (slots.unwrap_or_else(PoisonError::into_inner), 0);
            for run in places.chunk_by(|a, b| a[0] == b[0]) {
                let vectors = &mut vectors[first * group_width..][..run.len() * group_width];
                let visible = &visible[first * group..][..run.len() * group];
                slots[run[0][0] as usize].attend(isa, vectors, visible, scratch);
                first += run.len();
            }
            for ((_, output), vectors) in tile.rows_mut().zip(vectors.chunks(group_width)) {
                output.copy_from_slice(vectors);
            }
        })
    }
}
