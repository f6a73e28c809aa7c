//! Mistral 3 and Ministral 3: Llama with YaRN, whose queries grow a little in each further original context.

use super::llama::{self, Decoder, Llama};
use super::shared::{Config, Net};
use super::{Architecture, Output, Transformer};

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "mistral3",
    in_transformers: &["Ministral3"],
    defaults: r#"{ "head_dim": 128, "rms_norm_eps": 1e-5 }"#,
    configure: |settings| {
        let growth = settings
            .optional(["attention.temperature_scale", "rope_parameters/llama_4_scaling_beta"])?;
        Ok(Box::new(Mistral3 { llama: Llama::read(settings)?, growth: growth.unwrap_or(0.0) }))
    },
};

#[derive(Debug)]
struct Mistral3 {
    llama: Llama,
    growth: f32,
}

impl Transformer for Mistral3 {
    fn config(&self) -> &Config {
        &self.llama.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let config @ Config { rope, head_dim, .. } = self.config();
        let mut of_queries = rope.rotation(net.inputs.context);
        // Within the first such context nothing grows, and the keys' angles serve.
        if net.inputs.context > rope.original_context {
            (of_queries.growth, of_queries.period) = (self.growth, rope.original_context as u32);
        }
        let attention = |net: &mut Net, _, x| {
            let [queries, keys, values] = self.llama.project(net, x)?;
            let heads = [
                net.rotate(queries, of_queries.clone(), *head_dim)?,
                net.rope(keys, rope, *head_dim)?,
                values,
            ];
            llama::attend(net, config, heads)
        };
        Decoder::new(config).run(net, attention, |net, x| self.llama.feed_forward(net, x))
    }
}
