//! Granite and Granite-MoE: Llama, with multipliers on the embedding, the scores, each update and the logits.

use graph::Tensor;
use graph::op::{Gate, Routing};

use super::llama::{self, Decoder, Llama};
use super::shared::{Config, Net};
use super::{Architecture, Output, Transformer};
use crate::Error;
use crate::files::Settings;

pub(super) const DENSE: Architecture = Architecture {
    in_gguf: "granite",
    in_transformers: &["Granite"],
    defaults: r#"{ "attention_multiplier": 1.0 }"#,
    configure: Granite::read,
};

pub(super) const MIXTURE: Architecture =
    Architecture { in_gguf: "granitemoe", in_transformers: &["GraniteMoe"], ..DENSE };

#[derive(Debug)]
struct Granite {
    llama: Llama,
    residual_scale: f32,
}

impl Granite {
    fn read(settings: &Settings) -> Result<Box<dyn Transformer>, Error> {
        let mut llama = Llama::read(settings)?;
        if settings.optional(["rope.scaling.finetuned", ""])? == Some(false) {
            return Err(settings.unsupported("Granite without RoPE".into()));
        }
        let (config, multiplier) = (&mut llama.config, |name| {
            Ok::<_, Error>(settings.positive(name)?.map(|it| it as f32))
        });
        config.attention_scale = multiplier(["attention.scale", "attention_multiplier"])?
            .unwrap_or(config.attention_scale);
        config.embedding_scale =
            multiplier(["embedding_scale", "embedding_multiplier"])?.unwrap_or(1.0);
        config.logit_scale = multiplier(["logit_scale", "logits_scaling"])?.unwrap_or(1.0).recip();
        let residual_scale = multiplier(["residual_scale", "residual_multiplier"])?.unwrap_or(1.0);
        Ok(Box::new(Self { llama, residual_scale }))
    }

    fn feed_forward(&self, net: &mut Net, x: Tensor<f32>) -> Output {
        let Some(mixture) = self.llama.mixture else { return self.llama.feed_forward(net, x) };
        let scores = mixture.scores(net, x, "block_sparse_moe.router.layer")?;
        let names =
            ["block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"];
        let weights = mixture.fused_weights(net, x.columns(), names)?;
        mixture.apply(net, x, (scores, Routing::top(mixture.chosen)), Gate::Silu, weights)
    }
}

impl Transformer for Granite {
    fn config(&self) -> &Config {
        &self.llama.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let attention = |net: &mut Net, _, x| {
            let heads = self.llama.project(net, x)?;
            let update = llama::attend_with_rope(net, self.config(), heads)?;
            Ok(net.graph.scale(update, self.residual_scale))
        };
        Decoder::new(self.config()).run(net, attention, |net, x| {
            let update = self.feed_forward(net, x)?;
            Ok(net.graph.scale(update, self.residual_scale))
        })
    }
}
