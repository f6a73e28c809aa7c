//! The cases that every backend runs.

use super::{Case, Operation};
use crate::{Geometry, Pooling, Shape};

/// NCHW, KRS, stride, padding, dilation, groups.
type Row = ([usize; 4], [usize; 3], [usize; 2], [usize; 2], [usize; 2], usize);

const CONVOLUTIONS: &[Row] = &[
    // The layers of image networks, with sizes that leave part of every tile over.
    ([2, 3, 37, 41], [20, 7, 7], [2, 2], [3, 3], [1, 1], 1),
    ([2, 35, 19, 17], [70, 3, 3], [1, 1], [1, 1], [1, 1], 1),
    ([1, 32, 16, 16], [64, 3, 3], [2, 2], [1, 1], [1, 1], 1),
    ([1, 20, 15, 18], [24, 3, 3], [1, 1], [2, 2], [2, 2], 1),
    ([3, 64, 12, 12], [136, 1, 1], [1, 1], [0, 0], [1, 1], 1),
    ([3, 67, 7, 7], [33, 1, 1], [1, 1], [0, 0], [1, 1], 1),
    ([2, 24, 13, 14], [40, 1, 1], [2, 2], [0, 0], [1, 1], 1),
    ([2, 300, 1, 1], [50, 1, 1], [1, 1], [0, 0], [1, 1], 1),
    ([2, 37, 21, 23], [37, 3, 3], [1, 1], [1, 1], [1, 1], 37),
    ([1, 32, 14, 14], [32, 5, 5], [2, 2], [2, 2], [1, 1], 32),
    ([2, 5, 11, 20], [15, 3, 3], [1, 1], [1, 1], [1, 1], 5),
    ([2, 24, 10, 10], [36, 3, 3], [1, 1], [1, 1], [1, 1], 3),
    ([1, 8, 36, 40], [16, 16, 16], [1, 1], [0, 0], [1, 1], 1),
    // Every number differs between the axes.
    ([2, 5, 17, 29], [7, 2, 5], [3, 2], [0, 4], [2, 3], 1),
    ([1, 4, 1, 700], [6, 1, 31], [1, 1], [0, 15], [1, 1], 1),
    // The edges: one value, no images, windows that hold only padding, and one window.
    ([1, 1, 1, 1], [1, 1, 1], [1, 1], [0, 0], [1, 1], 1),
    ([0, 3, 8, 8], [4, 3, 3], [1, 1], [1, 1], [1, 1], 1),
    ([1, 2, 3, 2], [3, 2, 2], [1, 1], [6, 7], [1, 1], 1),
    ([2, 3, 9, 9], [5, 9, 9], [4, 4], [0, 0], [1, 1], 1),
    // Long sums.
    ([1, 3, 20, 27], [3, 19, 19], [1, 1], [0, 1], [1, 1], 3),
    ([1, 920, 3, 4], [3, 3, 3], [1, 1], [0, 0], [1, 1], 1),
];

/// NCHW, window, stride, padding.
type PoolingRow = ([usize; 4], [usize; 2], [usize; 2], [usize; 2]);

const POOLINGS: &[PoolingRow] = &[
    ([2, 19, 23, 22], [3, 3], [2, 2], [1, 1]),
    ([1, 3, 5, 1100], [2, 7], [1, 3], [0, 3]),
    ([1, 2, 300, 301], [300, 290], [1, 5], [0, 0]),
];

/// Each kind of layer and each edge: plain, fused, and with NaN and infinities.
pub fn cases() -> Vec<Case> {
    let convolutions = CONVOLUTIONS.iter().flat_map(|&row| {
        let (input, [filters, rows, columns], stride, padding, dilation, groups) = row;
        let geometry = Geometry { stride, padding, dilation, groups };
        let shape = Shape::new(input, [filters, input[1] / groups, rows, columns], geometry);
        let case = |fused| Case::convolution(*shape.as_ref().expect("the table is valid"), fused);
        [case(false), case(true), Case { non_finite: true, ..case(true) }]
    });
    let poolings = POOLINGS.iter().flat_map(|&(input, window, stride, padding)| {
        let pooling = Pooling::new(window, stride, padding).expect("the table is valid");
        [Operation::MaxPool(pooling, input.into()), Operation::GlobalAveragePool(input.into())]
    });
    let poolings =
        poolings.map(Case::new).flat_map(|case| [case, Case { non_finite: true, ..case }]);
    convolutions
        .chain(poolings)
        .zip(0..)
        .map(|(case, index)| Case { seed: 8 * index, ..case })
        .collect()
}
