//! Computes part of one item's result.

use cpu_kernels::{Isa, layer_norm, softmax};

use super::products::Products;
use super::{ArrayView, Function, Step, to_integer};

/// A thread takes about so many values at once.
const TILE_LEN: usize = 8192;
/// Steps go over so many in turn, which stay in the first cache.
const PIECE_LEN: usize = 1024;
/// It stays in the second cache.
const LONGEST_BAND: usize = 1 << 16;

/// A [`Function`] of operands with known views, on the CPU.
#[derive(Debug)]
pub struct ArrayKernel {
    isa: Isa,
    function: Function,
    /// As they were given, and merged.
    shapes: Vec<Vec<usize>>,
    views: Vec<ArrayView>,
    products: Option<Products>,
    len: usize,
}

impl ArrayKernel {
    /// `None` unless the `views` fit the function.
    pub fn new(isa: Isa, function: Function, views: &[ArrayView]) -> Option<Self> {
        let shapes = Vec::from_iter(views.iter().map(ArrayView::shape));
        let len = ArrayView::whole(&function.shape(&shapes)?).len();
        let products = Products::new(isa, &function, views);
        Some(Self {
            isa,
            function,
            shapes,
            views: views.iter().map(ArrayView::merged).collect(),
            products,
            len,
        })
    }

    /// The whole result, on this thread. There is a buffer for each view.
    ///
    /// # Panics
    ///
    /// If a view reaches outside its buffer.
    pub fn evaluate(&self, buffers: &[&[f32]]) -> Vec<f32> {
        let (mut result, mut scratch) = (vec![0.0; self.len], vec![0.0; self.scratch_len()]);
        for (tile, values) in result.chunks_mut(self.tile_len()).enumerate() {
            self.fill(&|at| buffers[at], tile * self.tile_len(), values, &mut scratch);
        }
        result
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// [`ArrayKernel::fill`] begins at multiples of this.
    pub(crate) fn tile_len(&self) -> usize {
        let row_len = self.row_len().max(1);
        match (&self.products, &self.function) {
            (Some(products), _) => products.tile_len().max(1),
            (_, Function::Softmax | Function::LayerNorm(_)) => {
                let band = self.band_len().filter(|len| len.is_multiple_of(row_len));
                TILE_LEN.next_multiple_of(band.unwrap_or(row_len))
            }
            (_, Function::FoldLast(_)) => TILE_LEN.div_ceil(row_len),
            _ => TILE_LEN.next_multiple_of(self.piece_len()),
        }
    }

    fn band_len(&self) -> Option<usize> {
        self.views.iter().find_map(ArrayView::band_len).filter(|&len| len <= LONGEST_BAND)
    }

    fn piece_len(&self) -> usize {
        self.band_len().map_or(PIECE_LEN, |len| PIECE_LEN.next_multiple_of(len))
    }

    pub(crate) fn scratch_len(&self) -> usize {
        match (&self.products, &self.function) {
            (Some(products), _) => products.scratch_len(),
            (_, Function::LayerNorm(_)) => 2 * self.row_len(),
            _ => 2 * self.piece_len(),
        }
    }

    fn row_len(&self) -> usize {
        self.shapes[0].last().copied().unwrap_or(1)
    }

    /// The result's `values` from number `first` on. `buffer` gives each operand's.
    pub(crate) fn fill<'a>(
        &self,
        buffer: &dyn Fn(usize) -> &'a [f32],
        first: usize,
        values: &mut [f32],
        scratch: &mut [f32],
    ) {
        let operands = Operands { views: &self.views, buffer };
        match &self.function {
            Function::Map(steps) => {
                let len = self.piece_len();
                for (first, values) in (first..).step_by(len).zip(values.chunks_mut(len)) {
                    self.map(steps, operands, first, values, scratch);
                }
            }
            &Function::Concat(axis) => self.concat(axis, operands, first, values),
            &Function::Take(axis) => self.take(axis, operands, first, values),
            &Function::FoldFirst(step) => {
                for (first, values) in
                    (first..).step_by(PIECE_LEN).zip(values.chunks_mut(PIECE_LEN))
                {
                    operands.read(0, first, values);
                    for entry in 1..self.shapes[0][0] {
                        let room = &mut scratch[..values.len()];
                        self.join(step, values, operands.borrow(0, entry * self.len + first, room));
                    }
                }
            }
            &Function::FoldLast(step) => {
                for (row, value) in (first..).zip(values) {
                    *value = self.fold_row(step, operands, row, scratch);
                }
            }
            Function::Softmax => {
                operands.read(0, first, values);
                values.chunks_mut(self.row_len()).for_each(|row| softmax(self.isa, row));
            }
            &Function::LayerNorm(epsilon) => {
                let (gains, biases) = scratch[..2 * self.row_len()].split_at_mut(self.row_len());
                let weights = [operands.borrow(1, 0, gains), operands.borrow(2, 0, biases)];
                operands.read(0, first, values);
                for row in values.chunks_mut(self.row_len()) {
                    layer_norm(self.isa, row, weights, epsilon);
                }
            }
            Function::Product | Function::Attention { .. } => {
                self.products
                    .as_ref()
                    .expect("both have them")
                    .fill(buffer, first, values, scratch);
            }
        }
    }

