//! Random cases, for proptest.

use proptest::prelude::*;

use super::{Case, Operation};
use crate::{Geometry, Pooling, Shape, TensorShape};

/// The reference takes a few milliseconds for so many.
const MOST_OPERATIONS: f64 = 3e6;

/// Small convolutions of every kind.
pub fn arbitrary_shape() -> impl Strategy<Value = Shape> {
    let mostly_one = |most: usize| prop_oneof![3 => Just(1), 2 => 1..=most];
    let taps = || prop_oneof![Just(1), Just(3), 1..=7_usize, 1..=18_usize];
    // Pixels, taps, stride, padding, dilation.
    let axis =
        || (1..=40_usize, taps(), mostly_one(4), prop_oneof![Just(0), 0..=5_usize], mostly_one(3));
    let square = axis().prop_flat_map(|axis| (Just(axis), 1..=40_usize));
    let axes = prop_oneof![
        (axis(), axis()),
        square.prop_map(|(axis, width)| (axis, (width, axis.1, axis.2, axis.3, axis.4))),
    ];
    // Groups, and the channels and filters of each.
    let channels = prop_oneof![
        3 => (Just(1), 1..=40_usize, 1..=90_usize),
        1 => (2..=4_usize, 1..=20_usize, 1..=20_usize),
        1 => (1..=40_usize, Just(1), mostly_one(3)),
    ];
    (1..=4_usize, channels, axes).prop_filter_map(
        "the filter must fit, and the work be small",
        |(batch, (groups, channels, filters), (down, across))| {
            let (stride, padding) = ([down.2, across.2], [down.3, across.3]);
            let geometry = Geometry { stride, padding, dilation: [down.4, across.4], groups };
            let input = [batch, groups * channels, down.0, across.0];
            let shape = Shape::new(input, [groups * filters, channels, down.1, across.1], geometry);
            shape.ok().filter(|shape| shape.operations() <= MOST_OPERATIONS)
        },
    )
}

/// Mostly convolutions, and some poolings.
pub fn arbitrary_case() -> impl Strategy<Value = Case> {
    let tensor =
        || (1..=3_usize, 1..=20_usize, 1..=30_usize, 1..=30_usize).prop_map(<[usize; 4]>::from);
    let pair = |least: usize, most: usize| [least..=most, least..=most];
    let max_pool = (tensor(), pair(1, 5), pair(1, 4), pair(0, 2)).prop_filter_map(
        "the window must fit",
        |(input, window, stride, padding)| {
            let (pooling, input) = (Pooling::new(window, stride, padding).ok()?, input.into());
            pooling.output(input).ok().map(|_| Operation::MaxPool(pooling, input))
        },
    );
    let convolution = (arbitrary_shape(), any::<bool>())
        .prop_map(|(shape, fused)| Operation::Convolution { shape, fused });
    let operation = prop_oneof![
        8 => convolution,
        1 => max_pool,
        1 => tensor().prop_map(TensorShape::from).prop_map(Operation::GlobalAveragePool),
    ];
    (operation, any::<u64>(), prop::bool::weighted(0.15))
        .prop_map(|(operation, seed, non_finite)| Case { seed, non_finite, ..Case::new(operation) })
}
