//! The layers that a forward pass is written in.

use graph::{Graph, Paging, Parameter, Tensor};

use super::rope::Rope;
use crate::Error;
use crate::files::Wanted;

/// A layer's name in GGUF, and in transformers.
pub(crate) type Name = [&'static str; 2];

/// The part of a model that goes to one rank, or to one team of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Embedding,
    Output,
    /// The last also has the final norm.
    Layer(usize),
}

impl Stage {
    /// As a graph numbers it.
    pub fn of_number(number: usize) -> Self {
        match number {
            0 => Self::Embedding,
            1 => Self::Output,
            _ => Self::Layer(number - 2),
        }
    }

    pub fn number(self) -> usize {
        match self {
            Self::Embedding => 0,
            Self::Output => 1,
            Self::Layer(layer) => layer + 2,
        }
    }
}

/// What a batch gives the graph.
#[derive(Clone, Copy)]
pub(crate) struct Inputs {
    pub tokens: Tensor<u32>,
    pub paging: Paging,
    /// The rows whose logits are wanted.
    pub output_rows: Tensor<u32>,
}

impl Inputs {
    /// For batches of up to so many `rows`, and a KV cache of so many `pages`.
    pub fn new(graph: &mut Graph, [rows, sequences, context, pages]: [usize; 4]) -> Self {
        let [batch, outputs, sequences] = [rows, rows, sequences].map(|most| graph.rows(most));
        let (tokens, paging) =
            (graph.input(batch, 1), graph.paging(batch, sequences, context, pages));
        Self { tokens, paging, output_rows: graph.input(outputs, 1) }
    }
}

/// What a stage needs of memory, time and links.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cost {
    /// By their names in GGUF. A tied output layer has none.
    pub tensors: Vec<String>,
    pub attentions: Vec<Heads>,
    /// The inputs and outputs of its products, for one row.
    pub activations: usize,
    /// In its products, for one row.
    pub multiplications: usize,
    /// The columns of each tensor that a norm needs whole, and of each that only a product does.
    pub residuals: Vec<usize>,
    pub factors: Vec<usize>,
}

/// Of one attention, with its KV cache.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Heads {
    pub queries: usize,
    pub kv: usize,
    pub dim: usize,
}

/// Adds a model's layers to a graph.
pub(crate) struct Net<'a> {
    graph: &'a mut Graph,
    inputs: Inputs,
    find: &'a mut dyn FnMut(Stage, Wanted) -> Result<Parameter, Error>,
    stage: Stage,
    /// What the stage's names begin with.
    prefixes: [String; 2],
    embedding: Option<Parameter>,
    angles: Vec<(Rope, Tensor<f32>)>,
    /// By the stages' numbers.
    pub costs: Vec<Cost>,
    /// Tensors that the files may hold, though they are not read.
    pub spare: Vec<String>,
}

impl<'a> Net<'a> {
    pub fn new(
        graph: &'a mut Graph,
        inputs: Inputs,
        find: &'a mut dyn FnMut(Stage, Wanted) -> Result<Parameter, Error>,
    ) -> Self {
        let (prefixes, embedding, angles, costs, spare) = Default::default();
        let mut net = Self {
            graph,
            inputs,
            find,
            stage: Stage::Embedding,
            prefixes,
            embedding,
            angles,
            costs,
            spare,
        };
        net.enter(Stage::Embedding, Default::default());
        net
    }

    /// Each token's row of the table.
    pub fn embed(
        &mut self,
        name: Name,
        vocabulary: usize,
        width: usize,
    ) -> Result<Tensor<f32>, Error> {
        let table = self.parameter(name, "weight", vec![vocabulary, width], None)?;
        Ok(self.graph.look_up(self.inputs.tokens, self.embedding.insert(table).clone())?)
    }

    /// Names are within this layer from now on.
    pub fn enter_layer(&mut self, name: Name, layer: usize) {
        self.enter(Stage::Layer(layer), name.map(|name| format!("{name}.{layer}.")));
    }

    /// Returns the rows of `x` whose logits are wanted.
    pub fn leave_layers(&mut self, x: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        self.prefixes = Default::default();
        Ok(self.graph.pick_rows(x, self.inputs.output_rows)?)
    }

    /// The output layer. A `tied` one is the embedding.
    pub fn logits(&mut self, x: Tensor<f32>, name: Name, tied: bool) -> Result<Tensor<f32>, Error> {
        let table = self.embedding.clone().expect("a forward pass begins with its embedding");
        self.enter(Stage::Output, Default::default());
        if !tied {
            return self.linear(x, name, table.rows());
        }
        self.spare.extend(name.map(|name| format!("{name}.weight")));
        self.product(x, table)
    }

