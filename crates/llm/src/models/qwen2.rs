//! Qwen2 and Qwen2.5: Llama, with biases on the queries, keys and values.

use graph::Tensor;

use super::llama::{self, KEYS, QUERIES, VALUES};
use super::shared::{Config, Habits, Net};
use super::{Architecture, Transformer};
use crate::Error;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "qwen2",
    in_transformers: &["Qwen2"],
    configure: |settings| {
        let habits = Habits { has_attention_bias: true, ..Habits::default() };
        Ok(Box::new(Qwen2(Config::read(settings, habits)?)))
    },
};

#[derive(Debug)]
struct Qwen2(Config);

impl Transformer for Qwen2 {
    fn max_context(&self) -> usize {
        self.0.max_context
    }

    fn forward(&self, net: &mut Net) -> Result<Tensor<f32>, Error> {
        let Config { heads, kv_heads, head_dim, .. } = self.0;
        llama::decoder(net, &self.0, |net, x| {
            let mut project = |name, heads| net.linear_with_bias(x, name, heads * head_dim);
            Ok([project(QUERIES, heads)?, project(KEYS, kv_heads)?, project(VALUES, kv_heads)?])
        })
    }
}
