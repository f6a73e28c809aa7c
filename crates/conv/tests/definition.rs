//! Shapes, and the reference that all else is compared with.

use convoy_conv::reference::{convolve, global_average_pool, max_pool, relative_error};
use convoy_conv::{Activation, Geometry, Layer, Pooling, Shape};

fn geometry(
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
) -> Geometry {
    Geometry::default()
        .with_stride(stride)
        .with_padding(padding)
        .with_dilation(dilation)
        .with_groups(groups)
}

#[test]
fn the_reference_correlates_as_worked_out_by_hand() {
    // Two groups. Rows go by 2 from the padding on, and a filter's columns are 2 apart.
    let shape =
        Shape::new([1, 2, 2, 4], [2, 1, 2, 2], geometry([2, 1], [1, 0], [1, 2], 2)).unwrap();
    let input = Vec::from_iter((1..=16).map(|value| value as f32));
    let layer = Layer::new(shape, &[1.0, 10.0, 100.0, 1000.0, -1.0, 0.0, 0.0, 1.0]).unwrap();
    assert_eq!(
        convolve(&layer, &input, None),
        [3100.0, 4200.0, 75.0, 86.0, 11.0, 12.0, -13.0, -14.0]
    );

    let fused = layer.with_bias(&[-80.0, 1.0]).unwrap().with_activation(Activation::Relu);
    let residual = [0.0, 0.0, 0.0, 0.0, 0.0, -20.0, 0.0, 20.0];
    assert_eq!(
        convolve(&fused, &input, Some(&residual)),
        [3020.0, 4120.0, 0.0, 6.0, 12.0, 0.0, 0.0, 7.0]
    );
}

#[test]
fn the_reference_pools_without_the_padding() {
    let (shape, input) = ([1, 1, 2, 3].into(), [-6.0, -5.0, -4.0, -3.0, -2.0, -1.0]);
    let pooling = Pooling::new([2, 2], [2, 2], [1, 1]).unwrap();
    assert_eq!(max_pool(&pooling, shape, &input).unwrap(), [-6.0, -4.0, -3.0, -1.0]);
    assert_eq!(global_average_pool(shape, &input), [-3.5]);
}

#[test]
fn the_error_measure_lets_no_stray_value_through() {
    assert_eq!(relative_error(&[1.0, 3.0, f32::NAN], &[2.0, 4.0, f64::NAN]), 0.25);
    for (actual, expected) in [(f32::NAN, 1.0), (1.0, f64::NAN), (f32::INFINITY, f64::NEG_INFINITY)]
    {
        assert_eq!(relative_error(&[actual], &[expected]), f64::INFINITY);
    }
    assert_eq!(relative_error(&[1.0], &[1.0, 1.0]), f64::INFINITY);
}

#[test]
fn an_invalid_shape_gets_an_error_with_its_numbers() {
    let (plain, big) = (Geometry::default(), 1 << 30);
    let grouped = |groups| geometry([1; 2], [0; 2], [1; 2], groups);
    for (input, filter, geometry, expected) in [
        ([1, 3, 8, 8], [2, 4, 3, 3], plain, "the input has 3 channels, but the filters take 4"),
        ([1, 4, 8, 8], [2, 4, 3, 3], grouped(2), "the filters take 8 (2 groups of 4)"),
        ([1, 4, 8, 8], [3, 2, 3, 3], grouped(2), "3 filters cannot be divided into 2"),
        ([1, 4, 8, 8], [3, 2, 3, 3], grouped(0), "the number of groups is 0"),
        ([1, 1, 8, 8], [1, 1, 3, 3], geometry([1, 0], [0; 2], [1; 2], 1), "the stride is 0"),
        (
            [1, 1, 8, 8],
            [1, 1, 3, 3],
            geometry([1; 2], [usize::MAX; 2], [1; 2], 1),
            "the padding is",
        ),
        (
            [1, 1, 4, 9],
            [1, 1, 3, 3],
            geometry([1; 2], [1, 0], [3; 2], 1),
            "spans 7×7 pixels, but the padded input has only 6×9",
        ),
        ([1, 1, 0, 8], [1, 1, 1, 1], plain, "the input is empty: its shape is 1×1×0×8"),
        ([1, 1, 8, 8], [0, 1, 1, 1], plain, "the filter is empty"),
        ([big, big, big, big], [1, big, 1, 1], plain, "the input is too large"),
        ([1, 1, big, big], [big, 1, 1, 1], plain, "the output is too large"),
    ] {
        let error = Shape::new(input, filter, geometry).unwrap_err().to_string();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}
