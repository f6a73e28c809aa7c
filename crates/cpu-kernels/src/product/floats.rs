//! One panel of weights times some rows of inputs, in register tiles. Every format shares this.

use crate::blocks::{GROUP_ROWS, PANEL_ROWS, Sums, WeightBlock};
use crate::prefetch::{FarAhead, JustAhead, Prefetch};
use crate::simd::{Kernel, LANES, Simd};

/// A tile of so many rows or more computes for longer than its weights take to arrive.
const BUSY_ROWS: usize = 3;

/// A panel's blocks in the order of their columns, wherever they lie.
pub(crate) trait Panel<B: WeightBlock>: Copy {
    fn block_count(self) -> usize;

    /// For a product that makes so many `passes` over it.
    fn far_ahead(self, passes: usize) -> FarAhead;

    /// Calls [`Accumulate::add`] on each block, with `usual` or with a prefetcher that knows better.
    fn add_to(self, tile: &mut impl Accumulate<B>, usual: &mut impl Prefetch);
}

/// A register tile's sums, while they are taken.
pub(crate) trait Accumulate<B> {
    fn add(&mut self, block: &B, prefetch: &mut impl Prefetch);
}

impl<B: WeightBlock> Panel<B> for &[B] {
    #[inline(always)]
    fn block_count(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn far_ahead(self, passes: usize) -> FarAhead {
        FarAhead::new(self, passes)
    }

    #[inline(always)]
    fn add_to(self, tile: &mut impl Accumulate<B>, usual: &mut impl Prefetch) {
        for block in self {
            tile.add(block, usual);
        }
    }
}

/// Sets `sums[row]` to the panel's product with that row of `inputs`.
pub(crate) struct PanelProduct<'a, B: WeightBlock, P = &'a [B]> {
    pub panel: P,
    pub inputs: &'a [B::Input],
    pub sums: &'a mut [[f32; PANEL_ROWS]],
}

impl<B: WeightBlock, P: Panel<B>> Kernel for PanelProduct<'_, B, P> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { panel, mut inputs, sums } = self;
        let slabs = panel.block_count() * B::SLABS;
        assert_eq!(inputs.len(), sums.len() * slabs, "the inputs do not fit the weights");
        let mut far_ahead = panel.far_ahead(far_passes::<S, B>(simd, sums.len()));

        for sums in sums.chunks_mut(GROUP_ROWS) {
            let group;
            (group, inputs) = inputs.split_at(sums.len() * slabs);
            let mut first_row = 0;
            for rows in tile_sizes::<S, B>(sums.len()) {
                let tile = Tile::<B, P> { panel, group, first_row, sums: &mut *sums };
                // The constants keep the sizes that never run from being compiled.
                let ahead = &mut far_ahead;
                match rows {
                    12 if const { most_rows::<S, B>() >= 12 } => tile.of_rows::<S, 12>(simd, ahead),
                    6 if const { most_rows::<S, B>() >= 6 } => tile.of_rows::<S, 6>(simd, ahead),
                    5 if const { most_rows::<S, B>() >= 5 } => tile.of_rows::<S, 5>(simd, ahead),
                    4 if const { most_rows::<S, B>() >= 4 } => tile.of_rows::<S, 4>(simd, ahead),
                    3 if const { most_rows::<S, B>() >= 3 } => tile.of_rows::<S, 3>(simd, ahead),
                    2 => tile.of_rows::<S, 2>(simd, ahead),
                    1 => tile.of_rows::<S, 1>(simd, ahead),
                    _ => unreachable!("no tile has {rows} rows"),
                }
                first_row += rows;
            }
        }
    }
}

/// Cuts a group's rows into as few tiles as can be. Tiles of one pass get even sizes, because a small
/// one would wait for memory. Otherwise a lone last row is best, as it saves a pass.
#[inline(always)]
fn tile_sizes<S: Simd, B: WeightBlock>(rows: usize) -> impl Iterator<Item = usize> {
    // No tile has 7 to 11 rows.
    let most = most_rows::<S, B>().min(if rows < 12 { 6 } else { 12 });
    let tiles = rows.div_ceil(most);
    (0..tiles).map(move |tile| match spans_panel::<S>(most) {
        true => (rows + tile) / tiles,
        false => most.min(rows - tile * most),
    })
}

/// Whether a tile of so many rows uses [`FarAhead`]. The second of two passes finds the panel in the
/// cache, and would otherwise leave the memory idle.
#[inline(always)]
fn looks_far<S: Simd>(simd: S, rows: usize) -> bool {
    rows >= BUSY_ROWS || !spans_panel::<S>(rows) || simd.reads_best_through_l2()
}

