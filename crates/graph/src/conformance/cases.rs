//! The graphs of the suite. Few of their sizes are round numbers.

use std::sync::Arc;

use conv::conformance::random_values;
use conv::{Geometry, Pooling};
use cpu_kernels::{Isa, PAGE_POSITIONS, WeightFormat};

use super::{Case, Run};
use crate::op::{Gate, Rotation, Routing, Scoring};
use crate::{Error, Graph, Paging, Parameter, Rows, States, Tensor};

/// The rows of a case's runs: many, one, none, and some.
const COUNTS: [usize; 4] = [37, 1, 0, 5];
/// Likewise for images.
pub(super) const IMAGE_COUNTS: [usize; 4] = [3, 1, 0, 2];

pub(super) const FLOAT_TOLERANCE: f64 = 1e-4;
/// A KV cache holds f16.
const CACHE_TOLERANCE: f64 = 2e-3;
/// A product with quantized weights may round its input to bytes, and a gate doubles that error.
const BYTE_TOLERANCE: f64 = 4e-2;

pub(super) type Outputs = Result<Vec<Tensor<f32>>, Error>;

/// Every operation but the [functions of arrays](super::array_cases), alone and in each way that the passes fuse it. `isa` is for the host's part.
pub fn cases(isa: Isa) -> Vec<Case> {
    let case = |name: &str, counts, tolerance, build: &dyn Fn(&mut Builder) -> Outputs| {
        Builder::case(isa, name, counts, tolerance, build)
    };
    let mut cases = vec![
        case("elementwise", COUNTS, FLOAT_TOLERANCE, &elementwise),
        case("gates", COUNTS, FLOAT_TOLERANCE, &gates),
        case("recurrent layers", COUNTS, FLOAT_TOLERANCE, &recurrent_layers),
        case("norms", COUNTS, FLOAT_TOLERANCE, &norms),
        case("choosing rows", COUNTS, FLOAT_TOLERANCE, &choosing_rows),
        case("poolings", IMAGE_COUNTS, FLOAT_TOLERANCE, &poolings),
        case("a residual block", IMAGE_COUNTS, FLOAT_TOLERANCE, &residual_block),
    ];
    let usual = Geometry::default();
    for (name, filters, taps, geometry) in [
        ("1×1", 21, [1, 1], usual),
        ("3×3", 21, [3, 3], usual.with_padding([1, 1])),
        ("strided and dilated", 5, [3, 2], usual.with_stride([2, 3]).with_dilation([1, 2])),
        ("grouped", 9, [2, 3], usual.with_groups(3)),
        ("depthwise", 12, [3, 3], usual.with_groups(12).with_padding([1, 0])),
    ] {
        cases.push(case(&format!("convolution, {name}"), IMAGE_COUNTS, FLOAT_TOLERANCE, &|b| {
            let images = b.images([12, 9, 11]);
            Ok(vec![b.convolve(images, filters, taps, geometry)?])
        }));
    }
    for (name, fused) in [("attention", false), ("fused attention", true)] {
        cases.push(case(name, COUNTS, CACHE_TOLERANCE, &|b| attention(b, 38, fused)));
    }
    for head_dim in [100, 202] {
        let name = format!("attention over heads of {head_dim}");
        cases.push(case(&name, COUNTS, CACHE_TOLERANCE, &|b| attention(b, head_dim, true)));
    }
    cases.push(case("long attention", [140, 1, 0, 3], CACHE_TOLERANCE, &long_attention));
    cases.push(case("sliding attention", [140, 1, 0, 3], CACHE_TOLERANCE, &sliding_attention));
    for &format in WeightFormat::ALL {
        let is_float = matches!(format, WeightFormat::F32 | WeightFormat::F16 | WeightFormat::Bf16);
        let tolerance = if is_float { FLOAT_TOLERANCE } else { BYTE_TOLERANCE };
        cases.push(case(&format!("products in {format}"), COUNTS, tolerance, &|b| {
            products(b, format)
        }));
        cases.push(case(&format!("experts in {format}"), COUNTS, tolerance, &|b| {
            experts(b, format)
        }));
    }
    cases
}

