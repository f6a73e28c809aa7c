//! The suite's graphs for the functions of arrays, and for the networks that mix them with layers.

use conv::{Geometry, Pooling};
use cpu_kernels::Isa;

use super::Case;
use super::cases::{Builder, FLOAT_TOLERANCE, IMAGE_COUNTS, Outputs};
use crate::array::{ArrayView, Binary, Curve, Function, Step, Unary};
use crate::{Error, Parameter, Source, Tensor};

type Operand = (ArrayView, Source);

/// Of most of the inputs. Its channels do not fill a GPU's quads.
const IMAGE: [usize; 3] = [5, 3, 7];

fn case(isa: Isa, name: &str, build: fn(&mut Builder) -> Outputs) -> Case {
    Builder::case(isa, name, IMAGE_COUNTS, FLOAT_TOLERANCE, &build)
}

/// Every [function of arrays](crate::array), with every step. `isa` is for the host's part.
pub fn array_cases(isa: Isa) -> Vec<Case> {
    vec![
        case(isa, "steps of floats", floats),
        case(isa, "steps of integers", integers),
        case(isa, "rearranging", rearranging),
        case(isa, "functions of rows", rows),
        case(isa, "products of arrays", products),
    ]
}

/// Those, and layers with such functions between them.
pub fn network_cases(isa: Isa) -> Vec<Case> {
    let blocks = [
        case(isa, "an inverted residual block", inverted_residual),
        case(isa, "branches", branches),
    ];
    array_cases(isa).into_iter().chain(blocks).collect()
}

fn viewed(tensor: Tensor<f32>, axes: &[(usize, isize)], offset: usize) -> Operand {
    (ArrayView::new(axes.iter().copied(), offset), Source::Tensor(tensor))
}

fn whole(tensor: Tensor<f32>, shape: &[usize]) -> Operand {
    (ArrayView::whole(shape), Source::Tensor(tensor))
}

fn constant(view: ArrayView, values: Vec<f32>) -> Operand {
    (view, Source::Constant(Parameter::vector("constant", values)))
}

impl Builder {
    /// Its last three axes become an image, or else its last a row.
    fn apply(&mut self, function: Function, operands: Vec<Operand>) -> Result<Tensor<f32>, Error> {
        let shapes = Vec::from_iter(operands.iter().map(|operand| operand.0.shape()));
        let row = match function.shape(&shapes).unwrap_or_default()[..] {
            [.., channels, height, width] => [channels, height, width],
            [.., len] => [len, 1, 1],
            [] => [1; 3],
        };
        self.graph.array(self.rows, function, operands, row)
    }

    fn map(&mut self, steps: &[Step], tensors: &[Tensor<f32>]) -> Result<Tensor<f32>, Error> {
        let shape = self.graph.row_shape(tensors[0]);
        self.apply(
            Function::Map(steps.into()),
            tensors.iter().map(|&it| whole(it, &shape)).collect(),
        )
    }

    /// Whole numbers from `-most` to `most`, as integers. Few of them are rounded, so all devices agree.
    fn whole_numbers(&mut self, most: f32) -> Result<Tensor<f32>, Error> {
        let x = self.images(IMAGE);
        for (_, values) in self.runs.iter_mut().filter_map(|run| run.floats.last_mut()) {
            values.iter_mut().for_each(|value| *value = (*value * most).round());
        }
        self.map(&[Step::Unary(Unary::ToInteger)], &[x])
    }

    fn layer(
        &mut self,
        x: Tensor<f32>,
        filters: usize,
        side: usize,
        groups: usize,
        curve: Curve,
    ) -> Result<Tensor<f32>, Error> {
        let geometry = Geometry::default().with_padding([side / 2; 2]).with_groups(groups);
        let sums = self.convolve(x, filters, [side; 2], geometry)?;
        let sums = self.bias(sums)?;
        self.map(&[Step::Unary(Unary::Curve(curve))], &[sums])
    }
}

