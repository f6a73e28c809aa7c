//! Every design is right with every size of block, whichever the estimates prefer.

use std::collections::HashSet;

use cpu_kernels::{Curve, Isa};
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::conformance::{TOLERANCE, arbitrary_case, arbitrary_shape, random_values};
use crate::cpu::input::Input;
use crate::cpu::method::Workers;
use crate::cpu::output::Output;
use crate::reference::{convolve, relative_error};
use crate::{Activation, Cpu, Geometry, TensorShape};

fn pool() -> Pool {
    Pool::new(3.try_into().unwrap()).unwrap()
}

/// Each image's values, from a matrix with so many `rows` to its transpose.
fn transposed<T: Copy>(values: &[T], image_len: usize, rows: usize) -> Vec<T> {
    let places = (0..image_len).map(|at| at % rows * (image_len / rows) + at / rows);
    values.chunks(image_len).flat_map(|image| places.clone().map(|at| image[at])).collect()
}

/// Each design's description and relative error, in each layout that the layer can have, with blocks
/// picked by `pick`. Its sums get a residual, and are clipped.
fn errors(
    layer: &Layer,
    input: &[f32],
    isa: Isa,
    pick: impl Fn(usize) -> usize,
) -> Vec<(String, f64)> {
    let (shape, bias, mut pool) = (layer.shape(), layer.bias(), pool());
    let (mut workers, mut errors) = (Workers::new(&pool), Vec::new());
    let residual = random_values(shape.output().values(), 3);
    let sums = convolve(layer, input, Some(&residual));
    let expected = Vec::from_iter(sums.iter().map(|sum| sum.max(-0.5)));
    let ends = (Activation::Identity, Some(Curve::Clip([-0.5, f32::INFINITY])));
    for layout in HashSet::from([Layout::ChannelsFirst, Layout::best_for(shape, None)]) {
        let rows = |of: TensorShape| if layout == Layout::ChannelsLast { of.channels } else { 1 };
        let (images, results) = (shape.input(), shape.output());
        let input = transposed(input, images.image_values(), rows(images));
        let residual = transposed(&residual, results.image_values(), rows(results));
        let expected = transposed(&expected, results.image_values(), rows(results));
        let mut machine = Machine::new(isa, 3);
        machine.layout = layout;
        for design in designs(shape, &machine) {
            let blockings = Blocking::candidates(images.batch, design.extent(), design.steps());
            let choice = Choice { design, blocking: blockings[pick(blockings.len())], cycles: 0.0 };
            let prepared = choice.prepare(layer, &machine, &mut pool).unwrap();
            let mut values = vec![0.0; expected.len()];
            // The first run leaves NaN wherever the second could read what it has not written.
            let mut run = |input: &[f32]| {
                let input = Input { values: input, shape: images, layout, gates: None };
                let output = Output::new((&mut values, layout), &bias, Some(&residual), ends);
                workers.run(&mut pool, isa, &prepared, input, output).unwrap()
            };
            run(&vec![f32::NAN; input.len()]);
            assert!(run(&input), "{choice:?} met a NaN");
            let name = format!("{} with {layout:?} in {:?}", prepared.description, choice.blocking);
            errors.push((name, relative_error(&values, &expected)));
        }
    }
    errors
}

/// Those that networks have, which [`arbitrary_shape`] seldom comes to.
fn layer_of_a_network() -> impl Strategy<Value = Shape> {
    let window =
        prop::sample::select(vec![[1, 1], [1, 2], [2, 2], [3, 1], [3, 2], [5, 1], [5, 2], [7, 1]]);
    let channels = prop_oneof![
        (8..300_usize).prop_map(|groups| [groups, 1, 1]),
        (1..12_usize, 8..90_usize).prop_map(|(channels, filters)| [1, channels, filters]),
        (1..3_usize, 1..3_usize, 8..20_usize).prop_map(|(groups, vectors, filters)| [
            groups,
            16 * vectors,
            filters
        ]),
    ];
    (1..3_usize, channels, [1..17_usize, 1..24], window, 0..4_usize).prop_filter_map(
        "the filter must fit",
        |(batch, [groups, channels, filters], [height, width], [taps, stride], padding)| {
            let geometry = Geometry::default().with_stride([stride; 2]).with_groups(groups);
            let geometry = geometry.with_padding([padding.min(taps - 1); 2]);
            let input = [batch, groups * channels, height, width];
            Shape::new(input, [groups * filters, channels, taps, taps], geometry).ok()
        },
    )
}

proptest! {
    #![proptest_config(test_support::seeded(300))]

    #[test]
    fn every_design_agrees_with_the_reference(
        shape in prop_oneof![2 => arbitrary_shape(), 1 => layer_of_a_network()],
        blocks: Index,
        isa: Index,
    ) {
        let isa = *isa.get(&Vec::from_iter(Isa::available()));
        let filters = random_values(shape.filter().iter().product(), 1);
        let input = random_values(shape.input().values(), 2);
        let bias = random_values(shape.output().channels, 4);
        let layer = Layer::new(shape, &filters).unwrap().with_bias(&bias).unwrap();
        for (design, error) in errors(&layer, &input, isa, |len| blocks.index(len)) {
            prop_assert!(error <= TOLERANCE, "{design} on {isa}: {error:e}");
        }
    }

    #[test]
    fn the_chosen_design_conforms(case in arbitrary_case(), isa: Index) {
        let isa = *isa.get(&Vec::from_iter(Isa::available()));
        let outcome = case.check(&mut Cpu::new(pool(), isa));
        prop_assert!(outcome.is_ok(), "{case} on {isa}: {outcome:?}");
    }
}

/// Many channels, and values with a common offset, as after ReLU. The margin is for the larger
/// tensors of real use, whose worst value is worse.
#[test]
fn every_design_is_accurate_on_long_sums() {
    for (channels, taps, stride) in
        [(1024, 3, 1), (512, 3, 2), (256, 5, 1), (256, 2, 1), (64, 7, 2), (64, 16, 1)]
    {
        let geometry = Geometry { stride: [stride; 2], ..Default::default() };
        let side = taps + 15 * stride;
        let shape =
            Shape::new([1, channels, side, side], [8, channels, taps, taps], geometry).unwrap();
        for (input_offset, filter_offset) in [(0.0, 0.0), (1.0, 0.0), (1.0, 1.0)] {
            let values = |len, seed, offset: f32| {
                Vec::from_iter(random_values(len, seed).iter().map(|value| value + offset))
            };
            let filters = values(shape.filter().iter().product(), 1, filter_offset);
            let input = values(shape.input().values(), 2, input_offset);
            let layer = Layer::new(shape, &filters).unwrap();
            for (design, error) in errors(&layer, &input, Isa::from_env().unwrap(), |_| 0) {
                assert!(error <= TOLERANCE / 4.0, "{shape}: {design}: {error:e}");
            }
        }
    }
}