fn elementwise(b: &mut Builder) -> Outputs {
    let ([x, y], images) = ([45; 2].map(|columns| b.floats(columns)), b.images([5, 3, 7]));
    Ok(vec![
        b.graph.add(x, y)?,
        b.graph.relu(x),
        b.graph.swiglu(x, y)?,
        b.graph.scale(x, -2.5),
        b.graph.soft_cap(x, 0.4),
        b.graph.columns(x, 3..20)?,
        b.graph.shuffle(x, [3, 5])?,
        b.bias(x)?,
        b.bias(images)?,
    ])
}

const CLAMPED: Gate = Gate::Clamped { steepness: 1.7, limit: 0.6 };

fn gates(b: &mut Builder) -> Outputs {
    let ([x, y], one) = ([45; 2].map(|columns| b.floats(columns)), b.floats(1));
    let mut outputs = vec![b.graph.gated(Gate::Sigmoid, one, y)?];
    for gate in [Gate::Gelu, Gate::Sigmoid, CLAMPED] {
        let (input, weights) = (b.floats(7), [21; 2].map(|rows| b.parameter(rows, 7)));
        let [gates, values] = weights.map(|weights| b.graph.matmul(input, weights));
        outputs.extend([b.graph.gated(gate, x, y)?, b.graph.gated(gate, gates?, values?)?]);
    }
    Ok(outputs)
}

/// The second mixture has so few experts that each gets more rows than a tile has.
fn experts(b: &mut Builder, format: WeightFormat) -> Outputs {
    let mut outputs = Vec::new();
    for (count, is_plain, [width, inner]) in [(7, false, [70, 40]), (2, true, [9, 5])] {
        if is_plain {
            b.rows = b.rows([if format == WeightFormat::F32 { 200 } else { 14 }, 2, 0, 9]);
        }
        let (x, scores, mut routing) =
            (b.floats(width), b.floats(count), Routing::top(count.min(3)));
        (routing.normalises, routing.gains) =
            (is_plain, (!is_plain).then(|| b.parameter(1, count)));
        let routes = b.graph.route(scores, routing)?;
        let [gates, values, down] =
            [[inner, width], [inner, width], [width, inner]].map(|[rows, columns]| {
                let bias = (!is_plain).then(|| b.parameter(count, rows));
                (b.parameter(count * rows, columns).converted_to(format), bias)
            });
        let gates = b.graph.spread_over_experts(x, routes, gates.0, gates.1)?;
        let values = b.graph.spread_over_experts(x, routes, values.0, values.1)?;
        let inner = b.graph.gated(if is_plain { Gate::Silu } else { Gate::Gelu }, gates, values)?;
        outputs.push(b.graph.combine_experts(inner, routes, down.0, down.1)?);
        // A tensor that is kept is not fused away.
        outputs.extend(is_plain.then_some(gates));
    }
    Ok(outputs)
}

/// One sequence leaves a snapshot, which a second goes on from. A third begins later, in a used cell.
fn recurrent_layers(b: &mut Builder) -> Outputs {
    let states = b.graph.states(b.rows, 3);
    let on =
        |[from, to]: [u32; 2], rows: usize| [vec![[from, to]], vec![[to; 2]; rows - 1]].concat();
    let runs = [
        [on([States::FRESH, 2], 20), on([2, 0], 10), on([2, 1], 7)].concat(),
        on([0, 0], 1),
        Vec::new(),
        [on([1, 1], 2), on([States::FRESH, 2], 2), on([0, 0], 1)].concat(),
    ];
    b.runs
        .iter_mut()
        .zip(runs)
        .for_each(|(run, moves)| run.integers.push((states.moves, moves.concat())));
    let (x, taps) = (b.floats(270), b.parameter(270, 4));
    let inputs = [2 * 11, 2 * 11, 6 * 37, 6, 6].map(|columns| b.floats(columns));
    let rates = Parameter::vector("rates", vec![-0.01, -0.1, -0.3, -1.0, -0.05, -4.0]);
    let constants = [rates, b.parameter(1, 6)];
    Ok(vec![
        b.graph.causal_convolution(x, taps, states)?,
        b.graph.delta_rule(inputs, 11, constants, states)?,
    ])
}

