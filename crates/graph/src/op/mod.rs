//! Operations, as data that passes rewrite and devices run.
//!
//! Each variant of [`Op`] names its inputs, in their order. Unless it says otherwise, they hold
//! `f32`, and a row of the output depends only on that row of each input.

mod experts;
mod recurrent;

use std::fmt;
use std::sync::Arc;

use comm::{Rank, Tag};
use conv::{Activation, Geometry, Layer, Pooling, Shape, TensorShape};
pub use cpu_kernels::Gate;
use cpu_kernels::{Isa, WeightFormat, Weights};
use sched::Pool;

pub use self::experts::{Experts, Routing};
pub use self::recurrent::{CausalConvolution, DeltaRule};
use crate::array::{ArrayOp, Curve};
use crate::cpu::Packer;
use crate::host::Kernel;
use crate::{Error, Parameter};

/// What a node does.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Op {
    /// Filled by the caller.
    Input,
    /// A closure of the caller's, which runs on the host.
    Host(Closure),
    /// `x`, to another rank. It has no output.
    Send(Channel),
    /// From another rank.
    Receive(Channel),
    /// `x`, which is on another device.
    Copy,

    /// `ids` (u32): those rows of the matrix.
    Embed(Matrix),
    /// `x`, and the residual if there is one: `x · weightsᵀ`. Only the CPU is given an `x` that comes
    /// from [`Op::Round`].
    MatMul(MatMul),
    /// `x`: in bytes (as u32), as a product with quantized weights on the CPU would round it.
    Round,
    /// `scores`: the experts that they choose.
    Route(Routing),
    /// `x`, `routes`. Only the CPU is given an `x` that comes from [`Op::Round`].
    Experts(Experts),
    /// `x`.
    RmsNorm(Norm),
    /// `positions` ([`Paging`](crate::Paging)'s): the cosines, then the sines, of each position
    /// times the frequencies.
    RopeAngles(Rotation),
    /// `x`, `angles`: the rotary position embedding of each head of this length. Its first columns turn,
    /// as many as the angles have, and their two halves make the pairs.
    Rope(usize),
    /// `queries`, `keys`, `values`, `positions`, `page_tables`, and the `angles` if it has RoPE.
    /// Writes the keys and values to the KV cache, row after row. Its output is the queries, so
    /// whatever reads that finds the cache up to date.
    StoreKv(StoreKv),
    /// `queries`, `positions`, `page_tables`: causal grouped-query attention over the KV cache.
    Attention(Attention),
    /// `x`, `moves` ([`States`](crate::States)'s).
    CausalConvolution(CausalConvolution),
    /// `queries`, `keys`, `values`, `decays`, `strengths`, `moves`.
    DeltaRule(DeltaRule),

    /// `x`, `y`.
    Add,
    /// `x`: adds one number to each channel.
    Bias(Parameter),
    /// `x`.
    Relu,
    /// `gates`, `values`. One column of gates serves all the values.
    Gated(Gate),
    /// `x`: times this.
    Scale(f32),
    /// `x`: `cap * tanh(x / cap)`.
    SoftCap(f32),

    /// `x`: its columns from this one on.
    Columns(usize),
    /// `x`: a row is a matrix of so many rows and columns of equal runs of values, which is transposed.
    Shuffle([usize; 2]),
    /// Any number of tensors of one type: their columns side by side.
    Concat,
    /// `x` (of either type), `indices` (u32): those rows of `x`.
    Gather,
    /// `x` (of either type): its last rows.
    LastRows,

    /// `images`, and the residual if there is one.
    Convolution(Convolution),
    /// `images`.
    MaxPool(Pooling),
    /// `images`: the mean of each channel.
    GlobalAveragePool,

    /// Those of its operands that are no constants.
    Array(ArrayOp),
}

