//! SmolLM3: Llama, with no RoPE in every fourth layer.

use super::llama::{self, Decoder, Llama};
use super::shared::{Config, Layers, Net};
use super::{Architecture, Output, Transformer};
use crate::files::Name;

/// In spite of its name, transformers' list has a 1 for each layer that has RoPE.
const WITH_ROPE: Name = ["attention.rope_pattern", "no_rope_layers"];

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "smollm3",
    in_transformers: &["SmolLM3"],
    defaults: r#"{ "rope_theta": 2e6, "use_sliding_window": false, "tie_word_embeddings": true }"#,
    configure: |settings| {
        let llama = Llama::read(settings)?;
        let with_rope = match settings.optional::<Vec<serde_json::Value>>(WITH_ROPE)? {
            Some(all) => {
                let listed = all.iter().map(|it| *it == true || *it == 1).collect();
                Layers::listed(settings, WITH_ROPE, listed, llama.config.layers)?
            }
            None => Layers::AllButEvery(
                settings.optional_count(["", "no_rope_layer_interval"])?.unwrap_or(4),
            ),
        };
        Ok(Box::new(SmolLm3 { llama, with_rope }))
    },
};

#[derive(Debug)]
struct SmolLm3 {
    llama: Llama,
    with_rope: Layers,
}

impl Transformer for SmolLm3 {
    fn config(&self) -> &Config {
        &self.llama.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let attention = |net: &mut Net, layer, x| {
            let attend =
                if self.with_rope.has(layer) { llama::attend_with_rope } else { llama::attend };
            let heads = self.llama.project(net, x)?;
            attend(net, self.config(), heads)
        };
        Decoder::new(self.config()).run(net, attention, |net, x| self.llama.feed_forward(net, x))
    }
}
