//! The steps of skip-gram and of CBOW.
//!
//! Both jump once on a window's number of inputs, to code for that number. A loop of unforeseeable
//! length within every column would be mispredicted again and again.
#![expect(unsafe_code)]

use bytemuck::cast;

use super::examples::{Example, Examples};
use super::tile::{Row, Tiles};
use super::{Predictor, Windows, WordVectors};
use crate::Isa;
use crate::simd::{Kernel, Simd, Totals};

/// Evaluates `$fixed` with `$n` as a constant, for each of the `$lens`, and else `$other`.
macro_rules! with_constant {
    ($len:expr, $n:ident in [$($lens:literal),*] => $fixed:expr, _ => $other:expr) => {
        match $len {
            $($lens => {
                const $n: usize = $lens;
                $fixed
            })*
            _ => $other,
        }
    };
}

#[derive(Clone, Copy)]
pub(super) struct Lesson<'a> {
    pub vectors: &'a WordVectors,
    pub windows: &'a Windows,
    pub inputs: Option<&'a [Row]>,
    pub rate: f32,
}

impl Lesson<'_> {
    pub fn teach(self, isa: Isa, predictor: Predictor) {
        match predictor {
            Predictor::EachWord => isa.run(SkipGram(self)),
            Predictor::MeanOfWords => isa.run(Cbow(self)),
        }
    }
}

struct SkipGram<'a>(Lesson<'a>);

impl Kernel for SkipGram<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let examples = Examples::new(self.0.vectors, self.0.windows, self.0.inputs);
        let trainer = Trainer { tiles: examples.tiles(simd), rate: self.0.rate };
        examples.for_each(
            #[inline(always)]
            |example| {
                for first in (0..example.input_count()).step_by(6) {
                    with_constant!(example.input_count() - first,
                        N in [1, 2, 3, 4, 5] => trainer.skip_gram::<N>(&example, first),
                        _ => trainer.skip_gram::<6>(&example, first)
                    );
                }
            },
        );
    }
}

struct Cbow<'a>(Lesson<'a>);

impl Kernel for Cbow<'_> {
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let examples = Examples::new(self.0.vectors, self.0.windows, self.0.inputs);
        let trainer = Trainer { tiles: examples.tiles(simd), rate: self.0.rate };
        let (mut mean, mut many) = (examples.spare_row(), Vec::new());
        examples.for_each(
            // SAFETY: the rows are the example's, and a spare one.
            #[inline(always)]
            |example| unsafe {
                with_constant!(example.input_count(),
                    N in [1, 2, 3, 4, 5, 6, 7, 8] => {
                        trainer.cbow(&example, &example.inputs::<N>(0), mean.row(0));
                    },
                    _ => {
                        many.clear();
                        many.extend((0..example.input_count()).map(|index| example.input(index)));
                        trainer.cbow(&example, &many, mean.row(0));
                    }
                );
            },
        );
    }
}

#[derive(Clone, Copy)]
struct Trainer<S> {
    tiles: Tiles<S>,
    rate: f32,
}

impl<S: Simd> Trainer<S> {
    /// Trains `N` of the example's inputs.
    #[inline(always)]
    fn skip_gram<const N: usize>(self, example: &Example, first: usize) {
        let (inputs, outputs) = (example.inputs::<N>(first), example.outputs.rows);
        let (while_scoring, while_updating) = example.soon.split_at(3);
        let mut steps = [Totals::default(); N];
        // SAFETY: the rows are the example's.
        unsafe {
            for at in (1..N).step_by(2) {
                let soon = if at == 1 { while_scoring } else { &[] };
                let scores = self.tiles.scores([inputs[at - 1], inputs[at]], outputs, soon);
                [steps[at - 1], steps[at]] = self.steps(scores, example);
            }
            if N % 2 == 1 {
                let soon = if N == 1 { while_scoring } else { &[] };
                let [scores] = self.tiles.scores([inputs[N - 1]], outputs, soon);
                [steps[N - 1], _] = self.steps([scores; 2], example);
            }
            // Kept in memory, where loading one into all lanes costs no shuffle.
            self.tiles.update(inputs, outputs, std::hint::black_box(&steps), while_updating);
        }
    }

    /// # Safety
    ///
    /// `inputs` and `mean` suit the tiles.
    #[inline(always)]
    unsafe fn cbow(self, example: &Example, inputs: &[Row], mean: Row) {
        let (outputs, factor) = (example.outputs.rows, 1.0 / inputs.len() as f32);
        let (while_scoring, while_updating) = example.soon.split_at(3);
        // SAFETY: the other rows are the example's.
        unsafe {
            let scores = self.tiles.mean_scores(inputs, factor, mean, outputs, while_scoring);
            let [steps, _] = self.steps([scores; 2], example);
            self.tiles.mean_update(inputs, mean, outputs, steps, while_updating);
        }
    }

    /// For each score: the rate, times the label's distance from the prediction `σ(score)`.
    ///
    /// `2σ(x) − 1` is `tanh(x / 2)`, which a Padé approximant gives. That is quicker than an
    /// exponential, and never makes the tiny numbers on which processors stall.
    #[inline(always)]
    fn steps(self, scores: [Totals; 2], example: &Example) -> [Totals; 2] {
        /// Where the approximant reaches 1.
        const LIMIT: f32 = 7.293_477;
        let s = self.tiles.registers;
        let x = s.min(s.splat(LIMIT), s.max(s.splat(-LIMIT), s.load(&cast(scores))));
        let square = s.mul(x, x);
        let above = s.mul_add(s.add(square, s.splat(420.0)), square, s.splat(15_120.0));
        let below = s.mul_add(s.add(square, s.splat(112.0)), square, s.splat(1_008.0));
        let minus_tanh = s.div(s.mul(s.mul(x, s.splat(-1.0 / 30.0)), above), below);

        let signs = s.load(example.outputs.signs());
        let at_zero = s.mul(signs, s.splat(0.5 * self.rate));
        cast(s.to_array(s.mul_add(minus_tanh, s.mul(at_zero, signs), at_zero)))
    }
}
