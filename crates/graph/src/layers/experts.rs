//! A mixture of experts.

use super::{expect, expect_count, expect_same_rows};
use crate::node::flat;
use crate::op::{Experts, Op, Routing};
use crate::{Error, Graph, Parameter, Tensor};

/// The experts that each row has chosen, with their weights.
#[derive(Clone, Copy, Debug)]
pub struct Routes {
    tensor: Tensor<f32>,
    experts: usize,
}

impl Graph {
    /// `scores` has a column for each expert.
    pub fn route(&mut self, scores: Tensor<f32>, routing: Routing) -> Result<Routes, Error> {
        let (experts, chosen) = (scores.columns(), routing.chosen);
        expect("route", (1..=experts).contains(&chosen), || {
            format!("{chosen} experts cannot be chosen from {experts}")
        })?;
        if let Some(gains) = &routing.gains {
            expect_count("route", "gains", gains.rows() * gains.columns(), experts)?;
        }
        let tensor =
            self.push(Op::Route(routing), vec![scores.node], scores.rows(), flat(2 * chosen));
        Ok(Routes { tensor, experts })
    }

    /// Each row's product with each of its experts, [spread](Experts). `weights` has one expert's rows
    /// after another, and a `bias` has a row for each expert.
    pub fn spread_over_experts(
        &mut self,
        input: Tensor<f32>,
        routes: Routes,
        weights: Parameter,
        bias: Option<Parameter>,
    ) -> Result<Tensor<f32>, Error> {
        self.expert_product(input, routes, (weights, bias), false)
    }

    /// Multiplies each vector of a spread `input` with its expert, and adds the results up by their weights.
    pub fn combine_experts(
        &mut self,
        input: Tensor<f32>,
        routes: Routes,
        weights: Parameter,
        bias: Option<Parameter>,
    ) -> Result<Tensor<f32>, Error> {
        self.expert_product(input, routes, (weights, bias), true)
    }

    fn expert_product(
        &mut self,
        input: Tensor<f32>,
        Routes { tensor: routes, experts: count }: Routes,
        (weights, bias): (Parameter, Option<Parameter>),
        combines: bool,
    ) -> Result<Tensor<f32>, Error> {
        let outputs = weights.rows() / count;
        expect_count("experts", "rows of weights", weights.rows(), count * outputs.max(1))?;
        if let Some(bias) = &bias {
            expect_count("experts", "biases", bias.rows() * bias.columns(), weights.rows())?;
        }
        let (weights, biases, chosen) = (vec![weights], Vec::from_iter(bias), routes.columns() / 2);
        let op =
            Experts { weights, biases, gate: None, count, chosen, outputs: 0..outputs, combines };
        let needed = if combines { op.spread_len(op.inputs()) } else { op.inputs() };
        expect_count("experts", "columns of input", input.columns(), needed.max(1))?;
        expect_same_rows("experts", "the routes have other rows than the input", (routes, input))?;
        let columns = op.columns_of(0..outputs).end;
        Ok(self.push(Op::Experts(op), vec![input.node, routes.node], input.rows(), flat(columns)))
    }
}
