//! Qwen2 and Qwen2.5: Llama, with biases on the queries, keys and values.

use super::llama::{self, Decoder};
use super::shared::{Config, Layers, Net};
use super::{Architecture, Output, Transformer};
use crate::Error;
use crate::files::Settings;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "qwen2",
    in_transformers: &["Qwen2"],
    defaults: r#"{ "use_sliding_window": false, "max_window_layers": 28 }"#,
    configure: |settings| {
        let config = Config { biases: [true, false, false], ..read_config(settings)? };
        Ok(Box::new(Qwen2 { config, inner_width: settings.count(Config::FEED_FORWARD_WIDTH)? }))
    },
};

/// Any window is for the later layers.
pub(super) fn read_config(settings: &Settings) -> Result<Config, Error> {
    let first_sliding = settings.count_or_zero(["", "max_window_layers"])?;
    Config::read(settings)?.with_window(settings, Layers::From(first_sliding))
}

#[derive(Debug)]
struct Qwen2 {
    config: Config,
    inner_width: usize,
}

impl Transformer for Qwen2 {
    fn config(&self) -> &Config {
        &self.config
    }

    fn forward(&self, net: &mut Net) -> Output {
        let config = &self.config;
        let attention = |net: &mut Net, _, x| {
            let heads = llama::project_in_order(net, config, x)?;
            llama::attend_with_rope(net, config, heads)
        };
        Decoder::new(config)
            .run(net, attention, |net, x| llama::swiglu(net, config, x, self.inner_width))
    }
}
