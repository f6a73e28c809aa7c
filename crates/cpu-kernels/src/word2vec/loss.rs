//! The loss of negative sampling: the sum of `−ln σ(±score)` over a window's outputs.
#![expect(unsafe_code)]

use super::examples::{Example, Examples};
use super::tile::Row;
use super::{Predictor, Windows, WordVectors};
use crate::simd::{Kernel, Simd, Totals};

pub(super) struct Loss<'a> {
    pub vectors: &'a WordVectors,
    pub windows: &'a Windows,
    pub inputs: Option<&'a [Row]>,
    pub predictor: Predictor,
    pub sum: &'a mut f64,
}

impl Kernel for Loss<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let examples = Examples::new(self.vectors, self.windows, self.inputs);
        let (tiles, mut mean, mut inputs) =
            (examples.tiles(simd), examples.spare_row(), Vec::new());
        examples.for_each(
            // SAFETY: the rows are the example's, and a spare one.
            #[inline(always)]
            |example| unsafe {
                inputs.clear();
                inputs.extend((0..example.input_count()).map(|index| example.input(index)));
                let (outputs, soon) = (example.outputs.rows, &example.soon);
                let share = 1.0 / inputs.len() as f64;
                if self.predictor == Predictor::MeanOfWords {
                    let scores =
                        tiles.mean_scores(&inputs, share as f32, mean.row(0), outputs, soon);
                    *self.sum += loss(simd, scores, &example);
                    return;
                }
                for &input in &inputs {
                    let [scores] = tiles.scores([input], outputs, soon);
                    *self.sum += share * loss(simd, scores, &example);
                }
            },
        );
    }
}

#[inline(always)]
fn loss(simd: impl Simd, scores: Totals, example: &Example) -> f64 {
    let signs = simd.load(example.outputs.signs());
    let margins = simd.mul(simd.load(&bytemuck::cast([scores; 2])), signs);
    let odds = simd.mul(simd.exp(simd.mul(margins, simd.splat(-1.0))), simd.mul(signs, signs));
    // One logarithm of a product, which `exp`'s bound keeps finite, in place of six.
    let factors = simd.to_array(odds).map(|odds| 1.0 + f64::from(odds));
    factors[..scores.len()].iter().product::<f64>().ln()
}
