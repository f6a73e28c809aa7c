//! Attention. A tile takes all queries that share a head of keys, so that those are read once.
//!
//! A few rows have too few tiles for the threads. If their contexts are long, a tile takes only one
//! strand of the positions, and a second task joins the strands. The bits are the same.

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLockReadGuard};

use cpu_kernels::{GROUP_ROWS, HeadCache, Isa, Scoring};

use super::kv_cache::Heads;
use super::memory::{Condition, Slot, TileTask};
use crate::host::{Kernel, Tiling};
use crate::op::{Attention, Op};
use crate::{Error, Inputs, Node, NodeId, Parameter};

/// With so many heads for each thread, none waits long for the last.
const ENOUGH_HEADS: usize = 4;

struct Layer {
    isa: Isa,
    heads: Heads,
    head_dim: usize,
    /// The queries for each head of keys.
    group: usize,
    scoring: Scoring<'static>,
    sinks: Vec<f32>,
    /// The queries, the positions and the page tables.
    reads: [NodeId; 3],
    tile_rows: usize,
}

/// Neighbouring rows of one sequence.
struct Run<'a> {
    /// Within the tile.
    rows: Range<usize>,
    pages: &'a [u32],
    queries: &'a mut [f32],
    visible: &'a [u32],
    scratch: &'a mut [f32],
}

/// Of the node `id`. `add_slot` gives a place to a tensor between them.
pub(super) fn tasks(
    (isa, threads): (Isa, usize),
    (nodes, id): (&[Node], NodeId),
    Attention { cache, scoring }: &Attention,
    heads: Heads,
    add_slot: impl FnOnce(Slot) -> NodeId,
) -> Result<Vec<TileTask>, Error> {
    let (node, window) = (&nodes[id], scoring.window.unwrap_or(usize::MAX));
    let (reads, group) = (node.inputs.clone(), node.columns() / cache.heads / cache.head_dim);
    let layer = Arc::new(Layer {
        isa,
        heads,
        head_dim: cache.head_dim,
        group,
        scoring: Scoring { scale: scoring.scale, window, sinks: &[] },
        sinks: scoring.sinks.as_ref().map_or(Ok(Vec::new()), Parameter::read_all)?,
        reads: [reads[0], reads[1], reads[2]],
        // More rows share what a tile reads, and fewer make more tiles.
        tile_rows: if threads > 2 * cache.heads { (GROUP_ROWS / group).max(1) } else { GROUP_ROWS },
    });
    let whole = TileTask::new(Arc::clone(&layer).whole(), reads.clone(), id);
    let positions = reads[1];
    if threads == 1
        || cache.heads >= ENOUGH_HEADS * threads
        || !matches!(nodes[positions].op, Op::Input)
    {
        return Ok(vec![whole]);
    }
    let columns = cache.heads * HeadCache::strands(usize::MAX) * layer.parts_len();
    let capacity = node.shape.batch.min(GROUP_ROWS);
    let parts = add_slot(Slot { capacity, columns, ..Slot::of(node) });
    let only = |holds| Some(Condition { input: positions, holds });
    Ok(vec![
        TileTask { only: only(|it| !is_by_strands(it)), ..whole },
        TileTask {
            only: only(is_by_strands),
            ..TileTask::new(Arc::clone(&layer).by_strands(), reads, parts)
        },
        TileTask {
            only: only(is_by_strands),
            ..TileTask::new(layer.join(parts), vec![parts, positions], id)
        },
    ])
}

fn is_by_strands(positions: &[u32]) -> bool {
    let rows: &[[u32; 3]] = positions.as_chunks().0;
    rows.len() <= GROUP_ROWS && rows.iter().any(|row| HeadCache::strands(row[1] as usize + 1) > 1)
}

impl Layer {
    fn head(&self, head: usize) -> (RwLockReadGuard<'_, HeadCache>, Scoring<'_>) {
        let sinks = self.sinks.chunks(self.group).nth(head).unwrap_or_default();
        let cache = self.heads[head].read().unwrap_or_else(PoisonError::into_inner);
        (cache, Scoring { sinks, ..self.scoring })
    }

    /// Of one row's queries for a head.
    fn width(&self) -> usize {
        self.group * self.head_dim
    }

    /// Likewise, of their parts from one strand.
    fn parts_len(&self) -> usize {
        self.group * self.head(0).0.part_len()
    }

