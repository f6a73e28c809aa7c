//! Every design is right with every size of block, whichever the estimates prefer.

use cpu_kernels::Isa;
use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::conformance::{TOLERANCE, arbitrary_case, arbitrary_shape, random_values};
use crate::cpu::method::Workers;
use crate::cpu::output::Output;
use crate::reference::{convolve, relative_error};
use crate::{Activation, Cpu};

fn pool() -> Pool {
    Pool::new(3.try_into().unwrap()).unwrap()
}

/// Each design's description and relative error, with blocks picked by `pick`.
fn errors(
    layer: &Layer,
    input: &[f32],
    isa: Isa,
    pick: impl Fn(usize) -> usize,
) -> Vec<(String, f64)> {
    let (shape, bias, expected) = (layer.shape(), layer.bias(), convolve(layer, input, None));
    let (machine, mut pool, batch) = (Machine::new(isa, 3), pool(), shape.input().batch);
    let mut workers = Workers::new(&pool);
    let error = |design: Box<dyn Design>| {
        let blockings = Blocking::candidates(batch, design.extent(), design.steps());
        let choice = Choice { design, blocking: blockings[pick(blockings.len())], cycles: 0.0 };
        let prepared = choice.prepare(layer, &machine, &mut pool).unwrap();
        let mut values = vec![0.0; expected.len()];
        // The first run leaves NaN wherever the second could read what it has not written.
        let mut run = |input: &[f32]| {
            let output = Output::new(&mut values, &bias, None, Activation::Identity);
            workers.run(&mut pool, isa, &prepared, (input, batch), output).unwrap()
        };
        run(&vec![f32::NAN; input.len()]);
        assert!(run(input), "{choice:?} met a NaN");
        (
            format!("{} in {:?}", prepared.description, choice.blocking),
            relative_error(&values, &expected),
        )
    };
    designs(shape, &machine).map(error).collect()
}

proptest! {
    #![proptest_config(test_support::seeded(300))]

    #[test]
    fn every_design_agrees_with_the_reference(
        shape in arbitrary_shape(),
        blocks: Index,
        isa: Index,
    ) {
        let isa = *isa.get(&Vec::from_iter(Isa::available()));
        let filters = random_values(shape.filter().iter().product(), 1);
        let input = random_values(shape.input().values(), 2);
        let layer = Layer::new(shape, &filters).unwrap();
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
        let geometry = crate::Geometry { stride: [stride; 2], ..Default::default() };
        let side = taps + 15 * stride;
        let shape =
            Shape::new([1, channels, side, side], [4, channels, taps, taps], geometry).unwrap();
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