impl Op {
    /// As listings have it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Host(_) => "host",
            Self::Send(_) => "send",
            Self::Receive(_) => "receive",
            Self::Copy => "copy",
            Self::Embed(_) => "embed",
            Self::MatMul(_) => "matmul",
            Self::Round => "round",
            Self::RmsNorm(_) => "rms_norm",
            Self::RopeAngles(_) => "rope_angles",
            Self::Rope(_) => "rope",
            Self::Route(_) => "route",
            Self::Experts(_) => "experts",
            Self::CausalConvolution(_) => "causal_convolution",
            Self::DeltaRule(_) => "delta_rule",
            Self::StoreKv(_) => "store_kv",
            Self::Attention(_) => "attention",
            Self::Add => "add",
            Self::Bias(_) => "bias",
            Self::Relu => "relu",
            Self::Gated(_) => "gated",
            Self::Scale(_) => "scale",
            Self::SoftCap(_) => "soft_cap",
            Self::Shuffle(_) => "shuffle",
            Self::Columns(_) => "columns",
            Self::Concat => "concat",
            Self::Gather => "gather",
            Self::LastRows => "last_rows",
            Self::Convolution(_) => "convolution",
            Self::MaxPool(_) => "max_pool",
            Self::GlobalAveragePool => "global_average_pool",
            Self::Array(array) => array.function.name(),
        }
    }

    /// Whether it keeps something from run to run, so that it cannot be computed in a second place.
    pub(crate) fn has_state(&self) -> bool {
        matches!(
            self,
            Self::StoreKv(_) | Self::Attention(_) | Self::CausalConvolution(_) | Self::DeltaRule(_)
        )
    }

    /// That of its weights, if its first input is multiplied with them.
    pub(crate) fn product_format(&self) -> Option<WeightFormat> {
        match self {
            Self::MatMul(matmul) => Some(matmul.weights.format()),
            Self::Experts(experts) => Some(experts.format()),
            _ => None,
        }
    }

    /// Whether it moves a tensor, and so is no device's work.
    pub(crate) fn is_transfer(&self) -> bool {
        matches!(self, Self::Input | Self::Send(_) | Self::Receive(_) | Self::Copy)
    }
}

/// What [`Graph::compute`](crate::Graph::compute) was given.
#[derive(Clone)]
pub struct Closure(pub(crate) Kernel);

impl fmt::Debug for Closure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Closure")
    }
}

/// The other end of a send or a receive.
#[derive(Clone, Copy, Debug)]
pub struct Channel {
    pub(crate) peer: Rank,
    pub(crate) tag: Tag<u32>,
}

/// The weights of a product: a row for each output, and a column for each input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Matrix {
    /// The rows of these, one after another. They have one format, and there is at least one.
    Stacked(Vec<Parameter>),
    /// Already packed for the CPU. Those of a gated product are laid out as
    /// [`Graph::gated_linear`](crate::Graph::gated_linear) says.
    Packed(Arc<Weights>),
}

impl Matrix {
    /// The format on a device.
    pub fn format(&self) -> WeightFormat {
        match self {
            Self::Stacked(parts) => parts[0].format(),
            Self::Packed(weights) => weights.format(),
        }
    }

    /// Its rows and its columns.
    pub fn shape(&self) -> [usize; 2] {
        match self {
            Self::Stacked(parts) => [parts.iter().map(Parameter::rows).sum(), parts[0].columns()],
            Self::Packed(weights) => [weights.rows(), weights.columns()],
        }
    }

    /// Whether one copy on a device can serve both, as for tied embeddings.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stacked(own), Self::Stacked(other)) => {
                own.len() == other.len() && own.iter().zip(other).all(|(a, b)| a.is_same_as(b))
            }
            (Self::Packed(own), Self::Packed(other)) => Arc::ptr_eq(own, other),
            _ => false,
        }
    }

    /// Reads it, and rounds it to its format, into memory of its own. If it is `gated`, its rows
    /// are laid out as [`Graph::gated_linear`](crate::Graph::gated_linear) says.
    pub fn read(&self, gated: bool, isa: Isa, pool: &mut Pool) -> Result<Arc<Weights>, Error> {
        Packer::new(isa, pool).pack(self, gated, pool)
    }
}

/// A product with weights: a GEMM, or for one row a GEMV.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MatMul {
    /// With a `gate`, the gates and then the values.
    pub weights: Matrix,
    /// What a gate and its value make. Such a product has no epilogue.
    pub gate: Option<Gate>,
    /// What follows.
    pub epilogue: Epilogue,
}

impl MatMul {
    /// Its weights, if a convolution can do its work.
    pub(crate) fn filters(&self) -> Option<&Parameter> {
        let Matrix::Stacked(parts) = &self.weights else { return None };
        let is_plain = self.gate.is_none() && self.weights.format() == WeightFormat::F32;
        parts.first().filter(|_| is_plain && parts.len() == 1)
    }

    /// That convolution, whose window is a whole image of the `input`.
    pub(crate) fn as_convolution(&self, input: TensorShape) -> Result<Convolution, Error> {
        let filters = self.filters().expect("only such a product is claimed").clone();
        let window = [filters.rows(), input.channels, input.height, input.width];
        let shape = Shape::new(input, window, Geometry::default())?;
        Ok(Convolution { shape, filters, epilogue: self.epilogue.clone(), is_gated: false })
    }
}

