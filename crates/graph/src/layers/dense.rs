//! Products, norms, elementwise operations, and choosing rows.

use std::ops::Range;
use std::sync::Arc;

use cpu_kernels::{PANEL_ROWS, Weights};

use super::{expect, expect_count, expect_heads, expect_same_rows};
use crate::node::flat;
use crate::op::{Epilogue, Gate, MatMul, Matrix, Norm, Op};
use crate::{Element, Error, Graph, Parameter, Rows, Tensor};

impl Graph {
    /// The rows of `table` that the one column of `ids` names. A run panics on an id past its end.
    pub fn look_up(&mut self, ids: Tensor<u32>, table: Parameter) -> Result<Tensor<f32>, Error> {
        self.embed_from(ids, Matrix::Stacked(vec![table]))
    }

    /// Like [`Graph::look_up`], in a table that is packed already.
    pub fn embed(&mut self, ids: Tensor<u32>, table: Arc<Weights>) -> Result<Tensor<f32>, Error> {
        self.embed_from(ids, Matrix::Packed(table))
    }

    /// `input · weightsᵀ`.
    pub fn matmul(&mut self, input: Tensor<f32>, weights: Parameter) -> Result<Tensor<f32>, Error> {
        self.product(input, Matrix::Stacked(vec![weights]), None)
    }

    /// Like [`Graph::matmul`], with weights that are packed already.
    pub fn linear(
        &mut self,
        input: Tensor<f32>,
        weights: Arc<Weights>,
    ) -> Result<Tensor<f32>, Error> {
        self.product(input, Matrix::Packed(weights), None)
    }

    /// `residual + input · weightsᵀ`.
    pub fn linear_add(
        &mut self,
        input: Tensor<f32>,
        weights: Arc<Weights>,
        residual: Tensor<f32>,
    ) -> Result<Tensor<f32>, Error> {
        expect_count("linear_add", "columns of residual", residual.columns(), weights.rows())?;
        let problem = "the residual has other rows than the input";
        expect_same_rows("linear_add", problem, (residual, input))?;
        let product = self.linear(input, weights)?;
        Ok(self.push_like(Op::Add, vec![product.node, residual.node], product))
    }

    /// `silu(input · gatesᵀ) * (input · valuesᵀ)`, with `outputs` columns.
    ///
    /// Each panel of `weights` holds 16 rows of gates and then their 16 rows of values. The last
    /// panel is padded to that pattern.
    pub fn gated_linear(
        &mut self,
        input: Tensor<f32>,
        weights: Arc<Weights>,
        outputs: usize,
    ) -> Result<Tensor<f32>, Error> {
        let needed = (2 * outputs).next_multiple_of(PANEL_ROWS);
        expect_count("gated_linear", "rows of weights", weights.rows(), needed)?;
        self.product(input, Matrix::Packed(weights), Some(outputs))
    }

    /// Each row divided by its root mean square, and multiplied by `gains`.
    pub fn rms_norm(
        &mut self,
        input: Tensor<f32>,
        gains: Vec<f32>,
        epsilon: f32,
    ) -> Result<Tensor<f32>, Error> {
        expect_count("rms_norm", "gains", gains.len(), input.columns())?;
        let norm = Norm { gains: Parameter::vector("gains", gains), epsilon };
        Ok(self.push_like(Op::RmsNorm(norm), vec![input.node], input))
    }

    /// Like [`Graph::rms_norm`], for each run of as many columns as there are `gains`: the whole
    /// row, or each of its heads.
    pub fn rms_norm_by(
        &mut self,
        input: Tensor<f32>,
        gains: Parameter,
        epsilon: f32,
    ) -> Result<Tensor<f32>, Error> {
        expect_count("rms_norm", "rows of gains", gains.rows(), 1)?;
        expect_heads("rms_norm", input.columns(), gains.columns())?;
        Ok(self.push_like(Op::RmsNorm(Norm { gains, epsilon }), vec![input.node], input))
    }

    /// `a + b`.
    pub fn add(&mut self, a: Tensor<f32>, b: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        let shapes = [a, b].map(|tensor| self.row_shape(tensor));
        expect("add", shapes[0] == shapes[1], || format!("the shapes {shapes:?} differ"))?;
        expect_same_rows("add", "the two have different rows", (a, b))?;
        Ok(self.push_like(Op::Add, vec![a.node, b.node], a))
    }

    /// Adds one number to each column of a matrix, or to each channel of images.
    pub fn add_bias(&mut self, input: Tensor<f32>, bias: Parameter) -> Result<Tensor<f32>, Error> {
        expect_count("add_bias", "rows of bias", bias.rows(), 1)?;
        expect_count("add_bias", "numbers", bias.columns(), self.row_shape(input)[0])?;
        Ok(self.push_like(Op::Bias(bias), vec![input.node], input))
    }

