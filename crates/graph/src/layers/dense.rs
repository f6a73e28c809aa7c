//! The built-in operations.

use std::sync::Arc;

use cpu_kernels::{GROUP_ROWS, PANEL_ROWS, Weights};

use crate::error::expect_count;
use crate::{Error, Graph, Inputs, Operation, Rows, Tensor, Tile};

/// A product's tile reads no more packed input than this, so that it stays in the L2 cache.
const TILE_INPUT_BYTES: usize = 512 << 10;
/// Between these bounds: fewer rows would read the weights too often, and more gain nothing.
const TILE_GROUPS: (usize, usize) = (4, 16);

type PanelSums = [[f32; PANEL_ROWS]];

impl Graph {
    /// The rows of `table` that the one column of `ids` names. A run panics on an id past its end.
    pub fn embed(&mut self, ids: Tensor<u32>, table: Arc<Weights>) -> Result<Tensor<f32>, Error> {
        expect_count("embed", "columns of ids", ids.columns(), 1)?;
        let operation = Operation::new(ids.rows(), table.columns()).reading(ids);
        Ok(self.compute(operation, move |inputs, mut tile, _| {
            for (row, output) in tile.rows_mut() {
                table.copy_row(inputs.get(ids).row(row)[0] as usize, output);
            }
        }))
    }

    /// Each row divided by its root mean square, and multiplied by `gains`.
    pub fn rms_norm(
        &mut self,
        input: Tensor<f32>,
        gains: Vec<f32>,
        epsilon: f32,
    ) -> Result<Tensor<f32>, Error> {
        expect_count("rms_norm", "gains", gains.len(), input.columns())?;
        let isa = self.isa();
        let operation = Operation::new(input.rows(), input.columns()).reading(input);
        Ok(self.compute(operation, move |inputs, mut tile, _| {
            for (row, output) in tile.rows_mut() {
                cpu_kernels::rms_norm(isa, inputs.get(input).row(row), &gains, epsilon, output);
            }
        }))
    }

    /// The last `rows` rows of `input`. A run fails if it has fewer.
    pub fn last_rows<T: crate::Element>(&mut self, input: Tensor<T>, rows: Rows) -> Tensor<T> {
        if rows == input.rows() {
            return input;
        }
        self.subsets.push((rows, input.rows()));
        let operation = Operation::new(rows, input.columns()).reading(input);
        self.compute(operation, move |inputs, mut tile, _| {
            let skipped = inputs.count(input.rows()) - inputs.count(rows);
            for (row, output) in tile.rows_mut() {
                output.copy_from_slice(inputs.get(input).row(skipped + row));
            }
        })
    }

    /// The rows of `input` that the one column of `picks` names. A run panics on one past its end.
    pub fn pick_rows<T: crate::Element>(
        &mut self,
        input: Tensor<T>,
        picks: Tensor<u32>,
    ) -> Result<Tensor<T>, Error> {
        expect_count("pick_rows", "columns of picks", picks.columns(), 1)?;
        let operation = Operation::new(picks.rows(), input.columns()).reading(input).reading(picks);
        Ok(self.compute(operation, move |inputs, mut tile, _| {
            for (row, output) in tile.rows_mut() {
                output
                    .copy_from_slice(inputs.get(input).row(inputs.get(picks).row(row)[0] as usize));
            }
        }))
    }

    /// `silu(gates) * values`. Where both come from one input, [`Graph::gated_linear`] is faster.
    pub fn swiglu(
        &mut self,
        gates: Tensor<f32>,
        values: Tensor<f32>,
    ) -> Result<Tensor<f32>, Error> {
        const HALF: usize = PANEL_ROWS / 2;
        expect_count("swiglu", "columns of values", values.columns(), gates.columns())?;
        if values.rows() != gates.rows() {
            let problem = "the values have other rows than the gates".to_owned();
            return Err(Error::Shape { operation: "swiglu", problem });
        }
        let (isa, panels) = (self.isa(), gates.columns().div_ceil(HALF));
        let operation =
            Operation::new(gates.rows(), gates.columns()).reading(gates).reading(values);
        Ok(self.compute(
            operation.with_scratch(panels * PANEL_ROWS),
            move |inputs, mut tile, scratch| {
                let pairs = &mut scratch.as_chunks_mut::<PANEL_ROWS>().0[..panels];
                for (row, output) in tile.rows_mut() {
                    for (first, tensor) in [(0, gates), (HALF, values)] {
                        for (pair, part) in
                            pairs.iter_mut().zip(inputs.get(tensor).row(row).chunks(HALF))
                        {
                            pair[first..][..part.len()].copy_from_slice(part);
                        }
                    }
                    cpu_kernels::swiglu(isa, pairs);
                    for (part, pair) in output.chunks_mut(HALF).zip(&*pairs) {
                        part.copy_from_slice(&pair[..part.len()]);
                    }
                }
            },
        ))
    }