    /// That of [`Layer::for_each_run`].
    fn scratch_len(&self) -> usize {
        self.head(0).0.scratch_len() + self.tile_rows * (self.width() + self.group)
    }

    /// Returns the queries of all `rows`, as `work` left them.
    fn for_each_run<'s>(
        &self,
        inputs: &Inputs,
        (rows, head): (Range<usize>, usize),
        scratch: &'s mut [f32],
        mut work: impl FnMut(Run),
    ) -> &'s [f32] {
        let ([queries, positions, tables], width, group) = (self.reads, self.width(), self.group);
        let (vectors, scratch) = scratch.split_at_mut(rows.len() * width);
        let (scratch, visible) = scratch.split_at_mut(scratch.len() - rows.len() * group);
        let visible: &mut [u32] = bytemuck::cast_slice_mut(visible);
        let places: &[[u32; 3]] = inputs.of(positions).rows(rows.clone()).as_chunks().0;
        for (at, row) in rows.enumerate() {
            let own = &inputs.of(queries).row(row)[head * width..][..width];
            vectors[at * width..][..width].copy_from_slice(own);
            visible[at * group..][..group].fill(places[at][1] + 1);
        }
        let mut first = 0;
        for run in places.chunk_by(|a, b| a[0] == b[0]) {
            work(Run {
                rows: first..first + run.len(),
                pages: inputs.of(tables).row(run[0][0] as usize),
                queries: &mut vectors[first * width..][..run.len() * width],
                visible: &visible[first * group..][..run.len() * group],
                scratch,
            });
            first += run.len();
        }
        vectors
    }

    fn whole(self: Arc<Self>) -> Kernel {
        let (rows, columns, scratch_len) = (self.tile_rows, self.width(), self.scratch_len());
        Kernel::new(Tiling { rows, columns, scratch_len }, move |inputs, mut tile, scratch| {
            let head = tile.columns().start / columns;
            let (cache, scoring) = self.head(head);
            let results = self.for_each_run(inputs, (tile.rows(), head), scratch, |run| {
                let Run { pages, queries, visible, scratch, .. } = run;
                cache.attend_paged(self.isa, (pages, scoring), queries, visible, scratch);
            });
            for ((_, output), result) in tile.rows_mut().zip(results.chunks(columns)) {
                output.copy_from_slice(result);
            }
        })
    }

    fn by_strands(self: Arc<Self>) -> Kernel {
        let (rows, columns, strands) =
            (self.tile_rows, self.parts_len(), HeadCache::strands(usize::MAX));
        let (own_len, scratch_len) = (self.scratch_len(), self.scratch_len() + rows * columns);
        Kernel::new(Tiling { rows, columns, scratch_len }, move |inputs, mut tile, scratch| {
            let number = tile.columns().start / columns;
            let (head, strand) = (number / strands, number % strands);
            if tile.rows().all(|row| self.strands(inputs, row) <= strand) {
                return;
            }
            let ((cache, scoring), (scratch, parts)) =
                (self.head(head), scratch.split_at_mut(own_len));
            self.for_each_run(inputs, (tile.rows(), head), scratch, |run| {
                let parts = &mut parts[run.rows.start * columns..run.rows.end * columns];
                let (place, queries) = ((run.pages, scoring, strand), (&*run.queries, run.visible));
                cache.attend_strand(self.isa, place, queries, parts, run.scratch);
            });
            for ((_, output), parts) in tile.rows_mut().zip(parts.chunks(columns)) {
                output.copy_from_slice(parts);
            }
        })
    }

    fn join(self: Arc<Self>, parts: NodeId) -> Kernel {
        let (columns, parts_len) = (self.width(), self.parts_len());
        let scratch_len = HeadCache::strands(usize::MAX) * parts_len;
        Kernel::new(Tiling { rows: 1, columns, scratch_len }, move |inputs, mut tile, scratch| {
            let head = tile.columns().start / columns;
            let (cache, scoring) = self.head(head);
            for (row, output) in tile.rows_mut() {
                let own = &mut scratch[..self.strands(inputs, row) * parts_len];
                own.copy_from_slice(&inputs.of(parts).row(row)[head * scratch_len..][..own.len()]);
                cache.join_strands(self.isa, scoring, own, output);
            }
        })
    }

    fn strands(&self, inputs: &Inputs, row: usize) -> usize {
        HeadCache::strands(inputs.of::<u32>(self.reads[1]).row(row)[1] as usize + 1)
    }
}
