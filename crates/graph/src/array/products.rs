//! Products of two arrays, and attention. A thread packs one right factor into panels, as weights
//! are packed, and takes the left one's rows through them a few at a time.

use bytemuck::cast_slice_mut;
use cpu_kernels::{GROUP_ROWS, Isa, PANEL_ROWS, WeightFormat, multiply_columns, softmax};

use super::{ArrayView, Binary, Function};

/// Their scores stay in the second cache.
const ROWS_AT_ONCE: usize = 2 * GROUP_ROWS;

#[derive(Debug)]
pub(super) struct Products {
    isa: Isa,
    rows: usize,
    left: ArrayView,
    /// The right factor, or the keys and then the values.
    factors: Vec<Factor>,
    scale: f32,
    mask: Option<ArrayView>,
    drops_nan: bool,
}

#[derive(Debug)]
struct Factor {
    view: ArrayView,
    depth: usize,
    columns: usize,
}

impl Factor {
    /// Of a row of the left factor.
    fn padded_depth(&self) -> usize {
        WeightFormat::F32.packed_input_len(self.depth)
    }

    fn packed_len(&self) -> usize {
        self.padded_depth() * self.columns.next_multiple_of(PANEL_ROWS)
    }

    fn pack(&self, buffer: &[f32], matrix: usize, packed: &mut [f32]) {
        packed.fill(0.0);
        let panels = packed.as_chunks_mut::<PANEL_ROWS>().0.chunks_mut(self.padded_depth());
        for (column, panel) in (0..).step_by(PANEL_ROWS).zip(panels) {
            let width = PANEL_ROWS.min(self.columns - column);
            for (term, values) in panel[..self.depth].iter_mut().enumerate() {
                let first = (matrix * self.depth + term) * self.columns + column;
                self.view.read(buffer, first, &mut values[..width]);
            }
        }
    }

    fn multiply(
        &self,
        isa: Isa,
        [left, packed]: [&[f32]; 2],
        room: &mut [f32],
        results: &mut [f32],
    ) {
        let rows = left.len() / self.depth;
        let (inputs, sums) = room.split_at_mut(rows * self.padded_depth());
        let (inputs, sums) = (cast_slice_mut(inputs), &mut sums.as_chunks_mut().0[..rows]);
        WeightFormat::F32.pack_inputs(isa, left, self.depth, inputs);
        let panels = packed.as_chunks().0.chunks(self.padded_depth());
        for (column, panel) in (0..).step_by(PANEL_ROWS).zip(panels) {
            multiply_columns(isa, panel, inputs, sums);
            let width = PANEL_ROWS.min(self.columns - column);
            for (results, sums) in results.chunks_mut(self.columns).zip(&*sums) {
                results[column..][..width].copy_from_slice(&sums[..width]);
            }
        }
    }
}

impl Products {
    /// For these two functions, whose `views` fit.
    pub fn new(isa: Isa, function: &Function, views: &[ArrayView]) -> Option<Self> {
        let (count, scale, drops_nan) = match *function {
            Function::Product => (1, 1.0, false),
            Function::Attention { scale, drops_nan } => (2, scale, drops_nan),
            _ => return None,
        };
        let sides = |view: &ArrayView| view.shape().last_chunk::<2>().copied();
        let factor = |view| {
            sides(view).map(|[depth, columns]| Factor {
                view: ArrayView::merged(view),
                depth,
                columns,
            })
        };
        Some(Self {
            isa,
            rows: sides(&views[0])?[0],
            left: views[0].merged(),
            factors: views[1..=count].iter().map(factor).collect::<Option<_>>()?,
            scale,
            mask: views.get(3).map(ArrayView::merged),
            drops_nan,
        })
    }

    fn columns(&self) -> usize {
        self.factors[self.factors.len() - 1].columns
    }

    /// One matrix.
    pub fn tile_len(&self) -> usize {
        self.rows * self.columns()
    }

    /// For some rows of anything.
    fn block_len(&self) -> usize {
        ROWS_AT_ONCE * self.factors.iter().map(Factor::padded_depth).fold(0, usize::max)
    }

    pub fn scratch_len(&self) -> usize {
        let packed: usize = self.factors.iter().map(Factor::packed_len).sum();
        packed + 3 * self.block_len() + ROWS_AT_ONCE * PANEL_ROWS
    }

    pub fn fill<'a>(
        &self,
        buffer: &dyn Fn(usize) -> &'a [f32],
        first: usize,
        results: &mut [f32],
        mut scratch: &mut [f32],
    ) {
        let mut take = |len| scratch.split_off_mut(..len).expect("`scratch_len` counts it");
        let (matrix, mut packed) = (first / self.tile_len(), [&[][..]; 2]);
        for (at, factor) in self.factors.iter().enumerate() {
            let panels = take(factor.packed_len());
            factor.pack(buffer(at + 1), matrix, panels);
            packed[at] = panels;
        }
        let (left_room, scores) = (take(self.block_len()), take(self.block_len()));

        let Factor { depth, columns: positions, .. } = self.factors[0];
        let blocks = results.chunks_mut(ROWS_AT_ONCE * self.columns());
        for (row, results) in (matrix * self.rows..).step_by(ROWS_AT_ONCE).zip(blocks) {
            let rows = results.len() / self.columns();
            let left = self.left.borrow(buffer(0), row * depth, &mut left_room[..rows * depth]);
            let [keys, values] = &self.factors[..] else {
                self.factors[0].multiply(self.isa, [left, packed[0]], scratch, results);
                continue;
            };
            let scores = &mut scores[..rows * positions];
            keys.multiply(self.isa, [left, packed[0]], scratch, scores);
            scores.iter_mut().for_each(|score| *score *= self.scale);
            if let Some(mask) = &self.mask {
                let room = &mut scratch[..scores.len()];
                Binary::Add.of_floats(
                    self.isa,
                    scores,
                    mask.borrow(buffer(3), row * positions, room),
                );
            }
            for weights in scores.chunks_mut(positions) {
                softmax(self.isa, weights);
                // One NaN makes all so.
                if self.drops_nan && weights[0].is_nan() {
                    weights.fill(0.0);
                }
            }
            values.multiply(self.isa, [scores, packed[1]], scratch, results);
        }
    }
}
