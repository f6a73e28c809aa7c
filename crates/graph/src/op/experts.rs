//! The operations of a mixture of experts.

use std::ops::Range;

use cpu_kernels::{Gate, ROUNDED_TOGETHER, WeightFormat};

use super::Matrix;
use crate::Parameter;

/// How a row's scores choose its experts. The output has the numbers of the best ones, from the best
/// down, and then a weight for each.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Routing {
    /// How many experts a row gets.
    pub chosen: usize,
    /// Whether the weights are a softmax of the chosen scores, and not of all.
    pub normalises: bool,
    /// For each expert, a further factor of its weight.
    pub gains: Option<Parameter>,
}

impl Routing {
    /// Of so many `chosen` experts, with weights that add up to one.
    pub fn top(chosen: usize) -> Self {
        Self { chosen, normalises: true, gains: None }
    }
}

/// A product of each row with the weights of its chosen experts.
///
/// Between two of these, a row is *spread*: it has a vector for each choice. Those are filled up with
/// zeros to whole [blocks](Experts::BLOCK), and take turns block by block. So some columns of a spread
/// tensor are the same outputs of every expert, and a team divides them as it does a plain product's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Experts {
    /// The rows of one expert after another. With a `gate`, there are two: its gates and its values.
    pub weights: Vec<Parameter>,
    /// None, or for each of those a row for each expert.
    pub biases: Vec<Parameter>,
    /// What a gate and its value make.
    pub gate: Option<Gate>,
    /// The number of experts.
    pub count: usize,
    /// How many a row has chosen.
    pub chosen: usize,
    /// Which of an expert's outputs are computed.
    pub outputs: Range<usize>,
    /// Whether the input is spread, and the output the sum of its products by their weights. Otherwise
    /// the output is spread.
    pub combines: bool,
}

impl Experts {
    /// The columns of one choice that stand together.
    pub const BLOCK: usize = ROUNDED_TOGETHER;

    /// The format on a device.
    pub fn format(&self) -> WeightFormat {
        self.weights[0].format()
    }

    /// The length of one expert's input.
    pub fn inputs(&self) -> usize {
        self.weights[0].columns()
    }

    /// Of one expert, with all that other ranks compute.
    pub fn all_outputs(&self) -> usize {
        self.weights[0].rows() / self.count
    }

    /// That of one expert's [`outputs`](Experts::outputs).
    pub fn matrix(&self, expert: usize) -> Matrix {
        let first = expert * self.all_outputs();
        let rows = first + self.outputs.start..first + self.outputs.end;
        Matrix::Stacked(self.weights.iter().map(|part| part.some_rows(rows.clone())).collect())
    }

    /// The columns of a spread row whose vectors have this length.
    pub(crate) fn spread_len(&self, len: usize) -> usize {
        len.next_multiple_of(Self::BLOCK) * self.chosen
    }

    /// The node's columns that hold these outputs, which begin a block.
    pub(crate) fn columns_of(&self, outputs: Range<usize>) -> Range<usize> {
        if self.combines {
            outputs
        } else {
            self.spread_len(outputs.start)..self.spread_len(outputs.end)
        }
    }

    /// The one that computes just these columns, if there is one.
    pub(crate) fn narrowed(&self, columns: &Range<usize>) -> Option<Self> {
        let per_output = if self.combines { 1 } else { self.chosen };
        let outputs = columns.start / per_output..self.all_outputs().min(columns.end / per_output);
        (self.columns_of(outputs.clone()) == *columns).then(|| Self { outputs, ..self.clone() })
    }
}
