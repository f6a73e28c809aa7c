//! A mixture of experts in the place of a feed-forward network.

use graph::op::{Gate, Routing};
use graph::{Parameter, Tensor};

use super::{Net, views};
use crate::Error;
use crate::files::{Name, Settings};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mixture {
    pub experts: usize,
    pub chosen: usize,
    /// Within each expert.
    pub inner_width: usize,
}

/// The gates', the values' and the last product's, each with one expert's rows after another.
pub(crate) struct ExpertWeights {
    pub matrices: [Parameter; 3],
    pub biases: [Option<Parameter>; 3],
}

impl Mixture {
    pub const EXPERTS: Name = ["expert_count", "num_local_experts"];
    pub const CHOSEN: Name = ["expert_used_count", "num_experts_per_tok"];
    pub const INNER_WIDTH: Name = ["expert_feed_forward_length", "moe_intermediate_size"];

    /// A model with fewer than two experts has none.
    pub fn read(
        settings: &Settings,
        chosen: Name,
        inner_width: Name,
    ) -> Result<Option<Self>, Error> {
        // transformers has two names for it.
        let experts = settings
            .count_or_zero(Self::EXPERTS)?
            .max(settings.count_or_zero(["", "num_experts"])?);
        if experts < 2 {
            return Ok(None);
        }
        match settings.count(chosen)? {
            too_many if too_many > experts => {
                Err(settings
                    .error(chosen, format!("({too_many}) is more than the {experts} experts")))
            }
            chosen => Ok(Some(Self { experts, chosen, inner_width: settings.count(inner_width)? })),
        }
    }

    pub fn required(settings: &Settings, chosen: Name, inner_width: Name) -> Result<Self, Error> {
        Self::read(settings, chosen, inner_width)?
            .ok_or_else(|| settings.error(Self::EXPERTS, "must be 2 or more"))
    }

    /// `router` is its name in transformers.
    pub fn scores(
        self,
        net: &mut Net,
        x: Tensor<f32>,
        router: &'static str,
    ) -> Result<Tensor<f32>, Error> {
        let weights =
            net.sensitive_weights(["ffn_gate_inp", router], &[self.experts, x.columns()])?;
        net.product(x, weights)
    }

    /// For a layer of this `width`. transformers has them in `module`: all experts in two tensors, or each
    /// in three with these `names`.
    pub fn weights(
        self,
        net: &mut Net,
        width: usize,
        module: &str,
        names: [&str; 3],
    ) -> Result<ExpertWeights, Error> {
        let Self { experts, inner_width: inner, .. } = self;
        let fused = [format!("{module}.gate_up_proj"), format!("{module}.down_proj")];
        if net.is_gguf() || net.has(["", &fused[0]]) {
            return self.fused_weights(net, width, [&fused[0], &fused[1]]);
        }
        let mut of_all = |name: &str, shape: [usize; 2]| {
            let each = (0..experts)
                .map(|expert| net.weights(["", &format!("{module}.{expert}.{name}")], &shape));
            each.collect::<Result<_, _>>().map(views::stacked)
        };
        let matrices = [
            of_all(names[0], [inner, width])?,
            of_all(names[1], [inner, width])?,
            of_all(names[2], [width, inner])?,
        ];
        Ok(ExpertWeights { matrices, biases: Default::default() })
    }

    /// Likewise, by the whole names of the two tensors. GGUF may have the first one in two.
    pub fn fused_weights(
        self,
        net: &mut Net,
        width: usize,
        [both, down]: [&str; 2],
    ) -> Result<ExpertWeights, Error> {
        let (Self { experts, inner_width: inner, .. }, both) =
            (self, ["ffn_gate_up_exps.weight", both]);
        let [gates, values] = if net.is_gguf() && !net.has(both) {
            let mut apart = |name| net.weights([name, ""], &[experts, inner, width]);
            [apart("ffn_gate_exps")?, apart("ffn_up_exps")?]
        } else {
            views::alternating(&net.tensor(both, &[experts, 2 * inner, width])?, inner)
        };
        let down = net.tensor(["ffn_down_exps.weight", down], &[experts, width, inner])?;
        Ok(ExpertWeights { matrices: [gates, values, down], biases: Default::default() })
    }

    /// The sum of the chosen experts' outputs, by their weights.
    pub fn apply(
        self,
        net: &mut Net,
        x: Tensor<f32>,
        (scores, routing): (Tensor<f32>, Routing),
        gate: Gate,
        ExpertWeights { matrices: [gates, values, down], biases }: ExpertWeights,
    ) -> Result<Tensor<f32>, Error> {
        let (Self { experts, chosen, inner_width }, [gate_bias, value_bias, down_bias]) =
            (self, biases);
        let (cost, of_one) = (net.cost(), 3 * inner_width * x.columns());
        cost.multiplications += chosen * of_one;
        cost.unused_weights += (experts - chosen) * of_one;
        cost.activations += chosen * 3 * (inner_width + x.columns());

        let routes = net.graph.route(scores, routing)?;
        let gates = net.graph.spread_over_experts(x, routes, gates, gate_bias)?;
        let values = net.graph.spread_over_experts(x, routes, values, value_bias)?;
        let inner = net.gated(gate, gates, values)?;
        Ok(net.graph.combine_experts(inner, routes, down, down_bias)?)
    }
}