    /// Negative values become zero. A NaN stays.
    pub fn relu(&mut self, input: Tensor<f32>) -> Tensor<f32> {
        self.push_like(Op::Relu, vec![input.node], input)
    }

    /// `silu(gates) * values`.
    pub fn swiglu(
        &mut self,
        gates: Tensor<f32>,
        values: Tensor<f32>,
    ) -> Result<Tensor<f32>, Error> {
        self.gated(Gate::Silu, gates, values)
    }

    /// What `gate` makes of each of the `gates` and its value. One column of gates serves all the values.
    pub fn gated(
        &mut self,
        gate: Gate,
        gates: Tensor<f32>,
        values: Tensor<f32>,
    ) -> Result<Tensor<f32>, Error> {
        if gates.columns() != 1 {
            expect_count("gated", "columns of values", values.columns(), gates.columns())?;
        }
        expect_same_rows("gated", "the values have other rows than the gates", (values, gates))?;
        Ok(self.push_like(Op::Gated(gate), vec![gates.node, values.node], values))
    }

    /// `input * factor`.
    pub fn scale(&mut self, input: Tensor<f32>, factor: f32) -> Tensor<f32> {
        if factor == 1.0 {
            input
        } else {
            self.push_like(Op::Scale(factor), vec![input.node], input)
        }
    }

    /// `cap * tanh(input / cap)`.
    pub fn soft_cap(&mut self, input: Tensor<f32>, cap: f32) -> Tensor<f32> {
        self.push_like(Op::SoftCap(cap), vec![input.node], input)
    }

    /// Some columns of each row.
    pub fn columns(
        &mut self,
        input: Tensor<f32>,
        columns: Range<usize>,
    ) -> Result<Tensor<f32>, Error> {
        expect("columns", !columns.is_empty() && columns.end <= input.columns(), || {
            format!("{columns:?} are not among {} columns", input.columns())
        })?;
        Ok(self.push(
            Op::Columns(columns.start),
            vec![input.node],
            input.rows(),
            flat(columns.len()),
        ))
    }

    /// A row has so many `groups` of so many `heads`. The result has the first head of each group, then
    /// the second, and so on.
    pub fn shuffle(
        &mut self,
        input: Tensor<f32>,
        [groups, heads]: [usize; 2],
    ) -> Result<Tensor<f32>, Error> {
        expect_heads("shuffle", input.columns(), groups * heads)?;
        let is_needed = groups > 1 && heads > 1;
        Ok(if is_needed {
            self.push_like(Op::Shuffle([groups, heads]), vec![input.node], input)
        } else {
            input
        })
    }

    /// The last `rows` rows of `input`. A run fails if it has fewer.
    pub fn last_rows<T: Element>(&mut self, input: Tensor<T>, rows: Rows) -> Tensor<T> {
        if rows == input.rows() {
            return input;
        }
        self.subsets.push((rows, input.rows()));
        self.push(Op::LastRows, vec![input.node], rows, self.row_shape(input))
    }

    /// A gather: the rows of `input` that the one column of `indices` names. A run panics on one past
    /// its end.
    pub fn pick_rows<T: Element>(
        &mut self,
        input: Tensor<T>,
        indices: Tensor<u32>,
    ) -> Result<Tensor<T>, Error> {
        expect_count("pick_rows", "columns of indices", indices.columns(), 1)?;
        Ok(self.push(
            Op::Gather,
            vec![input.node, indices.node],
            indices.rows(),
            self.row_shape(input),
        ))
    }

    fn embed_from(&mut self, ids: Tensor<u32>, table: Matrix) -> Result<Tensor<f32>, Error> {
        expect_count("embed", "columns of ids", ids.columns(), 1)?;
        let [_, width] = table.shape();
        expect("embed", width > 0, || "the table has no columns".into())?;
        Ok(self.push(Op::Embed(table), vec![ids.node], ids.rows(), flat(width)))
    }

    fn product(
        &mut self,
        input: Tensor<f32>,
        weights: Matrix,
        gated_outputs: Option<usize>,
    ) -> Result<Tensor<f32>, Error> {
        let [outputs, columns] = weights.shape();
        expect_count("linear", "columns of input", input.columns(), columns)?;
        expect("linear", columns > 0, || "the weights have no columns".into())?;
        let matmul = MatMul {
            weights,
            gate: gated_outputs.map(|_| Gate::Silu),
            epilogue: Epilogue::default(),
        };
        let outputs = gated_outputs.unwrap_or(outputs);
        Ok(self.push(Op::MatMul(matmul), vec![input.node], input.rows(), flat(outputs)))
    }
}
