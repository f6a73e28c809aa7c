//! Pooling, plane by plane or pixel by pixel.

use cpu_kernels::Isa;
use sched::Pool;

use crate::{Axis, TensorShape};

/// How many of an input row's values are held at once.
const STRETCH: usize = 512;
/// So many pixels are summed in `f32`, by one thread.
const BAND: usize = 64;

/// A NaN in either is kept. An `if` would become a branch around the store, and not vectorise.
#[inline(always)]
fn larger(a: f32, b: f32) -> f32 {
    std::hint::select_unpredictable(a.is_nan() | (a > b), a, b)
}

pub(super) fn max(pool: &mut Pool, [down, across]: [Axis; 2], input: &[f32], output: &mut [f32]) {
    pool.for_each_chunk(output, down.output * across.output, |plane, output| {
        let input = &input[plane * down.input * across.input..];
        let mut columns = [0.0; STRETCH];
        output.fill(f32::NEG_INFINITY);
        for left in (0..across.input).step_by(STRETCH) {
            let columns = &mut columns[..STRETCH.min(across.input - left)];
            for (y, row) in output.chunks_mut(across.output).enumerate() {
                // Neighbouring windows share the maxima down the columns.
                columns.fill(f32::NEG_INFINITY);
                for y in down.pixels_read(&(y..y + 1)) {
                    raise(columns, &input[y * across.input + left..], 1);
                }
                // With a constant, the usual strides vectorise and need no division.
                match across.stride {
                    1 => raise_by_taps(row, columns, left, Axis { stride: 1, ..across }),
                    2 => raise_by_taps(row, columns, left, Axis { stride: 2, ..across }),
                    _ => raise_by_taps(row, columns, left, across),
                }
            }
        }
    });
}

/// Raises each of a `row` of outputs by what its window has of `columns`, which start at `left`.
#[inline(always)]
fn raise_by_taps(row: &mut [f32], columns: &[f32], left: usize, axis: Axis) {
    let start = left + axis.padding;
    let first_tap = start.saturating_sub((row.len() - 1) * axis.stride);
    for tap in first_tap..axis.taps.min(start + columns.len()) {
        let first = start.saturating_sub(tap).div_ceil(axis.stride);
        if let Some(columns) = columns.get(first * axis.stride + tap - start..) {
            raise(&mut row[first..], columns, axis.stride);
        }
    }
}

/// By every `step`th of `values`, for as long as both last.
#[inline(always)]
fn raise(largest: &mut [f32], values: &[f32], step: usize) {
    let (steps, rest) = (values.chunks_exact(step), values.chunks_exact(step).remainder());
    if let (Some(last), Some(&value)) = (largest.get_mut(steps.len()), rest.first()) {
        *last = larger(*last, value);
    }
    largest.iter_mut().zip(steps).for_each(|(a, values)| *a = larger(*a, values[0]));
}

pub(super) fn average(pool: &mut Pool, plane_len: usize, input: &[f32], output: &mut [f32]) {
    pool.for_each_chunk(output, 1, |plane, mean| {
        let (eights, rest) = input[plane * plane_len..][..plane_len].as_chunks::<8>();
        let mut sums = [0.0; 8];
        for eight in eights.iter().map(<[f32; 8]>::as_slice).chain([rest]) {
            sums.iter_mut().zip(eight).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        mean[0] = (sums.iter().sum::<f64>() / plane_len as f64) as f32;
    });
}

/// Where channels are last.
pub(super) fn max_of_pixels(
    pool: &mut Pool,
    isa: Isa,
    ([down, across], channels): ([Axis; 2], usize),
    input: &[f32],
    output: &mut [f32],
) {
    pool.for_each_chunk(output, across.output * channels, |row, output| {
        let (image, y) = (row / down.output, row % down.output);
        output.fill(f32::NEG_INFINITY);
        isa.vectorised(
            #[inline(always)]
            || {
                for y in down.pixels_read(&(y..y + 1)) {
                    let row = &input[(image * down.input + y) * across.input * channels..];
                    for (x, largest) in output.chunks_mut(channels).enumerate() {
                        for x in across.pixels_read(&(x..x + 1)) {
                            raise(largest, &row[x * channels..][..channels], 1);
                        }
                    }
                }
            },
        );
    });
}

/// Likewise. `sums` is scratch.
pub(super) fn average_of_pixels(
    pool: &mut Pool,
    isa: Isa,
    (shape, input): (TensorShape, &[f32]),
    sums: &mut Vec<f32>,
    output: &mut [f32],
) {
    let (pixels, channels) = (shape.height * shape.width, shape.channels);
    let bands = pixels.div_ceil(BAND);
    sums.resize(output.len() * bands, 0.0);
    pool.for_each_chunk(sums, channels, |band, sums| {
        let image = &input[band / bands * shape.image_values()..][..shape.image_values()];
        let own = image[band % bands * BAND * channels..].chunks(channels).take(BAND);
        sums.fill(0.0);
        isa.vectorised(
            #[inline(always)]
            || {
                for pixel in own {
                    for (sum, value) in sums.iter_mut().zip(pixel) {
                        *sum += value;
                    }
                }
            },
        );
    });
    for (means, sums) in output.chunks_mut(channels).zip(sums.chunks(bands * channels)) {
        for (channel, mean) in means.iter_mut().enumerate() {
            let total: f64 =
                (0..bands).map(|band| f64::from(sums[band * channels + channel])).sum();
            *mean = (total / pixels as f64) as f32;
        }
    }
}
