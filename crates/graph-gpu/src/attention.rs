//! The launches around a KV cache.

use cpu_kernels::PAGE_POSITIONS;
use graph::op::{Attention, KvCache, StoreKv};
use graph::{Node, NodeId};

use crate::lowering::Lowering;
use crate::{Driver, Kernel};

/// More would cost more to merge than they save.
const MOST_SPLITS: usize = 64;

/// Of the keys, or of the values.
pub(crate) fn cache_words(cache: &KvCache) -> usize {
    cache.pages.saturating_mul(PAGE_POSITIONS * cache.heads * 4 * octets(cache))
}

/// Enough for any number of rows.
pub(crate) fn partial_words(
    driver: &impl Driver,
    node: &Node,
    cache: &KvCache,
    tables: &Node,
) -> usize {
    let queries = node.shape.values() / cache.head_dim;
    let [_, many] = driver.attention_queries(cache.head_dim);
    let needed = Splits::new(driver, cache, tables, many).needed(many);
    // Splits that fill the GPU make no more groups than that takes.
    let filling = driver.limits().busy_groups * many;
    filling.max(if needed > 1 { queries * needed } else { 0 }) * (cache.head_dim + 2)
}

fn octets(cache: &KvCache) -> usize {
    cache.head_dim.div_ceil(8)
}

/// How a whole context can be shared out between groups. A recording does not know how much of it
/// is filled.
struct Splits {
    chunks: usize,
    /// How many chunks one thread's loops can take.
    affordable: usize,
}

impl Splits {
    fn new(driver: &impl Driver, cache: &KvCache, tables: &Node, queries: usize) -> Self {
        let threads = driver.threads(Kernel::Attention { queries, head_dim: cache.head_dim });
        let teams = threads / (2 * octets(cache));
        let iterations = octets(cache) + threads.div_ceil(teams) + 3;
        let chunks = (tables.columns() * PAGE_POSITIONS).div_ceil(threads);
        Self { chunks, affordable: driver.limits().most_iterations / iterations }
    }

    /// Where a tile holds up to so many runs of one sequence.
    fn needed(&self, runs: usize) -> usize {
        self.chunks.div_ceil((self.affordable / runs).max(1))
    }
}

impl<D: Driver> Lowering<'_, D> {
    pub fn store_kv(&mut self, id: NodeId, StoreKv { cache, rope, .. }: &StoreKv) {
        let node = &self.loaded.nodes[&id];
        let [queries, keys, values, positions, tables] =
            [0, 1, 2, 3, 4].map(|at| self.input(node, at));
        let angles = if *rope { self.input(node, 5) } else { queries };
        let inputs = [queries, keys, values, angles, node].map(|node| node.buffer);
        let first = [positions.buffer, tables.buffer, self.loaded.constants[&id]];
        let buffers = [&first[..], &inputs, &self.loaded.caches[&cache.id]].concat();

        let groups = (node.columns() / cache.head_dim + 2 * cache.heads) * PAGE_POSITIONS;
        let passes = (4 * octets(cache)).div_ceil(self.driver.threads(Kernel::StoreKv));
        let most_rows = self.driver.limits().most_iterations / (passes * 2 * (cache.head_dim + 4));
        for first in (0..self.rows(node)).step_by(most_rows) {
            let rows = [
                first,
                self.rows(node).min(first + most_rows),
                if *rope { angles.columns() } else { 0 },
            ];
            let numbers = [&numbers(node, cache, tables)[..], &rows].concat();
            self.launch(Kernel::StoreKv, groups, &buffers, &numbers);
        }
    }

    pub fn attend(&mut self, id: NodeId, Attention { cache, scoring, .. }: &Attention) {
        let (node, sinks) = (&self.loaded.nodes[&id], self.loaded.constants.get(&id).copied());
        let [queries, positions, tables] = [0, 1, 2].map(|at| self.input(node, at));
        let (rows, sequences, head_dim) = (self.rows(node), self.rows(tables), cache.head_dim);
        let sharers = node.columns() / head_dim / cache.heads;
        let [few, many] = self.driver.attention_queries(head_dim);
        let most = if rows * sharers > 2 * few * sequences { many } else { few };
        // When decoding, the next row is another sequence's, and shares nothing.
        let tile_len = if rows <= sequences { sharers.min(most) } else { most };
        let groups = (rows * sharers).div_ceil(tile_len) * cache.heads;

        let possible = Splits::new(self.driver, cache, tables, most);
        let runs = if sequences == 1 { 1 } else { (tile_len - 1).div_ceil(sharers) + 1 };
        let filling = self.driver.limits().busy_groups / groups;
        let splits = filling.min(possible.chunks).min(MOST_SPLITS).max(possible.needed(runs));

        let [keys, values] = self.loaded.caches[&cache.id];
        let results = if splits == 1 { node.buffer } else { self.loaded.partials };
        let buffers = [
            positions.buffer,
            tables.buffer,
            queries.buffer,
            keys,
            values,
            results,
            sinks.unwrap_or(queries.buffer),
        ];
        let window = scoring.window.unwrap_or(usize::MAX).min(u32::MAX as usize);
        let own = [
            rows,
            tile_len,
            splits,
            scoring.scale.to_bits() as usize,
            window,
            sinks.is_some().into(),
        ];
        let numbers = [numbers(node, cache, tables), own].concat();
        self.launch(
            Kernel::Attention { queries: most, head_dim },
            groups * splits,
            &buffers,
            &numbers,
        );
        if splits > 1 {
            let numbers = [rows, node.columns(), head_dim, splits];
            self.launch_threads(
                Kernel::MergeSplits,
                rows * node.columns(),
                &[results, node.buffer],
                &numbers,
            );
        }
    }
}

/// Those of `kv_cache.h`.
fn numbers(node: &Node, cache: &KvCache, tables: &Node) -> [usize; 6] {
    let sharers = node.columns() / cache.head_dim / cache.heads;
    [cache.heads, sharers, cache.head_dim, cache.pages, tables.shape.batch.max(1), tables.columns()]
}
