//! Pooling, plane by plane.

use sched::Pool;

use crate::Axis;

/// How many of an input row's values are held at once.
const STRETCH: usize = 512;

/// A NaN in either is kept.
fn larger(a: f32, b: f32) -> f32 {
    if a.is_nan() | (a > b) { a } else { b }
}

fn window(axis: Axis, output: usize) -> std::ops::Range<usize> {
    axis.pixels_read(&(output..output + 1))
}

pub(super) fn max(pool: &mut Pool, [down, across]: [Axis; 2], input: &[f32], output: &mut [f32]) {
    pool.for_each_chunk(output, across.output, |index, row| {
        let (plane, rows) = (index / down.output, window(down, index % down.output));
        row.fill(f32::NEG_INFINITY);
        // The maxima down the columns vectorise, and neighbouring windows share them.
        for left in (0..across.input).step_by(STRETCH) {
            let right = across.input.min(left + STRETCH);
            let columns = &mut [f32::NEG_INFINITY; STRETCH][..right - left];
            for y in rows.clone() {
                let pixels = &input[(plane * down.input + y) * across.input + left..];
                columns.iter_mut().zip(pixels).for_each(|(a, &b)| *a = larger(*a, b));
            }
            let first = (left + across.padding).saturating_sub(across.taps) / across.stride;
            for (x, largest) in row.iter_mut().enumerate().skip(first) {
                let window = window(across, x);
                if window.start >= right {
                    break;
                }
                let shared = window.start.max(left) - left..window.end.clamp(left, right) - left;
                *largest = columns[shared].iter().copied().fold(*largest, larger);
            }
        }
    });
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
