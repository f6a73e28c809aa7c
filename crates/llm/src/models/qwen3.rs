//! Qwen3: Llama, with an RMS norm on each head of the queries and keys.

use graph::Tensor;

use super::llama::{self, KEYS, QUERIES, VALUES};
use super::shared::{Config, Habits, Name, Net};
use super::{Architecture, Transformer};
use crate::Error;

pub(super) const ARCHITECTURE: Architecture = Architecture {
    in_gguf: "qwen3",
    in_transformers: &["Qwen3"],
    configure: |settings| {
        let habits = Habits { head_dim: Some(128), ..Habits::default() };
        Ok(Box::new(Qwen3(Config::read(settings, habits)?)))
    },
};

const QUERY_NORM: Name = ["attn_q_norm", "self_attn.q_norm"];
const KEY_NORM: Name = ["attn_k_norm", "self_attn.k_norm"];

#[derive(Debug)]
struct Qwen3(Config);

impl Transformer for Qwen3 {
    fn max_context(&self) -> usize {
        self.0.max_context
    }

    fn forward(&self, net: &mut Net) -> Result<Tensor<f32>, Error> {
        let Config { heads, kv_heads, head_dim, norm_epsilon, .. } = self.0;
        llama::decoder(net, &self.0, |net, x| {
            let queries = net.linear(x, QUERIES, heads * head_dim)?;
            let keys = net.linear(x, KEYS, kv_heads * head_dim)?;
            let values = net.linear(x, VALUES, kv_heads * head_dim)?;
            let queries = net.rms_norm(queries, QUERY_NORM, head_dim, norm_epsilon)?;
            Ok([queries, net.rms_norm(keys, KEY_NORM, head_dim, norm_epsilon)?, values])
        })
    }
}