fn norms(b: &mut Builder) -> Outputs {
    let x = b.floats(66);
    Ok(vec![b.norm(x, 66)?, b.norm(x, 22)?])
}

fn choosing_rows(b: &mut Builder) -> Outputs {
    let (x, fewer) = (b.floats(19), b.rows([4, 1, 0, 5]));
    let indices = b.integers(fewer, 1, |run, at| ((at * 11 + 3) % COUNTS[run]) as u32);
    let (activated, weights) = (b.graph.relu(x), b.parameter(7, 19));
    let product = b.graph.matmul(activated, weights)?;
    Ok(vec![
        b.graph.pick_rows(x, indices)?,
        b.graph.pick_rows(product, indices)?,
        b.graph.last_rows(x, fewer),
    ])
}

fn products(b: &mut Builder, format: WeightFormat) -> Outputs {
    let ids = b.integers(b.rows, 1, |_, at| (at * 7 % 41) as u32);
    let table = b.parameter(41, 300).converted_to(format);
    let mut outputs = vec![b.graph.look_up(ids, table)?];
    let product = |b: &mut Builder, x: Tensor<f32>, outputs| {
        let weights = b.parameter(outputs, x.columns()).converted_to(format);
        b.graph.matmul(x, weights)
    };

    let (x, residual) = (b.floats(300), b.floats(70));
    let sums = product(b, x, 70)?;
    let biased = b.bias(sums)?;
    let added = b.graph.add(biased, residual)?;
    outputs.push(b.graph.relu(added));

    let x = b.floats(45);
    let (gates, values) = (product(b, x, 21)?, product(b, x, 21)?);
    outputs.extend([b.graph.swiglu(gates, values)?, product(b, x, 33)?, product(b, x, 5)?]);

    // More than a GPU's threads take of a row at once, and then more than one of its tiles.
    let x = b.floats(4130);
    outputs.push(product(b, x, 7)?);
    b.rows = b.rows([130, 2, 0, 9]);
    let x = b.floats(520);
    outputs.push(product(b, x, 3)?);
    let x = b.floats(9);
    let normed = b.norm(x, 9)?;
    outputs.push(product(b, normed, 131)?);
    Ok(outputs)
}

/// Two sequences share a page. The second then takes a copy of the first's next, and goes its own
/// way in that, while the first is still being written. Later runs decode.
fn attention(b: &mut Builder, head_dim: usize, fused: bool) -> Outputs {
    let in_order = |sequence, positions: std::ops::Range<u32>| {
        Vec::from_iter(positions.map(|position| [sequence, position, Paging::NO_PAGE]))
    };
    let runs = [
        [in_order(0, 0..35), vec![[1, 34, 0]], in_order(1, 35..36)].concat(),
        in_order(1, 36..37),
        Vec::new(),
        [in_order(0, 35..38), in_order(1, 37..39)].concat(),
    ];
    let sequences = b.graph.rows(2);
    let paging = b.graph.paging(b.rows, sequences, 2 * PAGE_POSITIONS, 4);
    for (run, positions) in b.runs.iter_mut().zip(runs) {
        run.integers.extend([
            (paging.positions, positions.concat()),
            (paging.page_tables, vec![3, 0, 3, 1]),
        ]);
    }
    let frequencies = Vec::from_iter((0..head_dim / 2).map(|pair| 0.7_f64.powi(pair as i32)));
    let angles = b.graph.rope_angles(paging, &frequencies);

    let (x, mut heads) = (b.floats(23), Vec::new());
    for count in [6, 2, 2] {
        let weights = b.parameter(count * head_dim, 23);
        heads.push(if fused { b.graph.matmul(x, weights)? } else { b.floats(count * head_dim) });
    }
    for heads in &mut heads[..2] {
        let normed = b.norm(*heads, head_dim)?;
        *heads = b.graph.rope(normed, angles)?;
    }
    let attended = b.graph.attention([heads[0], heads[1], heads[2]], head_dim, paging)?;
    // A tensor that is kept is not fused away.
    Ok(if fused { vec![attended] } else { vec![attended, heads[0], heads[1]] })
}

