//! The vision transformer, and DINOv2, under the names that transformers gives their weights.

use arrays::{Binary, Curve, Element, Filter, Trace, Unary, Value};
use conv::Geometry;
use pretrained::Tensors;
use serde::Deserialize;

use super::stored;
use crate::Error;

/// What the tensors' shapes do not tell.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Settings {
    model_type: String,
    num_attention_heads: Option<usize>,
    layer_norm_eps: Option<f32>,
    hidden_act: Option<String>,
}

impl Settings {
    pub const MODEL_TYPES: [&str; 2] = ["vit", "dinov2"];

    fn is_dino(&self) -> bool {
        self.model_type == "dinov2"
    }
}

pub(super) struct Transformer<'a> {
    model: &'a str,
    settings: &'a Settings,
    tensors: Tensors,
    /// A model with a head has its own name before those of the other weights.
    prefix: String,
    trace: &'a mut Trace,
}

type Result<T> = std::result::Result<T, Error>;

impl<'a> Transformer<'a> {
    pub fn new(
        model: &'a str,
        settings: &'a Settings,
        tensors: Tensors,
        trace: &'a mut Trace,
    ) -> Self {
        let prefix = format!("{}.", settings.model_type);
        let prefix = if tensors.names().any(|name| name.starts_with(&prefix)) {
            prefix
        } else {
            String::new()
        };
        Self { model, settings, tensors, prefix, trace }
    }

    /// Returns the logits if it has a head, and the features.
    pub fn forward(mut self, image: &Value) -> Result<(Option<Value>, Value)> {
        let mut x = self.embed(image)?;
        for layer in (0..).map(|number| format!("encoder.layer.{number}")) {
            if !self.has(&format!("{layer}.attention.output.dense.weight")) {
                break;
            }
            x = self.block(&layer, &x)?;
        }
        let x = self.norm("layernorm", &x)?;
        let mut features = x.sliced(0, 0, 1, 1)?;

        self.prefix.clear();
        if self.settings.is_dino() && self.has("classifier.weight") {
            let patches = self.trace.mean(&x.sliced(0, 1, 1, x.shape()[0] - 1)?, &[0])?;
            features = self.trace.concat(&[features, patches], 1)?;
        }
        let logits = self
            .has("classifier.weight")
            .then(|| self.linear("classifier", &features))
            .transpose()?;
        // Without any other, the results would be wrong.
        match self
            .tensors
            .names()
            .find(|name| !name.ends_with("mask_token") && !name.contains("pooler."))
        {
            Some(name) => {
                Err(self.unsupported(format!("tensor {name}, for which the model has no place")))
            }
            None => Ok((logits, features)),
        }
    }

    /// A row for the class, and one for each patch.
    fn embed(&mut self, image: &Value) -> Result<Value> {
        let filters = self.weights("embeddings.patch_embeddings.projection.weight")?;
        let patch = filters.shape().last_chunk().copied().unwrap_or_default();
        let patches =
            self.trace.convolve(image, &filters, Geometry::default().with_stride(patch))?;
        let [_, width, rows, columns] = patches.shape()[..] else {
            unreachable!("images have four axes")
        };
        let patches = self.trace.reshape(&patches, &[width, rows * columns])?.swapped(0, 1)?;
        let patches =
            self.with(Binary::Add, &patches, "embeddings.patch_embeddings.projection.bias")?;

        let class = self.weights("embeddings.cls_token")?;
        let class = self.trace.reshape(&class, &[1, width])?;
        let (tokens, positions) =
            (self.trace.concat(&[class, patches], 0)?, self.positions([rows, columns], width)?);
        Ok(self.trace.binary(Binary::Add, &tokens, &positions)?)
    }

    /// Those of the patches were learnt on a square, which is resized to this `grid`.
    fn positions(&mut self, grid: [usize; 2], width: usize) -> Result<Value> {
        let all = self.weights("embeddings.position_embeddings")?;
        let all = self.trace.reshape(&all, &[all.len() / width, width])?;
        let (class, count) = (all.sliced(0, 0, 1, 1)?, all.shape()[0] - 1);
        let (side, mut bicubic) = (count.isqrt(), Filter::default());
        bicubic.cubic = Some(-0.75);
        let mut patches = self.trace.reshape(&all.sliced(0, 1, 1, count)?, &[side, side, width])?;
        for (axis, len) in grid.into_iter().enumerate().filter(|&(_, len)| len != side) {
            let scale = len as f64 / side as f64;
            let sources = (0..len).map(|entry| (entry as f64 + 0.5) / scale - 0.5);
            patches = self.trace.interpolate(&patches, axis, (sources, scale), bicubic)?;
        }
        let patches = self.trace.reshape(&patches, &[grid[0] * grid[1], width])?;
        Ok(self.trace.concat(&[class, patches], 0)?)
    }