/// How many passes those tiles make over their panel, in a product of so many rows.
#[inline(always)]
fn far_passes<S: Simd, B: WeightBlock>(simd: S, rows: usize) -> usize {
    let of_group = |rows| -> usize {
        let tiles = tile_sizes::<S, B>(rows).filter(|&rows| looks_far(simd, rows));
        tiles.map(|rows| if spans_panel::<S>(rows) { 1 } else { 2 }).sum()
    };
    rows / GROUP_ROWS * of_group(GROUP_ROWS) + of_group(rows % GROUP_ROWS)
}

const fn most_rows<S: Simd, B: WeightBlock>() -> usize {
    match S::REGISTERS {
        32.. => B::TILE_ROWS[1],
        8.. => B::TILE_ROWS[0],
        _ => 2,
    }
}

/// Whether the registers hold a tile of both of a panel's vectors. If not, it takes two passes.
#[inline(always)]
const fn spans_panel<S: Simd>(rows: usize) -> bool {
    S::REGISTERS >= 32 || rows == 1
}

/// Some rows of one group.
struct Tile<'a, B: WeightBlock, P> {
    panel: P,
    group: &'a [B::Input],
    first_row: usize,
    sums: &'a mut [[f32; PANEL_ROWS]],
}

/// Each size is a function of its own, so that it has the registers to itself.
struct SizedTile<'a, B: WeightBlock, P, const ROWS: usize>(Tile<'a, B, P>, &'a mut FarAhead);

impl<B: WeightBlock, P: Panel<B>, const ROWS: usize> Kernel for SizedTile<'_, B, P, ROWS> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(mut tile, far_ahead) = self;
        // The constant keeps the larger tiles from being compiled twice.
        if const { ROWS >= BUSY_ROWS } || looks_far(simd, ROWS) {
            // A copy stays in registers.
            let mut prefetch = *far_ahead;
            tile.compute::<S, ROWS>(simd, &mut prefetch);
            *far_ahead = prefetch;
        } else {
            tile.compute::<S, ROWS>(simd, &mut JustAhead);
        }
    }
}

impl<B: WeightBlock, P: Panel<B>> Tile<'_, B, P> {
    #[inline(always)]
    fn of_rows<S: Simd, const ROWS: usize>(self, simd: S, far_ahead: &mut FarAhead) {
        simd.enter(SizedTile::<B, P, ROWS>(self, far_ahead));
    }

    #[inline(always)]
    fn compute<S: Simd, const ROWS: usize>(&mut self, simd: S, prefetch: &mut impl Prefetch) {
        if const { spans_panel::<S>(ROWS) } {
            self.pass::<S, 2, ROWS>(simd, 0, prefetch);
        } else {
            self.pass::<S, 1, ROWS>(simd, 0, prefetch);
            self.pass::<S, 1, ROWS>(simd, 1, prefetch);
        }
    }

    #[inline(always)]
    fn pass<S: Simd, const VECTORS: usize, const ROWS: usize>(
        &mut self,
        simd: S,
        first_vector: usize,
        prefetch: &mut impl Prefetch,
    ) {
        let mut pass = Pass::<S, B, VECTORS, ROWS> {
            simd,
            sums: [[simd.splat(0.0); VECTORS]; ROWS],
            inputs: self.group,
            group_rows: self.sums.len(),
            first_row: self.first_row,
            first_vector,
        };
        self.panel.add_to(&mut pass, prefetch);
        let out: &mut [_; ROWS] =
            self.sums[self.first_row..].first_chunk_mut().expect("it is in the group");
        for (out, sums) in out.iter_mut().zip(pass.sums) {
            for (out, sum) in out.as_chunks_mut::<LANES>().0[first_vector..].iter_mut().zip(sums) {
                *out = simd.to_array(sum);
            }
        }
    }
}

/// One pass of a tile over its panel.
struct Pass<'a, S: Simd, B: WeightBlock, const VECTORS: usize, const ROWS: usize> {
    simd: S,
    sums: Sums<S, VECTORS, ROWS>,
    /// From the next slab on.
    inputs: &'a [B::Input],
    group_rows: usize,
    first_row: usize,
    first_vector: usize,
}

impl<S: Simd, B: WeightBlock, const VECTORS: usize, const ROWS: usize> Accumulate<B>
    for Pass<'_, S, B, VECTORS, ROWS>
{
    #[inline(always)]
    fn add(&mut self, block: &B, prefetch: &mut impl Prefetch) {
        for slab in 0..B::SLABS {
            let inputs;
            (inputs, self.inputs) = self.inputs.split_at(self.group_rows);
            let inputs = inputs[self.first_row..].first_chunk().expect("the tile is in the group");
            let origin = (slab, self.first_vector);
            block.accumulate(self.simd, origin, inputs, &mut self.sums, prefetch);
        }
    }
}