    /// `input · weightsᵀ`.
    pub fn linear(
        &mut self,
        input: Tensor<f32>,
        weights: Arc<Weights>,
    ) -> Result<Tensor<f32>, Error> {
        let operation = Operation::new(input.rows(), weights.rows());
        self.product(operation, input, weights, PANEL_ROWS, |_, sums, tile| {
            store::<PANEL_ROWS>(sums, tile);
        })
    }

    /// `residual + input · weightsᵀ`.
    pub fn linear_add(
        &mut self,
        input: Tensor<f32>,
        weights: Arc<Weights>,
        residual: Tensor<f32>,
    ) -> Result<Tensor<f32>, Error> {
        expect_count("linear_add", "columns of residual", residual.columns(), weights.rows())?;
        if residual.rows() != input.rows() {
            let problem = "the residual has other rows than the input".to_owned();
            return Err(Error::Shape { operation: "linear_add", problem });
        }
        let operation = Operation::new(input.rows(), weights.rows()).reading(residual);
        self.product(operation, input, weights, PANEL_ROWS, move |inputs, sums, mut tile| {
            let (residual, columns) = (inputs.get(residual), tile.columns());
            for ((row, outputs), sums) in tile.rows_mut().zip(sums) {
                let terms = sums.iter().zip(&residual.row(row)[columns.clone()]);
                outputs.iter_mut().zip(terms).for_each(|(output, (a, b))| *output = a + b);
            }
        })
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
        let isa = self.isa();
        let operation = Operation::new(input.rows(), outputs);
        self.product(operation, input, weights, PANEL_ROWS / 2, move |_, sums, tile| {
            cpu_kernels::swiglu(isa, sums);
            store::<{ PANEL_ROWS / 2 }>(sums, tile);
        })
    }

    /// Two nodes: one packs the input, and one multiplies it with a panel for each tile. `finish`
    /// turns the sums, while they are in the L1 cache, into the tile's `panel_outputs` columns.
    fn product(
        &mut self,
        operation: Operation,
        input: Tensor<f32>,
        weights: Arc<Weights>,
        panel_outputs: usize,
        finish: impl Fn(&Inputs, &mut PanelSums, Tile<f32>) + Send + Sync + 'static,
    ) -> Result<Tensor<f32>, Error> {
        expect_count("linear", "columns of input", input.columns(), weights.columns())?;
        let (isa, format) = (self.isa(), weights.format());
        let words = format.packed_input_len(input.columns());
        let packing =
            Operation::new(input.rows(), words).reading(input).in_tiles(GROUP_ROWS, words);
        let packed = self.compute(packing, move |inputs, tile, _| {
            let rows = inputs.get(input).rows(tile.rows());
            format.pack_inputs(isa, rows, input.columns(), tile.into_whole_rows());
        });

        let groups = TILE_INPUT_BYTES / (GROUP_ROWS * words * size_of::<u32>());
        let tile_rows = groups.clamp(TILE_GROUPS.0, TILE_GROUPS.1) * GROUP_ROWS;
        let operation = operation
            .reading(packed)
            .in_tiles(tile_rows, panel_outputs)
            .with_scratch(tile_rows * PANEL_ROWS);
        Ok(self.compute(operation, move |inputs, tile, scratch| {
            let sums = &mut scratch.as_chunks_mut().0[..tile.rows().len()];
            let panel = tile.columns().start / panel_outputs;
            weights.multiply_panel(isa, panel, inputs.get(packed).rows(tile.rows()), sums);
            finish(inputs, sums, tile);
        }))
    }
}

fn store<const COLUMNS: usize>(sums: &PanelSums, mut tile: Tile<f32>) {
    for ((_, outputs), sums) in tile.rows_mut().zip(sums) {
        // A copy of known length is a few moves in place of a call.
        match outputs.first_chunk_mut::<COLUMNS>() {
            Some(whole) => whole.copy_from_slice(&sums[..COLUMNS]),
            None => outputs.copy_from_slice(&sums[..outputs.len()]),
        }
    }
}
