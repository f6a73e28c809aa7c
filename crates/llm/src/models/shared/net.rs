//! The layers that a forward pass is written in.

use graph::op::{Gate, Rotation, Scoring};
use graph::{Graph, Parameter, Tensor};

use super::cost::Heads;
use super::{Config, Cost, Inputs, Kept, Rope, Stage, views};
use crate::Error;
use crate::files::Name;

/// Where a forward pass gets its weights, by their names in the files.
pub(crate) trait Find {
    fn is_gguf(&self) -> bool;
    fn has(&self, name: &str) -> bool;
    /// All axes but the last become its rows. Each tensor is asked for once.
    fn take(&mut self, stage: Stage, name: &str, shape: &[usize]) -> Result<Parameter, Error>;
}

type Output = Result<Tensor<f32>, Error>;

/// Adds a model's layers to a graph.
pub(crate) struct Net<'a> {
    pub(in crate::models) graph: &'a mut Graph,
    pub(in crate::models) inputs: Inputs,
    find: &'a mut dyn Find,
    stage: Stage,
    /// What the stage's names begin with.
    prefix: String,
    embedding: Option<Parameter>,
    angles: Vec<(Rotation, Tensor<f32>)>,
    /// By the stages' numbers.
    pub costs: Vec<Cost>,
    /// How the names of tensors begin that the files may hold, though they are not read.
    pub spare: Vec<String>,
}

impl<'a> Net<'a> {
    pub fn new(graph: &'a mut Graph, inputs: Inputs, find: &'a mut dyn Find) -> Self {
        let (prefix, embedding, angles, costs, spare) = Default::default();
        let mut net = Self {
            graph,
            inputs,
            find,
            stage: Stage::Embedding,
            prefix,
            embedding,
            angles,
            costs,
            spare,
        };
        net.enter(Stage::Embedding, String::new());
        net
    }

    /// A few tensors are arranged differently there.
    pub fn is_gguf(&self) -> bool {
        self.find.is_gguf()
    }

    /// By its whole name.
    pub fn tensor(&mut self, name: [&str; 2], shape: &[usize]) -> Result<Parameter, Error> {
        self.take(name, "", shape)
    }

    pub fn weights(&mut self, name: [&str; 2], shape: &[usize]) -> Result<Parameter, Error> {
        self.take(name, ".weight", shape)
    }

    /// Weights that are never rounded on loading.
    pub fn sensitive_weights(&mut self, name: Name, shape: &[usize]) -> Result<Parameter, Error> {
        let whole_name = self.spell(name, ".weight");
        self.cost().sensitive.push(whole_name);
        self.weights(name, shape)
    }

    /// Whether there is a tensor of this whole name. If so, it must be taken.
    pub fn has(&self, name: [&str; 2]) -> bool {
        self.find.has(&self.spell(name, ""))
    }

    /// Lets the files hold tensors whose names begin so.
    pub fn ignore(&mut self, start: [&str; 2]) {
        self.spare.push(self.spell(start, "."));
    }

    /// Each token's row of the table. The first such table may be the output layer too.
    pub fn embed(&mut self, name: Name, vocabulary: usize, width: usize) -> Output {
        let table = self.weights(name, &[vocabulary, width])?;
        self.embedding.get_or_insert_with(|| table.clone());
        Ok(self.graph.look_up(self.inputs.tokens, table)?)
    }

    /// Names are within this layer from now on.
    pub fn enter_layer(&mut self, name: Name, layer: usize) {
        self.enter(Stage::Layer(layer), format!("{}.{layer}.", name[usize::from(!self.is_gguf())]));
    }

    /// Returns the rows of `x` whose logits are wanted.
    pub fn leave_layers(&mut self, x: Tensor<f32>) -> Output {
        self.prefix.clear();
        Ok(self.graph.pick_rows(x, self.inputs.output_rows)?)
    }

    /// The output layer. A `tied` one is the embedding.
    pub fn logits(&mut self, x: Tensor<f32>, name: Name, tied: Option<bool>) -> Output {
        let table = self.embedding.clone().expect("a forward pass begins with its embedding");
        self.enter(Stage::Output, String::new());
        if !tied.unwrap_or_else(|| !self.find.has(&self.spell(name, ".weight"))) {
            return self.linear(x, name, table.rows());
        }
        self.spare.push(self.spell(name, ".weight"));
        self.product(x, table)
    }

    pub fn product(&mut self, x: Tensor<f32>, weights: Parameter) -> Output {
        self.cost().activations += weights.rows() + weights.columns();
        self.cost().multiplications += weights.rows() * weights.columns();
        Ok(self.graph.matmul(x, weights)?)
    }

    pub fn linear(&mut self, x: Tensor<f32>, name: Name, outputs: usize) -> Output {
        self.affine(x, name, outputs, false)
    }

    /// With a bias, if it `has_bias`.
    pub fn affine(&mut self, x: Tensor<f32>, name: Name, outputs: usize, has_bias: bool) -> Output {
        self.reordered_affine(x, name, (outputs, has_bias), None)
    }

    /// Like [`Net::affine`], where GGUF has reordered each head so that RoPE's pairs are neighbours.
    pub fn affine_for_rope(
        &mut self,
        x: Tensor<f32>,
        name: Name,
        [heads, head_dim]: [usize; 2],
        has_bias: bool,
    ) -> Output {
        self.reordered_affine(
            x,
            name,
            (heads * head_dim, has_bias),
            self.is_gguf().then_some(head_dim),
        )
    }

    pub fn add_bias(&mut self, x: Tensor<f32>, name: Name) -> Output {
        let bias = self.take(name, ".bias", &[x.columns()])?;
        Ok(self.graph.add_bias(x, bias)?)
    }