/// A prompt of several chunks, in pages out of their order, and then decoding. The last run repeats those
/// pages to a context that no GPU shares out a chunk at a time. Its second half has other keys than its
/// first, so an online softmax meets larger scores late.
fn long_attention(b: &mut Builder) -> Outputs {
    const HEAD_DIM: usize = 8;
    const ENTRIES: usize = 512;
    let sequences = b.graph.rows(1);
    let (paging, mut positions) =
        (b.graph.paging(b.rows, sequences, ENTRIES * PAGE_POSITIONS, 5), 0..);
    let last = b.runs.len() - 1;
    for (at, run) in b.runs.iter_mut().enumerate() {
        let (firsts, others) = if at == last { (ENTRIES / 2, ENTRIES / 2 - 1) } else { (1, 3) };
        let mut table = vec![2; firsts];
        table.extend([4, 0, 3].into_iter().cycle().take(others));
        table.resize(ENTRIES, 1);
        let skipped = ((firsts + others - 4) * PAGE_POSITIONS) as u32;
        let rows = positions.by_ref().take(run.counts[0].1);
        run.integers.extend([
            (
                paging.positions,
                rows.flat_map(|position| [0, skipped + position, Paging::NO_PAGE]).collect(),
            ),
            (paging.page_tables, table),
        ]);
    }
    let heads = [2, 1, 1].map(|count| b.floats(count * HEAD_DIM));
    Ok(vec![b.graph.attention(heads, HEAD_DIM, paging)?])
}

/// With sinks, and a RoPE that turns and stretches part of a head. The pages make a ring, in which the last
/// run's window begins in the middle of one. Two layers share the second cache.
fn sliding_attention(b: &mut Builder) -> Outputs {
    const HEAD_DIM: usize = 12;
    let sequences = b.graph.rows(1);
    let (paging, mut positions) = (b.graph.paging(b.rows, sequences, 5 * PAGE_POSITIONS, 5), 0..);
    for (at, run) in b.runs.iter_mut().enumerate() {
        let rows = positions.by_ref().take(run.counts[0].1).flat_map(|it| [0, it, Paging::NO_PAGE]);
        let table = if at == 0 { vec![2, 4, 0, 3, 1] } else { vec![1, 1, 1, 3, 1] };
        run.integers.extend([(paging.positions, rows.collect()), (paging.page_tables, table)]);
    }
    let mut rotation = Rotation::new(&[1.0, 0.3, 0.01, 0.0]);
    (rotation.amplitude, rotation.growth, rotation.period) = (1.2, 0.3, 50);
    let (angles, mut scoring) =
        (b.graph.rope_angles_of(paging, rotation), Scoring::usual(HEAD_DIM));
    (scoring.scale, scoring.window, scoring.sinks) = (0.4, Some(41), Some(b.parameter(1, 6)));

    let mut turned = |heads: usize| {
        let x = b.floats(heads * HEAD_DIM);
        b.graph.partial_rope(x, angles, HEAD_DIM)
    };
    let (fused, shared, later) = ([turned(6)?, turned(2)?], [turned(6)?, turned(2)?], turned(6)?);
    let values = b.floats(2 * HEAD_DIM);
    let layers = [fused, shared, [later, shared[1]]].map(|[queries, keys]| {
        b.graph.attention_with([queries, keys, values], HEAD_DIM, paging, scoring.clone())
    });
    layers.into_iter().collect()
}

fn poolings(b: &mut Builder) -> Outputs {
    let images = b.images([7, 9, 12]);
    // Values around zero would have a mean too small to compare with.
    let largest = b.graph.max_pool(images, Pooling::new([3, 2], [2, 1], [1, 0])?)?;
    Ok(vec![largest, b.graph.global_average_pool(largest)?])
}

