//! word2vec's two matrices, and its steps with negative sampling.

mod composed;
mod examples;
mod loss;
mod tile;
mod train;

use std::io;

use bytemuck::cast_slice_mut;

pub use self::composed::Parts;
use self::composed::{Compose, Composed, Spread};
use self::loss::Loss;
use self::tile::Row;
use self::train::Lesson;
use crate::Isa;
use crate::arena::{Pages, Region};
use crate::simd::LANES;

/// An input and an output vector for each word.
///
/// Any number of threads may train at once, with no lock (Hogwild). When two change the same value
/// at the same moment, one of the changes is lost.
#[derive(Debug)]
pub struct WordVectors {
    words: usize,
    dim: usize,
    stride: usize,
    memory: Region,
}

/// What predicts a window's centre.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Predictor {
    /// Each of the other words, alone: skip-gram. They share the window's negatives.
    EachWord,
    /// The mean of the other words: CBOW. Each of them takes the mean's whole step.
    MeanOfWords,
}

/// Positions in [`Windows::text`]. A window holds its centre, and at least one other word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The first word.
    pub start: u32,
    /// The word to predict.
    pub centre: u32,
    /// One past the last word.
    pub end: u32,
}

/// Examples to train on or to score. Words are rows of [`WordVectors`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Windows {
    /// The words that the windows lie on.
    pub text: Vec<u32>,
    /// In the order of training.
    pub windows: Vec<Window>,
    /// Equally many words for each window. One that is the window's centre is passed over.
    pub negatives: Vec<u32>,
}

impl WordVectors {
    /// Vectors of `dim` zeros. Fails if the system refuses the memory.
    ///
    /// # Panics
    ///
    /// If `words` or `dim` is zero.
    pub fn zeroed(words: usize, dim: usize) -> io::Result<Self> {
        assert!(words > 0 && dim > 0, "there must be a word and a dimension");
        let stride = dim.checked_next_multiple_of(LANES).ok_or(io::ErrorKind::OutOfMemory)?;
        let bytes = stride.saturating_mul(words).saturating_mul(2 * size_of::<f32>());
        Ok(Self { words, dim, stride, memory: Region::map(bytes, Pages::Huge)? })
    }

    /// The values from one vector to the next: `dim`, padded to whole cache lines.
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// Word 0's input and output vector, then word 1's, and so on. Keep the padding zero.
    pub fn values_mut(&mut self) -> &mut [f32] {
        cast_slice_mut(self.memory.bytes_mut())
    }

    /// Takes a step of gradient descent for each window.
    ///
    /// A window is cut into tiles of up to six outputs and, for skip-gram, six inputs; each tile's
    /// step starts from the last one's result. An output that is in a tile twice takes one step.
    /// The logistic function is exact to 0.0007.
    ///
    /// # Panics
    ///
    /// If `windows` breaks its own terms, or names a word that is not here.
    pub fn train(&self, isa: Isa, predictor: Predictor, windows: &Windows, rate: f32) {
        Lesson { vectors: self, windows, inputs: None, rate }.teach(isa, predictor);
    }

    /// Likewise, where a word's input vector is the mean of its `parts`. Each part takes the mean's whole
    /// step, once all windows are done.
    ///
    /// # Panics
    ///
    /// Also if a word has no parts, or one that is no row.
    pub fn train_parts(
        &self,
        isa: Isa,
        predictor: Predictor,
        windows: &Windows,
        rate: f32,
        parts: &Parts,
    ) {
        let mut composed = Composed::new(self, parts, &windows.text);
        isa.run(Compose(&mut composed));
        Lesson { vectors: self, windows, inputs: Some(&composed.inputs), rate }
            .teach(isa, predictor);
        isa.run(Spread(&mut composed));
    }

    /// The sum of the windows' losses, in nats. A window's is the mean over its predictions.
    ///
    /// # Panics
    ///
    /// As for [`WordVectors::train`].
    pub fn loss(&self, isa: Isa, predictor: Predictor, windows: &Windows) -> f64 {
        self.loss_on(isa, predictor, windows, None)
    }

    /// Likewise, where a word's input vector is the mean of its `parts`.
    ///
    /// # Panics
    ///
    /// As for [`WordVectors::train_parts`].
    pub fn loss_of_parts(
        &self,
        isa: Isa,
        predictor: Predictor,
        windows: &Windows,
        parts: &Parts,
    ) -> f64 {
        let mut composed = Composed::new(self, parts, &windows.text);
        isa.run(Compose(&mut composed));
        self.loss_on(isa, predictor, windows, Some(&composed.inputs))
    }

    fn loss_on(
        &self,
        isa: Isa,
        predictor: Predictor,
        windows: &Windows,
        inputs: Option<&[Row]>,
    ) -> f64 {
        let mut sum = 0.0;
        isa.run(Loss { vectors: self, windows, inputs, predictor, sum: &mut sum });
        sum
    }

    #[inline(always)]
    fn row(&self, number: usize) -> Row {
        self.memory.start().cast::<f32>().wrapping_add(number * self.stride)
    }
}
