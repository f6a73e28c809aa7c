//! The Llama architecture and its near relatives, as graph nodes.

mod attention;
mod loader;
mod rope;
mod tensors;

use std::sync::Arc;

use cpu_kernels::Weights;
use graph::{Graph, Tensor};

use self::attention::{Cache, Projection};
pub(crate) use self::loader::Loader;
use self::tensors::FINAL_NORM;
pub(crate) use self::tensors::{EMBEDDING, Formats, OUTPUT, Wanted, output_cost, wanted_tensors};
use crate::Error;
use crate::checkpoint::{Config, Family};

/// Adds the model's parts to a graph, loading their weights as it goes.
pub(crate) struct Llama<'a> {
    graph: &'a mut Graph,
    loader: Loader<'a>,
    config: &'a Config,
    slots: usize,
    context: usize,
    places: Tensor<u32>,
    turns: Tensor<f32>,
    embedding: Option<Arc<Weights>>,
}

impl<'a> Llama<'a> {
    /// `places` holds each row's slot and its position, which are below `slots` and `context`.
    pub(crate) fn new(
        graph: &'a mut Graph,
        loader: Loader<'a>,
        config: &'a Config,
        [slots, context]: [usize; 2],
        places: Tensor<u32>,
    ) -> Self {
        let turns = rope::turns(graph, config, places);
        Self { graph, loader, config, slots, context, places, turns, embedding: None }
    }

    pub(crate) fn graph(&mut self) -> &mut Graph {
        self.graph
    }

    pub(crate) fn embed(&mut self, tokens: Tensor<u32>) -> Result<Tensor<f32>, Error> {
        let table = self.embedding()?;
        Ok(self.graph.embed(tokens, table)?)
    }

    /// One layer. All of `x` goes into the cache, but with `picks` only those rows are computed on.
    pub(crate) fn layer(
        &mut self,
        index: usize,
        mut x: Tensor<f32>,
        picks: Option<Tensor<u32>>,
    ) -> Result<Tensor<f32>, Error> {
        let weight = |part: &str| format!("blk.{index}.{part}.weight");

        let normed = self.norm(x, &weight("attn_norm"))?;
        let (qkv, mut places) = (self.project(index, normed)?, self.places);
        let cache = Cache::new(self.config, self.slots, self.context)?;
        let mut queries = cache.rotate_and_store(self.graph, qkv, places, self.turns);
        if let Some(picks) = picks {
            x = self.graph.pick_rows(x, picks)?;
            queries = self.graph.pick_rows(queries, picks)?;
            places = self.graph.pick_rows(places, picks)?;
        }
        let attended = cache.attend(self.graph, queries, places);
        let x =
            self.graph.linear_add(attended, self.loader.stacked(&[weight("attn_output")])?, x)?;

        let normed = self.norm(x, &weight("ffn_norm"))?;
        let inner = self.gated(normed, [weight("ffn_gate"), weight("ffn_up")])?;
        Ok(self.graph.linear_add(inner, self.loader.stacked(&[weight("ffn_down")])?, x)?)
    }

    pub(crate) fn logits(&mut self, x: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        let normed = self.norm(x, FINAL_NORM)?;
        let tied = self.config.tied_embeddings;
        let weights =
            if tied { self.embedding()? } else { self.loader.stacked(&[OUTPUT.into()])? };
        Ok(self.graph.linear(normed, weights)?)
    }

    /// The queries, keys and values. Neighbours of one format share a product.
    fn project(&mut self, index: usize, x: Tensor<f32>) -> Result<[Projection; 3], Error> {
        let names = ["q", "k", "v"].map(|part| format!("blk.{index}.attn_{part}.weight"));
        let (formats, mut columns) = (self.loader.formats(), Vec::new());
        for names in names.chunk_by(|a, b| formats.of(a) == formats.of(b)) {
            let (product, mut first) = (self.graph.linear(x, self.loader.stacked(names)?)?, 0);
            for name in names {
                columns.push((product, first));
                first += formats.checkpoint.tensor(name).shape()[0];
            }
        }
        let Config { family, norm_epsilon, .. } = *self.config;
        let projection = |at: usize, part: &str| -> Result<_, Error> {
            let vector = |suffix| self.loader.vector(&format!("blk.{index}.attn_{part}{suffix}"));
            let bias = (family == Family::Qwen2).then(|| vector(".bias")).transpose()?;
            let gains = (family == Family::Qwen3 && part != "v").then(|| vector("_norm.weight"));
            let (norm, (product, first_column)) =
                (gains.transpose()?.zip(Some(norm_epsilon)), columns[at]);
            Ok(Projection { product, first_column, bias, norm })
        };
        Ok([projection(0, "q")?, projection(1, "k")?, projection(2, "v")?])
    }

    fn gated(&mut self, x: Tensor<f32>, names: [String; 2]) -> Result<Tensor<f32>, Error> {
        let formats = self.loader.formats();
        if formats.of(&names[0]) == formats.of(&names[1]) {
            return Ok(self.graph.gated_linear(
                x,
                self.loader.gated(&names)?,
                self.config.feed_forward_width,
            )?);
        }
        let gates = self.graph.linear(x, self.loader.stacked(&names[..1])?)?;
        let values = self.graph.linear(x, self.loader.stacked(&names[1..])?)?;
        Ok(self.graph.swiglu(gates, values)?)
    }

    fn norm(&mut self, x: Tensor<f32>, gains: &str) -> Result<Tensor<f32>, Error> {
        Ok(self.graph.rms_norm(x, self.loader.vector(gains)?, self.config.norm_epsilon)?)
    }

    fn embedding(&mut self) -> Result<Arc<Weights>, Error> {
        let table =
            self.embedding.take().map_or_else(|| self.loader.stacked(&[EMBEDDING.into()]), Ok)?;
        Ok(Arc::clone(self.embedding.insert(table)))
    }
}