fn floats(b: &mut Builder) -> Outputs {
    use {Binary::*, Curve::*, Step::Floats};
    let [x, y, z] = [(); 3].map(|()| b.images(IMAGE));
    let number = |value| constant(ArrayView::new(IMAGE.map(|len| (len, 0)), 0), vec![value]);
    let wide =
        b.apply(Function::Map(vec![Floats(Multiply)]), vec![whole(x, &IMAGE), number(8.0)])?;
    let curves = [Sigmoid, Silu, Tanh, Erf, Gelu, GeluByTanh, Clip([-1.0, 6.0]), LeakyRelu(0.1)];
    let curves = curves.into_iter().chain([HardSigmoid, HardSwish].map(|it| it([0.2, 0.5])));
    let others = [Unary::Abs, Unary::Exp, Unary::Sin, Unary::Cos, Unary::Floor, Unary::Ceil];
    let functions = curves.map(Unary::Curve).chain(others);
    let mut outputs =
        functions.map(|it| b.map(&[Step::Unary(it)], &[wide])).collect::<Outputs>()?;
    let size = b.map(&[Step::Unary(Unary::Exp)], &[y])?;
    let exponents = b.map(&[Unary::Abs, Unary::Floor].map(Step::Unary), &[wide])?;
    for function in [Less, LessOrEqual, Equal] {
        outputs.push(b.map(&[Floats(function), Step::Choose], &[exponents, size, y, z])?);
        outputs.push(b.map(&[Floats(function), Step::Unary(Unary::ToFloat)], &[x, x])?);
    }
    let chain = [Add, Subtract, Multiply, Divide, Max, Min].map(Floats);
    outputs.extend([
        b.map(&[Unary::Sqrt, Unary::Log].map(Step::Unary), &[size])?,
        b.map(&chain, &[x, y, z, x, size, z, size])?,
        b.map(&[Floats(Power)], &[size, x])?,
        b.map(&[Floats(Power)], &[y, exponents])?,
        b.map(&[Floats(Remainder)], &[wide, size])?,
    ]);
    Ok(outputs)
}

fn integers(b: &mut Builder) -> Outputs {
    use Binary::*;
    let [small, few, large, larger] = [9.0, 3.0, 2e9, 3e9].map(|most| b.whole_numbers(most));
    let ([small, few, large, larger], mut outputs) = ([small?, few?, large?, larger?], Vec::new());
    let to_float = Step::Unary(Unary::ToFloat);
    for function in
        [Add, Subtract, Multiply, Divide, Remainder, Power, Max, Min, Equal, Less, LessOrEqual]
    {
        for pair in [[small, few], [large, larger]] {
            outputs.push(b.map(&[Step::Integers(function), to_float], &pair)?);
        }
    }
    for is_signed in [false, true] {
        outputs
            .push(b.map(&[Step::Unary(Unary::Wrap { bits: 3, is_signed }), to_float], &[small])?);
    }
    Ok(outputs)
}

fn rearranging(b: &mut Builder) -> Outputs {
    let ([x, y], indices) = ([(); 2].map(|()| b.images(IMAGE)), b.whole_numbers(5.0)?);
    let backwards = viewed(y, &[(5, 21), (3, -7), (4, -2)], 20);
    let numbers = constant(ArrayView::new([(5, 1), (3, 0), (2, 5)], 0), b.random(10));
    Ok(vec![
        b.apply(Function::Map(Vec::new()), vec![viewed(x, &[(21, 1), (5, 21)], 0)])?,
        b.apply(Function::Concat(2), vec![whole(x, &IMAGE), backwards, numbers])?,
        b.apply(Function::Concat(0), vec![whole(x, &IMAGE), whole(y, &IMAGE)])?,
        b.apply(Function::Take(1), vec![whole(x, &IMAGE), viewed(indices, &[(2, 30), (6, 1)], 3)])?,
        b.apply(Function::FoldFirst(Step::Floats(Binary::Max)), vec![whole(x, &IMAGE)])?,
    ])
}

fn rows(b: &mut Builder) -> Outputs {
    let (x, mut outputs) = (b.images([3, 10, 15]), Vec::new());
    for operand in [whole(x, &[3, 150]), viewed(x, &[(9, 1), (3, 150)], 0)] {
        let len = operand.0.axes()[1].0;
        let [gains, biases] = [(); 2].map(|()| constant(ArrayView::whole(&[len]), b.random(len)));
        outputs.extend([
            b.apply(Function::FoldLast(Step::Floats(Binary::Add)), vec![operand.clone()])?,
            b.apply(Function::FoldLast(Step::Floats(Binary::Min)), vec![operand.clone()])?,
            b.apply(Function::Softmax, vec![operand.clone()])?,
            b.apply(Function::LayerNorm(0.01), vec![operand, gains, biases])?,
        ]);
    }
    Ok(outputs)
}

