//! What a GPU's programming interface must do, and what it is asked to launch.
#![expect(unsafe_code)]

use cpu_kernels::WeightFormat;
use graph::BoxedError;

use crate::weights::Levels;

/// Buffers of words and a queue, in which all calls take effect in their order.
pub trait Driver: Send {
    /// May be dropped while the GPU uses it.
    type Buffer: Send;
    /// Launches that can be replayed with one call. It may be dropped while it runs.
    type Recording: Send;

    /// For people.
    fn name(&self) -> String;

    /// They never change.
    fn limits(&self) -> Limits;

    /// The threads in one of a kernel's groups.
    fn threads(&self, kernel: Kernel) -> usize;

    /// How it multiplies so many `tokens` with weights in this format.
    fn product(&self, format: WeightFormat, tokens: usize) -> Product;

    /// The queries in a tile of attention over such heads: for decoding, and for a prefill.
    fn attention_queries(&self, head_dim: usize) -> [usize; 2];

    /// At least one word. Their values are not specified.
    fn allocate(&mut self, words: usize) -> Result<Self::Buffer, BoxedError>;

    /// To the start of `buffer`. The words are taken now.
    fn upload(&mut self, words: &[u32], buffer: &Self::Buffer) -> Result<(), BoxedError>;

    /// From the start of `buffer`. It waits for them.
    fn download(&mut self, buffer: &Self::Buffer, words: &mut [u32]) -> Result<(), BoxedError>;

    /// There is at least one launch, and each begins when the one before has ended.
    ///
    /// # Safety
    ///
    /// With its numbers, each kernel stays within its `buffers`, and those outlive every replay.
    unsafe fn record(
        &mut self,
        launches: &[Launch],
        buffers: &[Self::Buffer],
    ) -> Result<Self::Recording, BoxedError>;

    /// Only queues it.
    fn replay(&mut self, recording: &mut Self::Recording) -> Result<(), BoxedError>;

    /// Whether the last replay has ended. It may wait for up to a millisecond.
    fn has_finished(&mut self) -> Result<bool, BoxedError>;
}

/// What the grids and the buffers are suited to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// In words. The kernels count those in 32 bits, so at most 2³¹.
    pub largest_buffer: usize,
    /// How many groups keep the whole GPU busy.
    pub busy_groups: usize,
    /// The most iterations of all of one thread's loops together.
    pub most_iterations: usize,
}

impl Limits {
    /// Those of the kernels themselves.
    pub fn new(busy_groups: usize) -> Self {
        Self { largest_buffer: 1 << 31, busy_groups, most_iterations: usize::MAX }
    }
}

/// A kernel, by the name of its source, with what it is specialized for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kernel {
    /// Elementwise operations, copies and gathers.
    Rowwise,
    /// Rows of weights in this format.
    Embed(WeightFormat),
    /// An RMS norm, and a product's input.
    Prepare,
    /// A product that reads the weights once for so many tokens.
    Gemv(WeightFormat, usize),
    /// A product in tiles of so many tokens.
    Gemm(WeightFormat, usize),
    /// RoPE, and the write to the KV cache.
    StoreKv,
    /// Fused attention.
    Attention {
        /// In a tile.
        queries: usize,
        /// At most 256.
        head_dim: usize,
    },
    /// The end of attention that was split over groups.
    MergeSplits,
    /// The choice of a row's experts.
    Route,
    /// A convolution over a sequence's last positions.
    CausalConvolution,
    /// The gated delta rule.
    DeltaRule,
    /// The functions of arrays in which a thread makes one value.
    ArrayElements,
    /// Those along an array's last axis.
    ArrayRows,
    /// A product of two arrays, in groups of 64 threads.
    ArrayProduct,
}

impl Kernel {
    /// The kernels' own number for a format. Those with levels share three.
    pub fn number_of(format: WeightFormat) -> u32 {
        match Levels::of(format) {
            Some(levels) => 12 + levels as u32,
            None => WeightFormat::ALL.iter().take_while(|&&other| other != format).count() as u32,
        }
    }
}

/// How a product wants its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Form {
    /// As it is.
    Floats,
    /// In f16, with a scale for each token.
    Halves,
    /// In signed bytes, with a scale for each 32.
    Bytes,
    /// In f16 likewise, and in the order in which tensor cores take it.
    Interleaved,
}

impl Form {
    /// Bytes, unless the weights are floats.
    pub fn for_integer_dots(format: WeightFormat) -> Self {
        match format {
            WeightFormat::F32 | WeightFormat::F16 | WeightFormat::Bf16 => Self::Floats,
            _ => Self::Bytes,
        }
    }
}

/// A driver's choice for one product.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Product {
    pub(crate) kernel: Kernel,
    pub(crate) form: Form,
    pub(crate) tile: [usize; 2],
}

impl Product {
    /// One of the kernel's groups makes a `tile` of so many tokens by so many rows of weights.
    pub fn new(kernel: Kernel, form: Form, tile: [usize; 2]) -> Self {
        Self { kernel, form, tile }
    }
}

/// One run of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// Which.
    pub kernel: Kernel,
    /// At least one.
    pub groups: usize,
    /// For each of the kernel's bindings, the index of a buffer.
    pub buffers: Vec<usize>,
    /// As the kernel's source names them.
    pub numbers: [u32; 22],
}

impl Launch {
    pub(crate) fn new(kernel: Kernel, groups: usize, buffers: Vec<usize>, given: &[usize]) -> Self {
        let numbers = std::array::from_fn(|at| given.get(at).map_or(0, |&number| number as u32));
        Self { kernel, groups, buffers, numbers }
    }
}
