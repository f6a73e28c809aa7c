//! The operations as they are defined: slowly, and in double precision.
//!
//! Each panics unless its slices hold whole images, in NCHW order.

use crate::{Axis, Error, Layer, Pooling, TensorShape};

/// `activation(convolution(input) + bias + residual)`. The padding is multiplied like any pixel, so
/// an infinite weight that meets it gives NaN.
pub fn convolve(layer: &Layer, input: &[f32], residual: Option<&[f32]>) -> Vec<f64> {
    let (shape, bias) = (layer.shape(), layer.bias());
    let [down, across] = shape.axes();
    let (plane_len, floor) = (down.input * across.input, f64::from(layer.activation().floor()));
    let mut output = Vec::new();
    for image in input.chunks(shape.input().image_values()) {
        for (filter, &bias) in bias.iter().enumerate() {
            let first_channel = filter / shape.group_filters() * shape.group_channels();
            for (y, x) in pairs(down.output, across.output) {
                let mut sum = f64::from(bias);
                let kernels = layer.filter(filter).chunks(down.taps * across.taps);
                for (channel, kernel) in (first_channel..).zip(kernels) {
                    let plane = &image[channel * plane_len..][..plane_len];
                    for (pixel, &weight) in window(plane, [down, across], y, x).zip(kernel) {
                        sum += pixel.unwrap_or(0.0) * f64::from(weight);
                    }
                }
                sum += residual.map_or(0.0, |residual| residual[output.len()].into());
                output.push(if sum < floor { floor } else { sum });
            }
        }
    }
    output
}

/// The largest value in each window, or NaN if it holds one.
pub fn max_pool(pooling: &Pooling, shape: TensorShape, input: &[f32]) -> Result<Vec<f64>, Error> {
    let axes = pooling.axes(shape)?;
    let larger = |a: f64, b: f64| if a.is_nan() || a > b { a } else { b };
    let mut output = Vec::new();
    for plane in input.chunks(shape.height * shape.width) {
        for (y, x) in pairs(axes[0].output, axes[1].output) {
            output.push(window(plane, axes, y, x).flatten().fold(f64::NEG_INFINITY, larger));
        }
    }
    Ok(output)
}

/// The mean of each channel of each image.
pub fn global_average_pool(shape: TensorShape, input: &[f32]) -> Vec<f64> {
    let mean =
        |plane: &[f32]| plane.iter().copied().map(f64::from).sum::<f64>() / plane.len() as f64;
    input.chunks(shape.height * shape.width).map(mean).collect()
}

/// The largest difference, as a share of the largest finite value that is `expected`.
///
/// It is infinite if the lengths differ, or unless both have the same infinities and NaNs.
pub fn relative_error(actual: &[f32], expected: &[f64]) -> f64 {
    let (mut worst, mut largest) = (0.0_f64, f64::MIN_POSITIVE);
    for (actual, &expected) in actual.iter().copied().map(f64::from).zip(expected) {
        if actual.is_finite() && expected.is_finite() {
            worst = worst.max((actual - expected).abs());
            largest = largest.max(expected.abs());
        } else if actual != expected && !(actual.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    if actual.len() == expected.len() { worst / largest } else { f64::INFINITY }
}

/// The pixels that the output in row `y` and column `x` reads, with `None` for padding.
fn window(
    plane: &[f32],
    [down, across]: [Axis; 2],
    y: usize,
    x: usize,
) -> impl Iterator<Item = Option<f64>> {
    pairs(down.taps, across.taps).map(move |(row, column)| {
        Some(plane[down.pixel(y, row)? * across.input + across.pixel(x, column)?].into())
    })
}

fn pairs(rows: usize, columns: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..rows).flat_map(move |row| (0..columns).map(move |column| (row, column)))
}
