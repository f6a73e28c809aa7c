//! From a function of arrays to its launches, for any number of items.

use graph::array::{ArrayOp, ArrayView, Function, Step};

use super::table::{PLAIN, Sides, Table, encoded};
use crate::{Driver, Kernel, Launch};

/// A launch reads at most so many.
const OPERANDS: usize = 3;
/// Of a group's part of a product.
const PRODUCT_SIDE: usize = 32;

/// As `array_elements.h` numbers them.
#[derive(Clone, Copy)]
enum ByElements {
    Map,
    MapFurther,
    Part,
    Take,
    FoldFirst,
}

/// As `array_rows.h` does.
#[derive(Clone, Copy)]
enum ByRows {
    FoldLast,
    Softmax,
    LayerNorm,
}

/// A buffer, and the place in the table that says how it is read.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub buffer: usize,
    pub entry: usize,
}

/// A buffer, and how its values lie.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub buffer: usize,
    pub sides: Sides,
}

/// A launch, but for the number of items.
pub(super) struct Pass {
    kernel: Kernel,
    operands: Vec<Operand>,
    target: Target,
    /// The threads that each item needs if they make one value each, and else its groups.
    units: usize,
    settings: Vec<usize>,
}

impl Pass {
    pub fn launch(&self, driver: &impl Driver, table: usize, items: usize) -> Launch {
        // What a kernel will not touch is any of its other buffers.
        let unused = Operand { buffer: table, entry: 0 };
        let operands: [_; OPERANDS] =
            std::array::from_fn(|at| self.operands.get(at).copied().unwrap_or(unused));
        let mut numbers =
            [&self.target.sides[..], &operands.map(|it| it.entry), &self.settings].concat();
        let mut groups = items * self.units;
        if self.kernel == Kernel::ArrayElements {
            numbers.splice(6..6, [items, self.units]);
            groups = groups.div_ceil(driver.threads(self.kernel));
        }
        let buffers = [&[table][..], &operands.map(|it| it.buffer), &[self.target.buffer]].concat();
        Launch::new(self.kernel, groups, buffers, &numbers)
    }
}

fn shapes(op: &ArrayOp) -> Vec<Vec<usize>> {
    op.operands.iter().map(|operand| operand.0.shape()).collect()
}

/// Whether the kernels have it, and none of a thread's loops would pass the driver's limit.
pub(super) fn is_within_reach(op: &ArrayOp, driver: &impl Driver) -> bool {
    let shapes = shapes(op);
    let steps = match &op.function {
        Function::Map(steps) => steps,
        Function::FoldFirst(step) | Function::FoldLast(step) => std::slice::from_ref(step),
        _ => &[],
    };
    let reads = match op.function {
        Function::Map(_) | Function::Concat(_) | Function::Take(_) => steps.len() + 2,
        Function::FoldFirst(_) => shapes[0][0],
        Function::FoldLast(_) | Function::Softmax | Function::LayerNorm(_) => {
            5 * shapes[0][shapes[0].len() - 1].div_ceil(driver.threads(Kernel::ArrayRows))
        }
        Function::Product | Function::Attention { .. } => {
            shapes[1..shapes.len().min(3)].iter().map(|it| it[it.len() - 2]).fold(0, usize::max)
        }
        _ => return false,
    };
    let axes = op.operands.iter().map(|it| it.0.merged().axes().len()).fold(0, usize::max);
    steps.iter().all(|&step| encoded(step).is_some())
        && reads.saturating_mul(axes + 3) <= driver.limits().most_iterations
}

/// The shape of one item's scores, if it is attention. They pass through two buffers.
pub(super) fn scores(op: &ArrayOp) -> Option<Vec<usize>> {
    let is_attention = matches!(op.function, Function::Attention { .. });
    is_attention.then(|| Function::Product.shape(&shapes(op)[..2])).flatten()
}

/// Gathers the passes of one node.
pub(super) struct Lowering<'a> {
    pub table: &'a mut Table,
    /// The buffers for attention's scores, and for its weights.
    pub scratch: [usize; 2],
    pub passes: Vec<Pass>,
}