    fn map(
        &self,
        steps: &[Step],
        operands: Operands,
        first: usize,
        values: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (room, further) = scratch[..2 * values.len()].split_at_mut(values.len());
        operands.read(0, first, values);
        let mut next = 1;
        for &step in steps {
            match step {
                Step::Unary(function) => function.apply(self.isa, values),
                Step::Choose => {
                    let choices = operands.borrow(next, first, room).iter();
                    let choices = choices.zip(operands.borrow(next + 1, first, further));
                    for (value, (&yes, &no)) in values.iter_mut().zip(choices) {
                        *value = if to_integer(*value) == 0 { no } else { yes };
                    }
                }
                _ => self.join(step, values, operands.borrow(next, first, room)),
            }
            next += step.operands();
        }
    }

    fn concat(&self, axis: usize, operands: Operands, mut first: usize, mut values: &mut [f32]) {
        let inner: usize = self.shapes[0][axis + 1..].iter().product();
        let lens = self.shapes.iter().map(|shape| shape[axis] * inner);
        let all: usize = lens.clone().sum();
        while !values.is_empty() {
            let (outer, mut skipped) = (first / all, first % all);
            for (at, len) in lens.clone().enumerate() {
                let (own, rest) =
                    values.split_at_mut(len.saturating_sub(skipped).min(values.len()));
                operands.read(at, outer * len + skipped, own);
                (first, skipped, values) = (first + own.len(), skipped.saturating_sub(len), rest);
            }
        }
    }

    fn take(&self, axis: usize, operands: Operands, mut first: usize, mut values: &mut [f32]) {
        let inner: usize = self.shapes[0][axis + 1..].iter().product();
        let (entries, picks) = (self.shapes[0][axis], self.views[1].len());
        while !values.is_empty() {
            let (own, rest) = values.split_at_mut(values.len().min(inner - first % inner));
            let mut index = [0.0];
            operands.read(1, first / inner % picks, &mut index);
            let entry = match to_integer(index[0]) {
                index @ ..0 => entries.saturating_sub(index.unsigned_abs() as usize),
                index => (index as usize).min(entries - 1),
            };
            operands.read(
                0,
                (first / inner / picks * entries + entry) * inner + first % inner,
                own,
            );
            (first, values) = (first + own.len(), rest);
        }
    }

    /// By halves, which vectorises, and keeps a long sum's error small.
    fn fold_row(&self, step: Step, operands: Operands, row: usize, scratch: &mut [f32]) -> f32 {
        let (len, (totals, room)) = (self.row_len(), scratch.split_at_mut(PIECE_LEN));
        let mut totals = &mut totals[..len.min(PIECE_LEN)];
        operands.read(0, row * len, totals);
        for first in (PIECE_LEN..len).step_by(PIECE_LEN) {
            let room = &mut room[..PIECE_LEN.min(len - first)];
            self.join(step, totals, operands.borrow(0, row * len + first, room));
        }
        while totals.len() > 1 {
            let (kept, others) = totals.split_at_mut(totals.len().div_ceil(2));
            self.join(step, kept, others);
            totals = kept;
        }
        totals[0]
    }

    /// As far as both reach.
    fn join(&self, step: Step, values: &mut [f32], others: &[f32]) {
        match step {
            Step::Floats(function) => function.of_floats(self.isa, values, others),
            Step::Integers(function) => function.of_integers(values, others),
            Step::Unary(_) | Step::Choose => unreachable!("`Function::shape` refuses these"),
        }
    }
}

#[derive(Clone, Copy)]
struct Operands<'k, 'a> {
    views: &'k [ArrayView],
    buffer: &'k dyn Fn(usize) -> &'a [f32],
}

impl<'a> Operands<'_, 'a> {
    fn read(self, at: usize, first: usize, values: &mut [f32]) {
        self.views[at].read((self.buffer)(at), first, values);
    }

    fn borrow<'r>(self, at: usize, first: usize, room: &'r mut [f32]) -> &'r [f32]
    where
        'a: 'r,
    {
        self.views[at].borrow((self.buffer)(at), first, room)
    }
}