    /// Of each run of `len` columns: the whole row, or each head.
    pub fn rms_norm(&mut self, x: Tensor<f32>, name: Name, len: usize, epsilon: f32) -> Output {
        let gains = self.weights(name, &[len])?;
        Ok(self.graph.rms_norm_by(x, gains, epsilon)?)
    }

    /// Likewise, where transformers stores each gain less 1.
    pub fn centred_rms_norm(
        &mut self,
        x: Tensor<f32>,
        name: Name,
        len: usize,
        epsilon: f32,
    ) -> Output {
        let (stored, offset) = (self.weights(name, &[len])?, f32::from(!self.is_gguf()));
        let gains = views::changed(&stored, len, move |all, at| all[at] + offset);
        Ok(self.graph.rms_norm_by(x, gains, epsilon)?)
    }

    pub fn rope(&mut self, x: Tensor<f32>, rope: &Rope, head_dim: usize) -> Output {
        self.rotate(x, rope.rotation(self.inputs.context), head_dim)
    }

    pub fn rotate(&mut self, x: Tensor<f32>, rotation: Rotation, head_dim: usize) -> Output {
        let known =
            self.angles.iter().find(|(other, _)| *other == rotation).map(|&(_, angles)| angles);
        let angles = known.unwrap_or_else(|| {
            // All layers share them, and each rank computes its own.
            self.graph.set_stage(None);
            let angles = self.graph.rope_angles_of(self.inputs.paging, rotation.clone());
            self.graph.set_stage(Some(self.stage.number()));
            self.angles.push((rotation, angles));
            angles
        });
        Ok(self.graph.partial_rope(x, angles, head_dim)?)
    }

    /// Of the queries, keys and values, with the current layer's window.
    pub fn attention(
        &mut self,
        heads: [Tensor<f32>; 3],
        config: &Config,
        sinks: Option<Parameter>,
    ) -> Output {
        let Stage::Layer(layer) = self.stage else { unreachable!("attention is within a layer") };
        let (dim, mut scoring) = (config.head_dim, Scoring::usual(config.head_dim));
        (scoring.scale, scoring.window, scoring.sinks) =
            (config.attention_scale, config.window_of(layer), sinks);
        let [queries, kv] = [0, 1].map(|at| heads[at].columns() / dim);
        self.count_heads([queries, kv, dim], scoring.window.map_or(Kept::All, Kept::Window));
        let paging = scoring.window.and(self.inputs.window_paging).unwrap_or(self.inputs.paging);
        Ok(self.graph.attention_with(heads, dim, paging, scoring)?)
    }

    /// Tells the plan of attention, or of what stands in its place.
    pub fn count_heads(&mut self, [queries, kv, dim]: [usize; 3], kept: Kept) {
        self.cost().attentions.push(Heads { queries, kv, dim, kept });
        self.cost().factors.push(queries * dim);
    }

    /// `down(gate(gates(x), values(x)))`.
    pub fn feed_forward(
        &mut self,
        x: Tensor<f32>,
        [gates, values, down]: [Name; 3],
        (gate, inner_width): (Gate, usize),
        has_bias: bool,
    ) -> Output {
        let (gates, values) = (
            self.affine(x, gates, inner_width, has_bias)?,
            self.affine(x, values, inner_width, has_bias)?,
        );
        let inner = self.gated(gate, gates, values)?;
        self.affine(inner, down, x.columns(), has_bias)
    }

    /// For a result that a product takes.
    pub fn gated(&mut self, gate: Gate, gates: Tensor<f32>, values: Tensor<f32>) -> Output {
        self.cost().factors.push(values.columns());
        Ok(self.graph.gated(gate, gates, values)?)
    }

    pub fn add(&mut self, a: Tensor<f32>, b: Tensor<f32>) -> Output {
        self.cost().residuals.push(a.columns());
        Ok(self.graph.add(a, b)?)
    }

    pub(super) fn cost(&mut self) -> &mut Cost {
        &mut self.costs[self.stage.number()]
    }

    fn reordered_affine(
        &mut self,
        x: Tensor<f32>,
        name: Name,
        (outputs, has_bias): (usize, bool),
        paired: Option<usize>,
    ) -> Output {
        let source = |head: usize| {
            move |at: usize| at / head * head + at % (head / 2) * 2 + at % head / (head / 2)
        };
        let stored = self.weights(name, &[outputs, x.columns()])?;
        let product = self.product(
            x,
            paired.map_or(stored.clone(), |head| views::rows(&stored, outputs, source(head))),
        )?;
        if !has_bias {
            return Ok(product);
        }
        let stored = self.take(name, ".bias", &[outputs])?;
        let reordered = paired
            .map(source)
            .map(|source| views::changed(&stored, outputs, move |all, at| all[source(at)]));
        Ok(self.graph.add_bias(product, reordered.unwrap_or(stored))?)
    }

    fn enter(&mut self, stage: Stage, prefix: String) {
        (self.stage, self.prefix) = (stage, prefix);
        self.graph.set_stage(Some(stage.number()));
        self.costs.resize(self.costs.len().max(stage.number() + 1), Cost::default());
    }

    fn spell(&self, name: [&str; 2], end: &str) -> String {
        format!("{}{}{end}", self.prefix, name[usize::from(!self.is_gguf())])
    }

    fn take(&mut self, name: [&str; 2], end: &str, shape: &[usize]) -> Result<Parameter, Error> {
        let name = self.spell(name, end);
        let parameter = self.find.take(self.stage, &name, shape)?;
        self.cost().tensors.push(name);
        Ok(parameter)
    }
}