/// What is done to the sums of a product or a convolution: `activation(sum + bias + residual)`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Epilogue {
    /// None, or end to end one number for each channel.
    pub bias: Vec<Parameter>,
    /// Whether the node's second input is added.
    pub residual: bool,
    /// What comes last.
    pub activation: Activation,
    /// Or this does. Only the CPU has it, so it is set once a node has been placed there.
    pub(crate) curve: Option<Curve>,
}

impl Epilogue {
    /// The bias as one vector, which is empty if there is none.
    pub fn read_bias(&self) -> Result<Vec<f32>, Error> {
        let parts: Result<Vec<_>, _> = self.bias.iter().map(Parameter::read_all).collect();
        Ok(parts?.concat())
    }

    /// Whether nothing follows the bias.
    pub(crate) fn ends_at_bias(&self) -> bool {
        !self.residual && self.activation == Activation::Identity
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bias.is_empty() && self.ends_at_bias()
    }
}

/// Divides each run of as many columns as there are gains by its root mean square.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Norm {
    /// They multiply the result.
    pub gains: Parameter,
    /// Added to the mean square.
    pub epsilon: f32,
}

/// How far RoPE turns each pair, and how it stretches them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rotation {
    /// For each pair, in radians for a position.
    pub frequencies: Arc<[f64]>,
    /// A factor of the cosines and sines.
    pub amplitude: f32,
    /// A further factor is `1 + growth * ln(1 + position / period)`, in whole periods.
    pub growth: f32,
    /// At least 1.
    pub period: u32,
}

impl Rotation {
    /// One that stretches nothing.
    pub fn new(frequencies: &[f64]) -> Self {
        Self { frequencies: frequencies.into(), amplitude: 1.0, growth: 0.0, period: 1 }
    }

    pub(crate) fn amplitude_at(&self, position: u32) -> f64 {
        f64::from(self.amplitude)
            * (1.0 + f64::from(self.growth) * f64::from(position / self.period).ln_1p())
    }
}

/// How queries weigh the positions of their sequence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scoring {
    /// Of the product of a query and a key. It is positive.
    pub scale: f32,
    /// A query sees at most so many positions, its own among them. Pages before those are not read.
    pub window: Option<usize>,
    /// For each head of queries a further score, which takes its share of the softmax and has no value.
    pub sinks: Option<Parameter>,
}

impl Scoring {
    /// With no window and no sinks.
    pub fn usual(head_dim: usize) -> Self {
        Self { scale: 1.0 / (head_dim as f32).sqrt(), window: None, sinks: None }
    }
}

/// A read of a KV cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attention {
    /// Which.
    pub cache: KvCache,
    /// How.
    pub scoring: Scoring,
}

/// One attention layer's KV cache, which lives on its nodes' device from run to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KvCache {
    /// Tells the caches of a graph apart.
    pub id: usize,
    /// The number of heads of keys and of values.
    pub heads: usize,
    /// The length of each.
    pub head_dim: usize,
    /// The number of pages.
    pub pages: usize,
}

/// A write to a KV cache, with the steps before it that were fused into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreKv {
    /// Where it writes.
    pub cache: KvCache,
    /// For the queries, the keys and the values: their first column in their input.
    pub first_columns: [usize; 3],
    /// Likewise: the norm that each head then takes.
    pub norms: [Option<Norm>; 3],
    /// Whether the queries and keys then take RoPE.
    pub rope: bool,
}

impl StoreKv {
    /// Whether nothing has been fused into it.
    pub(crate) fn is_plain(&self) -> bool {
        self.first_columns == [0; 3] && self.norms.iter().all(Option::is_none) && !self.rope
    }
}

/// A two-dimensional convolution.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Convolution {
    /// For a batch of as many images as the node can have.
    pub shape: Shape,
    /// A row for each filter, in CRS order.
    pub filters: Parameter,
    /// What follows.
    pub epilogue: Epilogue,
    /// Whether the node's last input has a factor for each channel of its first. Only the CPU is given that.
    pub(crate) is_gated: bool,
}

impl Convolution {
    /// Reads the weights, and lends them to `plan` as a layer.
    pub fn with_layer<T>(
        &self,
        plan: impl FnOnce(&Layer) -> Result<T, conv::Error>,
    ) -> Result<T, Error> {
        let (filters, bias) = (self.filters.read_all()?, self.epilogue.read_bias()?);
        let layer = Layer::new(self.shape, &filters)?.with_activation(self.epilogue.activation);
        Ok(plan(&if bias.is_empty() { layer } else { layer.with_bias(&bias)? })?)
    }
}