    pub fn linear(
        &mut self,
        x: Tensor<f32>,
        name: Name,
        outputs: usize,
    ) -> Result<Tensor<f32>, Error> {
        let weights = self.parameter(name, "weight", vec![outputs, x.columns()], None)?;
        self.product(x, weights)
    }

    pub fn linear_with_bias(
        &mut self,
        x: Tensor<f32>,
        name: Name,
        outputs: usize,
    ) -> Result<Tensor<f32>, Error> {
        let product = self.linear(x, name, outputs)?;
        let bias = self.parameter(name, "bias", vec![outputs], None)?;
        Ok(self.graph.add_bias(product, bias)?)
    }

    /// Like [`Net::linear`], where GGUF has reordered each head so that RoPE's pairs are neighbours.
    pub fn linear_for_rope(
        &mut self,
        x: Tensor<f32>,
        name: Name,
        heads: usize,
        head_dim: usize,
    ) -> Result<Tensor<f32>, Error> {
        let shape = vec![heads * head_dim, x.columns()];
        let weights = self.parameter(name, "weight", shape, Some(head_dim))?;
        self.product(x, weights)
    }

    /// Of each run of `len` columns: the whole row, or each head.
    pub fn rms_norm(
        &mut self,
        x: Tensor<f32>,
        name: Name,
        len: usize,
        epsilon: f32,
    ) -> Result<Tensor<f32>, Error> {
        let gains = self.parameter(name, "weight", vec![len], None)?;
        Ok(self.graph.rms_norm_by(x, gains, epsilon)?)
    }

    pub fn rope(&mut self, x: Tensor<f32>, rope: &Rope) -> Result<Tensor<f32>, Error> {
        let known = self.angles.iter().find(|(other, _)| other == rope).map(|&(_, angles)| angles);
        let angles = known.unwrap_or_else(|| {
            // All layers share them, and each rank computes its own.
            self.graph.set_stage(None);
            let angles = self.graph.rope_angles(self.inputs.paging, &rope.frequencies());
            self.graph.set_stage(Some(self.stage.number()));
            self.angles.push((rope.clone(), angles));
            angles
        });
        Ok(self.graph.rope(x, angles)?)
    }

    /// Of the queries, keys and values, over a KV cache of its own.
    pub fn attention(
        &mut self,
        heads: [Tensor<f32>; 3],
        head_dim: usize,
    ) -> Result<Tensor<f32>, Error> {
        let [queries, kv] = [0, 1].map(|at| heads[at].columns() / head_dim);
        self.cost().attentions.push(Heads { queries, kv, dim: head_dim });
        self.cost().factors.push(heads[0].columns());
        Ok(self.graph.attention(heads, head_dim, self.inputs.paging)?)
    }

    /// `down(silu(gate(x)) * up(x))`.
    pub fn swiglu_feed_forward(
        &mut self,
        x: Tensor<f32>,
        [gate, up, down]: [Name; 3],
        inner_width: usize,
    ) -> Result<Tensor<f32>, Error> {
        let (gates, values) =
            (self.linear(x, gate, inner_width)?, self.linear(x, up, inner_width)?);
        let inner = self.graph.swiglu(gates, values)?;
        self.cost().factors.push(inner_width);
        self.linear(inner, down, x.columns())
    }

    pub fn add(&mut self, a: Tensor<f32>, b: Tensor<f32>) -> Result<Tensor<f32>, Error> {
        self.cost().residuals.push(a.columns());
        Ok(self.graph.add(a, b)?)
    }

    fn enter(&mut self, stage: Stage, prefixes: [String; 2]) {
        (self.stage, self.prefixes) = (stage, prefixes);
        self.graph.set_stage(Some(stage.number()));
        self.costs.resize(self.costs.len().max(stage.number() + 1), Cost::default());
    }

    fn cost(&mut self) -> &mut Cost {
        &mut self.costs[self.stage.number()]
    }

    fn product(&mut self, x: Tensor<f32>, weights: Parameter) -> Result<Tensor<f32>, Error> {
        self.cost().activations += weights.rows() + weights.columns();
        self.cost().multiplications += weights.rows() * weights.columns();
        Ok(self.graph.matmul(x, weights)?)
    }

    fn parameter(
        &mut self,
        name: Name,
        part: &str,
        shape: Vec<usize>,
        paired: Option<usize>,
    ) -> Result<Parameter, Error> {
        let [name, in_transformers] =
            [0, 1].map(|at| format!("{}{}.{part}", self.prefixes[at], name[at]));
        self.cost().tensors.push(name.clone());
        (self.find)(self.stage, Wanted { name, in_transformers, shape, paired })
    }
}