/// The mask hides one position from all queries, and all from one.
fn products(b: &mut Builder) -> Outputs {
    let [x, y] = [(); 2].map(|()| b.floats(35 * 2 * 19));
    let heads = |tensor| viewed(tensor, &[(2, 19), (35, 38), (19, 1)], 0);
    let keys = viewed(y, &[(2, 19), (19, 1), (35, 38)], 0);
    let hidden = |(at, value)| if at % 35 == 4 || at / 35 == 2 { f32::NEG_INFINITY } else { value };
    let mask = b.random(35 * 35).into_iter().enumerate().map(hidden).collect();
    let mask = constant(ArrayView::new([(2, 0), (35, 35), (35, 1)], 0), mask);
    let attention = |drops_nan| Function::Attention { scale: 0.7, drops_nan };
    Ok(vec![
        b.apply(Function::Product, vec![heads(x), keys.clone()])?,
        b.apply(attention(false), vec![heads(x), keys.clone(), heads(y)])?,
        b.apply(attention(true), vec![heads(x), keys, heads(y), mask])?,
    ])
}

/// As MobileNetV3 and EfficientNet have, with squeeze-and-excitation.
fn inverted_residual(b: &mut Builder) -> Outputs {
    let x = b.images([10, 6, 9]);
    let wide = b.layer(x, 22, 1, 1, Curve::HardSwish([0.2, 0.5]))?;
    let mixed = b.layer(wide, 22, 5, 22, Curve::Tanh)?;
    let means = b.graph.global_average_pool(mixed)?;
    let gates = b.layer(means, 22, 1, 1, Curve::Sigmoid)?;
    let factors = vec![whole(mixed, &[22, 6, 9]), viewed(gates, &[(22, 1), (6, 0), (9, 0)], 0)];
    let gated = b.apply(Function::Map(vec![Step::Floats(Binary::Multiply)]), factors)?;
    let narrow = b.convolve(gated, 10, [1, 1], Geometry::default())?;
    Ok(vec![b.graph.add(narrow, x)?])
}

/// They are joined, shuffled, sliced, normalised over their channels, and flattened for a product.
fn branches(b: &mut Builder) -> Outputs {
    let x = b.images([3, 6, 8]);
    let halves = [b.layer(x, 9, 3, 1, Curve::Tanh)?, b.layer(x, 9, 1, 1, Curve::Silu)?];
    let joined = b.apply(Function::Concat(0), halves.map(|it| whole(it, &[9, 6, 8])).into())?;
    let shuffle = vec![viewed(joined, &[(9, 48), (2, 9 * 48), (48, 1)], 0)];
    let shuffled = b.graph.array(b.rows, Function::Map(Vec::new()), shuffle, [18, 6, 8])?;
    let pooled = b.graph.max_pool(shuffled, Pooling::new([3, 3], [2, 2], [1, 1])?)?;
    let [gains, biases] = [(); 2].map(|()| constant(ArrayView::whole(&[18]), b.random(18)));
    let weights = b.parameter(7, pooled.columns());
    Ok(vec![
        b.apply(
            Function::Map(Vec::new()),
            vec![viewed(joined, &[(4, 96), (3, -8), (4, 2)], 48 + 41)],
        )?,
        b.apply(Function::Map(Vec::new()), vec![viewed(joined, &[(50, 7)], 5)])?,
        b.apply(
            Function::FoldFirst(Step::Floats(Binary::Add)),
            vec![viewed(joined, &[(2, 8), (18, 48), (3, 16), (8, 1)], 0)],
        )?,
        b.apply(
            Function::LayerNorm(0.01),
            vec![viewed(pooled, &[(12, 1), (18, 12)], 0), gains, biases],
        )?,
        b.graph.matmul(pooled, weights)?,
    ])
}
