//! What a caller may decide about a model.

use std::num::NonZeroUsize;
use std::sync::Arc;

use cpu_kernels::{CacheFormat, Isa, WeightFormat};
use graph::Accelerator;

/// How to load a model. All ranks must give the same, except for `isa`, `threads`, `memory`, `gpus` and
/// `gpu_layers`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Converts the weights to this format. By default they stay as stored. The embedding and the
    /// output layer are not taken below Q8_0.
    pub quantize: Option<WeightFormat>,
    /// The most tokens in a sequence. By default the model's own limit, up to 8,192, or less
    /// if even one sequence of that length does not fit the memory.
    pub context: Option<NonZeroUsize>,
    /// Each rank's share of the layers, in any unit. By default it suits their memory and speed.
    /// In a group, the ranks' shares add up, and also divide each of its layers.
    pub split: Option<Vec<f64>>,
    /// The tokens of a prompt that pass through the ranks together. By default it suits the prompt.
    /// It is lowered if the memory is short.
    pub micro_batch: Option<NonZeroUsize>,
    /// The instruction set. By default [`Isa::from_env`].
    pub isa: Option<Isa>,
    /// The most sequences that run at once. The KV cache has room for each to fill the context, or
    /// for fewer if the memory is short. By default one.
    pub sequences: Option<NonZeroUsize>,
    /// The bytes that this rank's weights and cache may take. By default the ranks of a host share
    /// nine tenths of what is free.
    pub memory: Option<u64>,
    /// This rank's GPUs. Its CPU runs the layers that do not fit them. By default it has none.
    pub gpus: Vec<Arc<dyn Accelerator>>,
    /// How many of this rank's layers go on its GPUs. By default as many as their free memory holds.
    pub gpu_layers: Option<usize>,
    /// How many neighbouring ranks share each layer. Such *groups* make the pipeline, and the last has the
    /// ranks that are left. By default as few as can be, until [`Plan::suited_to_speeds`] chooses.
    ///
    /// [`Plan::suited_to_speeds`]: crate::Plan::suited_to_speeds
    pub tensor_parallel: Option<NonZeroUsize>,
    /// Whether the job scores texts and generates none, which suits another layout.
    pub only_scores: bool,
    /// How the KV cache is kept. GPUs have only the default.
    pub kv_cache: CacheFormat,
    /// Those of the pool that will run this rank's layers. Many take larger micro-batches.
    pub threads: Option<NonZeroUsize>,
}
