//! RoPE, and the write to a KV cache.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use cpu_kernels::{CacheFormat, HeadCache, Isa, PAGE_POSITIONS, rms_norm, rotate_halves};

use crate::host::{Kernel, Tiling};
use crate::op::{KvCache, Rotation, StoreKv};
use crate::{Error, Inputs, Node, NodeId, Paging};

pub(super) fn rope_angles(node: &Node, rotation: Rotation) -> Kernel {
    let positions = node.inputs[0];
    Kernel::by_rows(move |inputs, row, angles: &mut [f32]| {
        let (position, frequencies) =
            (inputs.of::<u32>(positions).row(row)[1], &rotation.frequencies);
        let amplitude = rotation.amplitude_at(position);
        let (cosines, sines) = angles.split_at_mut(frequencies.len());
        for ((cos, sin), frequency) in cosines.iter_mut().zip(sines).zip(frequencies.iter()) {
            let both = (f64::from(position) * frequency).sin_cos();
            (*sin, *cos) = ((both.0 * amplitude) as f32, (both.1 * amplitude) as f32);
        }
    })
}

pub(super) fn rope(node: &Node, head_dim: usize) -> Kernel {
    let (x, angles) = (node.inputs[0], node.inputs[1]);
    Kernel::by_rows(move |inputs, row, output| {
        let angles = inputs.of(angles).row(row);
        output.copy_from_slice(inputs.of(x).row(row));
        output
            .chunks_mut(head_dim)
            .for_each(|head| rotate_halves(&mut head[..angles.len()], angles));
    })
}

/// Never contended: one thread stores into each head, and reads come a task later.
pub(super) type Heads = Arc<[RwLock<HeadCache>]>;

pub(super) struct Caches {
    format: CacheFormat,
    by_id: BTreeMap<usize, Heads>,
}

/// The queries, the keys or the values: some columns of a tensor, and their gains and epsilon.
struct Projection {
    tensor: NodeId,
    first_column: usize,
    norm: Option<(Vec<f32>, f32)>,
}

impl Projection {
    fn new(node: &Node, store: &StoreKv, at: usize) -> Result<Self, Error> {
        let norm = store.norms[at].as_ref();
        let norm = norm.map(|norm| norm.gains.read_all().map(|gains| (gains, norm.epsilon)));
        let (tensor, first_column) = (node.inputs[at], store.first_columns[at]);
        Ok(Self { tensor, first_column, norm: norm.transpose()? })
    }

    fn read_head(&self, isa: Isa, inputs: &Inputs, [row, head]: [usize; 2], output: &mut [f32]) {
        let first = self.first_column + head * output.len();
        let head = &inputs.of(self.tensor).row(row)[first..][..output.len()];
        match &self.norm {
            Some((gains, epsilon)) => rms_norm(isa, head, gains, *epsilon, output),
            None => output.copy_from_slice(head),
        }
    }
}

impl Caches {
    pub fn new(format: CacheFormat) -> Self {
        Self { format, by_id: BTreeMap::new() }
    }

    pub fn heads(&mut self, cache: &KvCache) -> Result<Heads, Error> {
        if let Some(heads) = self.by_id.get(&cache.id) {
            return Ok(Arc::clone(heads));
        }
        let positions = cache.pages.saturating_mul(PAGE_POSITIONS);
        let heads = (0..cache.heads)
            .map(|_| HeadCache::in_format(self.format, cache.head_dim, positions).map(RwLock::new));
        let heads = heads.collect::<Result<_, _>>().map_err(|_| Error::NoRoomFor("the cache"))?;
        Ok(Arc::clone(self.by_id.entry(cache.id).or_insert(heads)))
    }

    /// A tile is all rows of one head, so they take effect in their order.
    pub fn store(&mut self, isa: Isa, node: &Node, store: &StoreKv) -> Result<Kernel, Error> {
        let (heads, dim) = (self.heads(&store.cache)?, store.cache.head_dim);
        let projection = |at| Projection::new(node, store, at);
        let (queries, keys, values) = (projection(0)?, projection(1)?, projection(2)?);
        let (positions, tables, angles) =
            (node.inputs[3], node.inputs[4], node.inputs.get(5).copied());
        let group = node.columns() / dim / heads.len();
        let tiling = Tiling { rows: usize::MAX, columns: group * dim, scratch_len: 2 * dim };
        Ok(Kernel::new(tiling, move |inputs, mut tile, scratch| {
            let (key, value) = scratch[..2 * dim].split_at_mut(dim);
            let head = tile.columns().start / (group * dim);
            let mut cache = heads[head].write().unwrap_or_else(PoisonError::into_inner);
            let rows: &[[u32; 3]] = inputs.of(positions).rows(tile.rows()).as_chunks().0;
            for ((row, output), &[sequence, position, source]) in tile.rows_mut().zip(rows) {
                for (member, query) in output.chunks_mut(dim).enumerate() {
                    queries.read_head(isa, inputs, [row, head * group + member], query);
                }
                keys.read_head(isa, inputs, [row, head], key);
                values.read_head(isa, inputs, [row, head], value);
                if let Some(angles) = angles.map(|angles| inputs.of(angles).row(row)) {
                    output
                        .chunks_mut(dim)
                        .chain([&mut *key])
                        .for_each(|head| rotate_halves(&mut head[..angles.len()], angles));
                }
                let (table, position) =
                    (inputs.of::<u32>(tables).row(sequence as usize), position as usize);
                let page = table[position / PAGE_POSITIONS] as usize;
                if source != Paging::NO_PAGE {
                    cache.copy_page(source as usize, page);
                }
                cache.store_on(isa, page * PAGE_POSITIONS + position % PAGE_POSITIONS, key, value);
            }
        }))
    }
}