/// What follows the block fits no epilogue, so a device that lacks it hands tensors back and forth.
fn residual_block(b: &mut Builder) -> Outputs {
    let (images, same) = (b.images([6, 8, 7]), Geometry::default().with_padding([1, 1]));
    let sums = b.convolve(images, 6, [3, 3], same)?;
    let biased = b.bias(sums)?;
    let added = b.graph.add(biased, images)?;
    let block = b.graph.relu(added);
    let doubled = b.graph.add(block, block)?;
    Ok(vec![block, b.convolve(doubled, 5, [3, 3], same)?])
}

/// Makes up inputs and weights as it adds them.
pub(super) struct Builder {
    pub graph: Graph,
    pub rows: Rows,
    pub runs: Vec<Run>,
    seed: u64,
}

impl Builder {
    pub fn case(
        isa: Isa,
        name: &str,
        counts: [usize; 4],
        tolerance: f64,
        build: &dyn Fn(&mut Self) -> Outputs,
    ) -> Case {
        let mut builder = Self::new(isa, counts);
        let outputs = build(&mut builder).expect("the sizes fit");
        let Self { mut graph, runs, .. } = builder;
        let outputs = outputs.into_iter().map(|output| graph.keep(output)).collect();
        Case { name: name.into(), graph, outputs, runs, tolerance }
    }

    fn new(isa: Isa, counts: [usize; 4]) -> Self {
        let mut builder =
            Self { graph: Graph::new(isa), rows: Rows(0), runs: vec![Run::default(); 4], seed: 0 };
        builder.rows = builder.rows(counts);
        builder
    }

    fn rows(&mut self, counts: [usize; 4]) -> Rows {
        let rows = self.graph.rows(counts.into_iter().max().unwrap_or(0));
        self.runs.iter_mut().zip(counts).for_each(|(run, count)| run.counts.push((rows, count)));
        rows
    }

    pub fn random(&mut self, len: usize) -> Vec<f32> {
        self.seed += 1;
        random_values(len, self.seed)
    }

    pub fn floats(&mut self, columns: usize) -> Tensor<f32> {
        self.images([columns, 1, 1])
    }

    pub fn images(&mut self, image: [usize; 3]) -> Tensor<f32> {
        let input = self.graph.input_images(self.rows, image);
        for run in 0..self.runs.len() {
            let values = self.random(self.runs[run].counts[self.rows.0].1 * input.columns());
            self.runs[run].floats.push((input, values));
        }
        input
    }

    /// `value` is given the numbers of the run and of the row.
    fn integers(
        &mut self,
        rows: Rows,
        columns: usize,
        value: impl Fn(usize, usize) -> u32,
    ) -> Tensor<u32> {
        let input = self.graph.input(rows, columns);
        for (number, run) in self.runs.iter_mut().enumerate() {
            let values = (0..run.counts[rows.0].1 * columns).map(|at| value(number, at)).collect();
            run.integers.push((input, values));
        }
        input
    }

    pub fn parameter(&mut self, rows: usize, columns: usize) -> Parameter {
        Parameter::new("random", [rows, columns], Arc::new(self.random(rows * columns)))
    }

    pub fn bias(&mut self, x: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        let bias = self.parameter(1, self.graph.row_shape(x)[0]);
        self.graph.add_bias(x, bias)
    }

    fn norm(&mut self, x: Tensor<f32>, len: usize) -> Result<Tensor<f32>, Error> {
        let gains = self.parameter(1, len);
        self.graph.rms_norm_by(x, gains, 0.01)
    }

    pub fn convolve(
        &mut self,
        images: Tensor<f32>,
        filters: usize,
        taps: [usize; 2],
        geometry: Geometry,
    ) -> Result<Tensor<f32>, Error> {
        let depth = self.graph.row_shape(images)[0] / geometry.groups * taps[0] * taps[1];
        let filters = self.parameter(filters, depth);
        self.graph.convolve(images, filters, taps, geometry)
    }
}