impl Lowering<'_> {
    pub fn lower(&mut self, op: &ArrayOp, operands: &[Operand], target: Target) {
        let shapes = shapes(op);
        let shape = op.function.shape(&shapes).expect("the graph has checked it");
        let (len, first) = (shape.iter().product(), &shapes[0]);
        let code = |step| encoded(step).expect("it has been claimed")[0] as usize;
        let inner = |axis: usize| first[axis + 1..].iter().product::<usize>();
        match op.function {
            Function::Map(ref steps) => self.map(steps, operands, target, len),
            Function::Concat(axis) => {
                let (all, mut skipped) = (shape[axis] * inner(axis), 0);
                for (&operand, own) in operands.iter().zip(&shapes) {
                    let run = own[axis] * inner(axis);
                    let units = len / all * run;
                    self.by_elements(
                        ByElements::Part,
                        &[operand],
                        target,
                        units,
                        &[run, all, skipped],
                    );
                    skipped += run;
                }
            }
            Function::Take(axis) => {
                let settings = [first[axis], shapes[1].iter().product(), inner(axis)];
                self.by_elements(ByElements::Take, operands, target, len, &settings);
            }
            Function::FoldFirst(step) => {
                self.by_elements(
                    ByElements::FoldFirst,
                    operands,
                    target,
                    len,
                    &[code(step), first[0]],
                );
            }
            Function::FoldLast(step) => {
                self.by_rows(ByRows::FoldLast, operands, target, first, code(step));
            }
            Function::Softmax => self.by_rows(ByRows::Softmax, operands, target, first, 0),
            Function::LayerNorm(epsilon) => {
                self.by_rows(
                    ByRows::LayerNorm,
                    operands,
                    target,
                    first,
                    epsilon.to_bits() as usize,
                );
            }
            Function::Product => self.product(operands, target, [first, &shape], 1.0),
            Function::Attention { scale, drops_nan } => {
                let scores = scores(op).expect("it is attention");
                let view = ArrayView::whole(&scores);
                let entry = self.table.add_operand(&view, PLAIN, view.len());
                let [(raw, to_raw), (weights, to_weights)] = self
                    .scratch
                    .map(|buffer| (Operand { buffer, entry }, Target { buffer, sides: PLAIN }));
                self.product(
                    &[&operands[..2], &operands[3..]].concat(),
                    to_raw,
                    [first, &scores],
                    scale,
                );
                self.by_rows(ByRows::Softmax, &[raw], to_weights, &scores, drops_nan.into());
                self.product(&[weights, operands[2]], target, [&scores, &shape], 1.0);
            }
            _ => unreachable!("{} is not claimed", op.function.name()),
        }
    }

    /// Each launch takes as many steps as it has operands for.
    fn map(&mut self, mut steps: &[Step], mut operands: &[Operand], target: Target, len: usize) {
        let (mut function, mut taken) = (ByElements::Map, 1);
        loop {
            let start = self.table.0.len();
            while let Some(&step) = steps.first().filter(|it| taken + it.operands() <= OPERANDS) {
                self.table.add_step(step);
                (taken, steps) = (taken + step.operands(), &steps[1..]);
            }
            self.by_elements(
                function,
                &operands[..taken],
                target,
                len,
                &[start, self.table.0.len()],
            );
            (function, operands, taken) = (ByElements::MapFurther, &operands[taken..], 0);
            if steps.is_empty() {
                return;
            }
        }
    }

    fn by_elements(
        &mut self,
        function: ByElements,
        operands: &[Operand],
        target: Target,
        units: usize,
        settings: &[usize],
    ) {
        let settings = [&[function as usize], settings].concat();
        self.add(Kernel::ArrayElements, operands, target, units, settings);
    }

    fn by_rows(
        &mut self,
        function: ByRows,
        operands: &[Operand],
        target: Target,
        shape: &[usize],
        setting: usize,
    ) {
        let (len, outer) = shape.split_last().expect("it has rows");
        let rows = outer.iter().product();
        self.add(
            Kernel::ArrayRows,
            operands,
            target,
            rows,
            vec![function as usize, rows, *len, setting],
        );
    }

    fn product(
        &mut self,
        operands: &[Operand],
        target: Target,
        [left, result]: [&[usize]; 2],
        scale: f32,
    ) {
        let (outer, &[rows, columns]) = result.split_last_chunk().expect("it has matrices");
        let (matrices, depth) = (outer.iter().product::<usize>(), left[left.len() - 1]);
        let groups = matrices * rows.div_ceil(PRODUCT_SIDE) * columns.div_ceil(PRODUCT_SIDE);
        let settings =
            vec![matrices, rows, depth, columns, scale.to_bits() as usize, operands.len() - 2];
        self.add(Kernel::ArrayProduct, operands, target, groups, settings);
    }

    fn add(
        &mut self,
        kernel: Kernel,
        operands: &[Operand],
        target: Target,
        units: usize,
        settings: Vec<usize>,
    ) {
        if units > 0 {
            self.passes.push(Pass { kernel, operands: operands.into(), target, units, settings });
        }
    }
}
