//! Sixteen channels at once, each under a filter of its own.

use super::tile::pieces;
use super::{Lanes, Offsets, PIECE, Upcoming};
use crate::Isa;
use crate::simd::{Kernel, Simd};

/// Fills `sums` with rows of `width` pixels. The one in row `y` and column `x` is the sum of
/// `weight × pixels[offset + y × steps[0] + x × steps[1]]`, lane by lane.
pub fn weigh_pixels(
    isa: Isa,
    (weights, offsets): (&[Lanes], &Offsets),
    (pixels, steps): (&[Lanes], [usize; 2]),
    (sums, width): (&mut [Lanes], usize),
    upcoming: &Upcoming,
) {
    assert_eq!(weights.len(), offsets.each.len());
    isa.run(WeighPixels { weights, offsets, pixels, steps, sums, width, upcoming });
}

struct WeighPixels<'a> {
    weights: &'a [Lanes],
    offsets: &'a Offsets,
    pixels: &'a [Lanes],
    steps: [usize; 2],
    sums: &'a mut [Lanes],
    width: usize,
    upcoming: &'a Upcoming,
}

impl Kernel for WeighPixels<'_> {
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        match self.width {
            8.. if S::PARTS == 1 => self.in_strips_of::<S, 8>(simd),
            4.. => self.in_strips_of::<S, 4>(simd),
            _ => self.in_strips_of::<S, 1>(simd),
        }
    }
}

impl WeighPixels<'_> {
    #[inline(always)]
    fn in_strips_of<S: Simd, const STRIP: usize>(&mut self, simd: S) {
        let [row_step, step] = self.steps;
        let mut fetcher = self.upcoming.spread_over(self.sums.len() / STRIP);
        let (offsets, reach) = (
            &self.offsets.each,
            step.saturating_mul(STRIP - 1).saturating_add(self.offsets.largest),
        );
        for terms in pieces(offsets.len(), PIECE) {
            let (weights, offsets) = (&self.weights[terms.clone()], &offsets[terms.clone()]);
            for (y, row) in self.sums.chunks_exact_mut(self.width).enumerate() {
                for strip in 0..self.width.div_ceil(STRIP) {
                    fetcher.step(simd);
                    // The last strip overlaps the one before.
                    let x = (strip * STRIP).min(self.width - STRIP);
                    let pixels = &self.pixels[y * row_step + x * step..][..=reach];
                    let mut piece = [simd.splat(0.0); STRIP];
                    for (weight, offset) in weights.iter().zip(offsets) {
                        let weight = simd.load(weight);
                        for (at, piece) in piece.iter_mut().enumerate() {
                            #[expect(unsafe_code)]
                            // SAFETY: no offset is past the largest, whose reach is in the slice.
                            let pixel = unsafe { pixels.get_unchecked(offset + at * step) };
                            *piece = simd.mul_add(weight, simd.load(pixel), *piece);
                        }
                    }
                    for (at, (sum, piece)) in row[x..x + STRIP].iter_mut().zip(piece).enumerate() {
                        if terms.start == 0 {
                            *sum = simd.to_array(piece);
                        } else if x + at >= strip * STRIP {
                            *sum = simd.to_array(simd.add(simd.load(sum), piece));
                        }
                    }
                }
            }
        }
    }
}