    fn block(&mut self, layer: &str, x: &Value) -> Result<Value> {
        let [first, second, up, down] = match self.settings.is_dino() {
            true => ["norm1", "norm2", "mlp.fc1", "mlp.fc2"],
            false => ["layernorm_before", "layernorm_after", "intermediate.dense", "output.dense"],
        }
        .map(|part| format!("{layer}.{part}"));
        let normed = self.norm(&first, x)?;
        let attended = self.attend(&format!("{layer}.attention"), &normed)?;
        let x = self.add_branch(x, attended, &format!("{layer}.layer_scale1.lambda1"))?;

        let normed = self.norm(&second, &x)?;
        let inner = self.linear(&up, &normed)?;
        let curve = match self.settings.hidden_act.as_deref().unwrap_or("gelu") {
            "gelu" => Curve::Gelu,
            "gelu_new" | "gelu_pytorch_tanh" => Curve::GeluByTanh,
            other => {
                return Err(self.unsupported(format!("activation {other}: only gelu can be run")));
            }
        };
        let activated = self.trace.unary(Unary::Curve(curve), &inner)?;
        let branch = self.linear(&down, &activated)?;
        self.add_branch(&x, branch, &format!("{layer}.layer_scale2.lambda1"))
    }

    fn attend(&mut self, name: &str, x: &Value) -> Result<Value> {
        let (shape, heads) = (x.shape(), self.settings.num_attention_heads.unwrap_or(12));
        let depth = shape[1] / heads.max(1);
        let [queries, keys, values] = ["query", "key", "value"].map(|part| {
            let all = self.linear(&format!("{name}.attention.{part}"), x)?;
            Result::Ok(self.trace.reshape(&all, &[shape[0], heads, depth])?.swapped(0, 1)?)
        });
        let products = self.trace.matmul(&queries?, &keys?.swapped(1, 2)?)?;
        let scores = self.trace.with_number(Binary::Divide, &products, (depth as f64).sqrt())?;
        let weights = self.trace.softmax(&scores)?;
        let attended = self.trace.matmul(&weights, &values?)?.swapped(0, 1)?;
        let joined = self.trace.reshape(&attended, &shape)?;
        self.linear(&format!("{name}.output.dense"), &joined)
    }

    fn add_branch(&mut self, x: &Value, branch: Value, scale: &str) -> Result<Value> {
        let branch = if self.settings.is_dino() {
            self.with(Binary::Multiply, &branch, scale)?
        } else {
            branch
        };
        Ok(self.trace.binary(Binary::Add, x, &branch)?)
    }

    fn norm(&mut self, name: &str, x: &Value) -> Result<Value> {
        let usual = if self.settings.is_dino() { 1e-6 } else { 1e-12 };
        let normed = self.trace.layer_norm(x, self.settings.layer_norm_eps.unwrap_or(usual))?;
        let scaled = self.with(Binary::Multiply, &normed, &format!("{name}.weight"))?;
        self.with(Binary::Add, &scaled, &format!("{name}.bias"))
    }

    fn linear(&mut self, name: &str, x: &Value) -> Result<Value> {
        let (weights, bias) = (self.weights(&format!("{name}.weight"))?, format!("{name}.bias"));
        let sums = self.trace.linear(x, &weights)?;
        if self.has(&bias) { self.with(Binary::Add, &sums, &bias) } else { Ok(sums) }
    }

    fn with(&mut self, function: Binary, x: &Value, name: &str) -> Result<Value> {
        let weights = self.weights(name)?;
        Ok(self.trace.binary(function, x, &weights)?)
    }

    fn has(&self, name: &str) -> bool {
        self.tensors.contains(&format!("{}{name}", self.prefix))
    }

    fn weights(&mut self, name: &str) -> Result<Value> {
        let tensor = self.tensors.take(&format!("{}{name}", self.prefix))?;
        let shape = tensor.shape().to_vec();
        Ok(self.trace.constant(&shape, Element::Float, stored::parameter(name, tensor))?)
    }

    fn unsupported(&self, what: String) -> Error {
        Error::Unsupported { model: self.model.into(), what }
    }
}
