//! The operations that carry a state from row to row. Each node has its own, in so many *cells*, which live
//! on its device from run to run. [`States`](crate::States) says which cell each row reads and writes.

use std::ops::Range;

use crate::Parameter;

/// A convolution of each channel over its sequence's last positions, and then SiLU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CausalConvolution {
    /// A row for each channel, from the oldest position to the row's own.
    pub taps: Parameter,
    /// How many states it keeps.
    pub cells: usize,
}

/// The gated delta rule. Queries and keys are first scaled to the length 1, and the output by `1 / √key_dim`.
///
/// A head's state decays by `exp(rate * softplus(decay + bias))`. Then `sigmoid(strength)` of its error at
/// the key is corrected.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeltaRule {
    /// The length of a query, and of a key. Neighbouring heads of values share a head of those.
    pub key_dim: usize,
    /// The length of a value.
    pub value_dim: usize,
    /// For each head of values. They are negative.
    pub rates: Parameter,
    /// Likewise.
    pub biases: Parameter,
    /// How many states it keeps.
    pub cells: usize,
}

impl DeltaRule {
    /// Added to the squared length of a query or a key.
    pub const EPSILON: f32 = 1e-6;

    /// Of values.
    pub fn heads(&self) -> usize {
        self.rates.columns()
    }

    pub(crate) fn of_heads(&self, heads: &Range<usize>) -> Self {
        let [rates, biases] = [&self.rates, &self.biases].map(|it| it.some_columns(heads.clone()));
        Self { rates, biases, ..*self }
    }
}
