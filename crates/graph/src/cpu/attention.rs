//! RoPE, and the two kernels around a KV cache.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use cpu_kernels::{GROUP_ROWS, HeadCache, Isa, PAGE_POSITIONS, Scoring, rms_norm, rotate_halves};

use crate::host::{Kernel, Tiling};
use crate::op::{Attention, KvCache, Rotation, StoreKv};
use crate::{Error, Inputs, Node, NodeId, Paging, Parameter};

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
type Heads = Arc<[RwLock<HeadCache>]>;

/// By their ids.
#[derive(Default)]
pub(super) struct Caches(BTreeMap<usize, Heads>);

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
    fn heads(&mut self, cache: &KvCache) -> Result<Heads, Error> {
        if let Some(heads) = self.0.get(&cache.id) {
            return Ok(Arc::clone(heads));
        }
        let positions = cache.pages.saturating_mul(PAGE_POSITIONS);
        let heads =
            (0..cache.heads).map(|_| HeadCache::new(cache.head_dim, positions).map(RwLock::new));
        let heads = heads.collect::<Result<_, _>>().map_err(|_| Error::NoRoomFor("the cache"))?;
        Ok(Arc::clone(self.0.entry(cache.id).or_insert(heads)))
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
                cache.store(page * PAGE_POSITIONS + position % PAGE_POSITIONS, key, value);
            }
        }))
    }

    /// A tile takes all queries of one group, so that keys and values are read once for them all.
    pub fn attend(
        &mut self,
        isa: Isa,
        node: &Node,
        Attention { cache, scoring }: &Attention,
        tables: &Node,
    ) -> Result<Kernel, Error> {
        let heads = self.heads(cache)?;
        let first_head = heads[0].read().unwrap_or_else(PoisonError::into_inner);
        let scores_len = first_head.paged_scratch_len(tables.columns());
        drop(first_head);
        let (queries, positions, tables) = (node.inputs[0], node.inputs[1], node.inputs[2]);
        let width = node.columns() / cache.heads;
        let group = width / cache.head_dim;
        let (scale, window) = (scoring.scale, scoring.window.unwrap_or(usize::MAX));
        let sinks = scoring.sinks.as_ref().map_or(Ok(Vec::new()), Parameter::read_all)?;
        let scratch_len = GROUP_ROWS * (width + group) + scores_len;
        let tiling = Tiling { rows: GROUP_ROWS, columns: width, scratch_len };
        Ok(Kernel::new(tiling, move |inputs, mut tile, scratch| {
            let (vectors, scratch) = scratch.split_at_mut(tile.rows().len() * width);
            let (visible, scratch) = scratch.split_at_mut(tile.rows().len() * group);
            let visible: &mut [u32] = bytemuck::cast_slice_mut(visible);
            let rows: &[[u32; 3]] = inputs.of(positions).rows(tile.rows()).as_chunks().0;
            for (at, row) in tile.rows().enumerate() {
                let own = &inputs.of(queries).row(row)[tile.columns()];
                vectors[at * width..][..width].copy_from_slice(own);
                visible[at * group..][..group].fill(rows[at][1] + 1);
            }
            let head = tile.columns().start / width;
            let (cache, sinks) =
                (heads[head].read(), sinks.chunks(group).nth(head).unwrap_or_default());
            let (cache, mut first) = (cache.unwrap_or_else(PoisonError::into_inner), 0);
            for run in rows.chunk_by(|a, b| a[0] == b[0]) {
                let vectors = &mut vectors[first * width..][..run.len() * width];
                let visible = &visible[first * group..][..run.len() * group];
                let pages = inputs.of(tables).row(run[0][0] as usize);
                cache.attend_paged(
                    isa,
                    (pages, Scoring { scale, window, sinks }),
                    vectors,
                    visible,
                    scratch,
                );
                first += run.len();
            }
            for ((_, output), vectors) in tile.rows_mut().zip(vectors.chunks(width)) {
                output.copy_from_slice(vectors);
            }
        }))
    }
}
