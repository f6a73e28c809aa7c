//! Layers that keep a state of fixed size for each sequence.

use super::{expect, expect_count, expect_heads, expect_same_rows};
use crate::op::{CausalConvolution, DeltaRule, Op};
use crate::{Error, Graph, Parameter, Rows, Tensor};

/// The input that says which state each row goes on from. All recurrent layers have the same cells.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct States {
    /// For each row: the cell that it reads, or [`States::FRESH`], and the cell that it writes. Rows take
    /// effect in their order. One that writes another cell than it reads leaves a snapshot behind.
    pub moves: Tensor<u32>,
    /// The number of cells.
    pub cells: usize,
}

impl States {
    /// For the first row of a sequence.
    pub const FRESH: u32 = u32::MAX;
}

impl Graph {
    /// The input for a batch of `rows`, with so many `cells`.
    pub fn states(&mut self, rows: Rows, cells: usize) -> States {
        States { moves: self.input(rows, 2), cells }
    }

    /// See [`CausalConvolution`].
    pub fn causal_convolution(
        &mut self,
        input: Tensor<f32>,
        taps: Parameter,
        States { moves, cells }: States,
    ) -> Result<Tensor<f32>, Error> {
        const NAME: &str = "causal_convolution";
        expect_count(NAME, "rows of taps", taps.rows(), input.columns())?;
        expect(NAME, taps.columns() > 1 && cells > 0, || "it has no state".into())?;
        expect_same_rows(NAME, "the states have other rows than the input", (moves, input))?;
        let op = Op::CausalConvolution(CausalConvolution { taps, cells });
        Ok(self.push_like(op, vec![input.node, moves.node], input))
    }

    /// See [`DeltaRule`]. The `decays` and `strengths` have a column for each head of values, as do the
    /// `rates` and `biases`.
    pub fn delta_rule(
        &mut self,
        [queries, keys, values, decays, strengths]: [Tensor<f32>; 5],
        key_dim: usize,
        [rates, biases]: [Parameter; 2],
        States { moves, cells }: States,
    ) -> Result<Tensor<f32>, Error> {
        const NAME: &str = "delta_rule";
        let heads = decays.columns();
        expect_heads(NAME, keys.columns(), key_dim)?;
        expect_heads(NAME, heads, keys.columns() / key_dim)?;
        expect_heads(NAME, values.columns(), heads)?;
        expect_count(NAME, "columns of queries", queries.columns(), keys.columns())?;
        for count in [strengths.columns(), rates.columns(), biases.columns()] {
            expect_count(NAME, "heads", count, heads)?;
        }
        expect_count(NAME, "rows of rates and biases", rates.rows() + biases.rows(), 2)?;
        expect(NAME, cells > 0, || "it has no state".into())?;
        let inputs = [queries, keys, values, decays, strengths];
        for input in inputs {
            expect_same_rows(NAME, "the states have other rows than the input", (moves, input))?;
        }
        let rule = DeltaRule { key_dim, value_dim: values.columns() / heads, rates, biases, cells };
        let inputs = inputs.iter().map(|input| input.node).chain([moves.node]).collect();
        Ok(self.push_like(Op::DeltaRule(rule), inputs, values))
    }
}
