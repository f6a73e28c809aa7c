//! The Llama architecture, as graph nodes.

mod attention;
mod loader;
mod rope;

use std::sync::Arc;

use cpu_kernels::Weights;
use graph::{Graph, Rows, Tensor};

pub(crate) use self::loader::Loader;
use crate::Error;
use crate::checkpoint::Config;

const EMBEDDING: &str = "model.embed_tokens.weight";
const FINAL_NORM: &str = "model.norm.weight";
const OUTPUT: &str = "lm_head.weight";

fn layer_tensors(config: &Config, layer: usize) -> [(String, Vec<usize>); 9] {
    let Config { width, feed_forward_width: inner, .. } = *config;
    let (queries, keys) = (config.heads * config.head_dim, config.kv_heads * config.head_dim);
    [
        ("input_layernorm", vec![width]),
        ("self_attn.q_proj", vec![queries, width]),
        ("self_attn.k_proj", vec![keys, width]),
        ("self_attn.v_proj", vec![keys, width]),
        ("self_attn.o_proj", vec![width, queries]),
        ("post_attention_layernorm", vec![width]),
        ("mlp.gate_proj", vec![inner, width]),
        ("mlp.up_proj", vec![inner, width]),
        ("mlp.down_proj", vec![width, inner]),
    ]
    .map(|(part, shape)| (format!("model.layers.{layer}.{part}.weight"), shape))
}

/// The name and the shape of every tensor that the model uses.
pub(crate) fn tensor_shapes(config: &Config) -> impl Iterator<Item = (String, Vec<usize>)> {
    let table = |name: &str| (name.to_owned(), vec![config.vocabulary, config.width]);
    [table(EMBEDDING), (FINAL_NORM.to_owned(), vec![config.width])]
        .into_iter()
        .chain((!config.tied_embeddings).then(|| table(OUTPUT)))
        .chain((0..config.layers).flat_map(|layer| layer_tensors(config, layer)))
}

/// The cost of the output layer for one token, counted in ordinary layers.
pub(crate) fn output_cost(config: &Config) -> f64 {
    let weights = layer_tensors(config, 0).map(|(_, shape)| shape.iter().product::<usize>());
    (config.vocabulary * config.width) as f64 / weights.iter().sum::<usize>() as f64
}

/// Adds the model's parts to a graph, loading their weights as it goes.
pub(crate) struct Llama<'a> {
    graph: &'a mut Graph,
    loader: Loader<'a>,
    config: &'a Config,
    context: usize,
    positions: Tensor<u32>,
    turns: Tensor<f32>,
    embedding: Option<Arc<Weights>>,
}

impl<'a> Llama<'a> {
    /// `positions` holds each row's place in the sequence, which is below `context`.
    pub(crate) fn new(
        graph: &'a mut Graph,
        loader: Loader<'a>,
        config: &'a Config,
        context: usize,
        positions: Tensor<u32>,
    ) -> Self {
        let turns = rope::turns(graph, config, positions);
        Self { graph, loader, config, context, positions, turns, embedding: None }
    }

    pub(crate) fn graph(&mut self) -> &mut Graph {
        self.graph
    }

    pub(crate) fn embed(&mut self, tokens: Tensor<u32>) -> Result<Tensor<f32>, Error> {
        let table = self.embedding()?;
        Ok(self.graph.embed(tokens, table)?)
    }

    /// One layer. All of `x` goes into the cache, but only its last `wanted` rows are computed on.
    pub(crate) fn layer(
        &mut self,
        index: usize,
        x: Tensor<f32>,
        wanted: Rows,
    ) -> Result<Tensor<f32>, Error> {
        let [attention_norm, q, k, v, o, feed_forward_norm, gate, up, down] =
            layer_tensors(self.config, index).map(|(name, _)| name);

        let normed = self.norm(x, &attention_norm)?;
        let qkv = self.graph.linear(normed, self.loader.stacked(&[&q, &k, &v])?)?;
        let cache = attention::Cache::new(self.config, self.context)?;
        let queries = cache.rotate_and_store(self.graph, qkv, self.positions, self.turns);

        let [x, queries] = [x, queries].map(|tensor| self.graph.last_rows(tensor, wanted));
        let positions = self.graph.last_rows(self.positions, wanted);
        let attended = cache.attend(self.graph, queries, positions);
        let x = self.graph.linear_add(attended, self.loader.stacked(&[&o])?, x)?;

        let normed = self.norm(x, &feed_forward_norm)?;
        let weights = self.loader.gated(&gate, &up)?;
        let inner = self.graph.gated_linear(normed, weights, self.config.feed_forward_width)?;
        Ok(self.graph.linear_add(inner, self.loader.stacked(&[&down])?, x)?)
    }

    pub(crate) fn logits(&mut self, x: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        let normed = self.norm(x, FINAL_NORM)?;
        let tied = self.config.tied_embeddings;
        let weights = if tied { self.embedding()? } else { self.loader.stacked(&[OUTPUT])? };
        Ok(self.graph.linear(normed, weights)?)
    }

    fn norm(&mut self, x: Tensor<f32>, gains: &str) -> Result<Tensor<f32>, Error> {
        Ok(self.graph.rms_norm(x, self.loader.vector(gains)?, self.config.norm_epsilon)?)
    }

    fn embedding(&mut self) -> Result<Arc<Weights>, Error> {
        let table = self.embedding.take().map_or_else(|| self.loader.stacked(&[EMBEDDING]), Ok)?;
        Ok(Arc::clone(self.embedding.insert(table)))
    }
}
