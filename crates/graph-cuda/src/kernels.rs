//! The compiled kernels, by their names in `kernels/transformer/*.cu`.

use graph::cpu_kernels::WeightFormat;
use graph_gpu::{Form, Kernel, Product};

/// Each is only compiled for the GPU once a kernel of it is wanted.
pub(crate) const MODULES: [&str; 3] = [
    include_str!("../ptx/small.ptx"),
    include_str!("../ptx/gemv.ptx"),
    include_str!("../ptx/gemm_tensor_cores.ptx"),
];

/// With more, the tensor cores win, though a tile of theirs is then mostly empty.
const MOST_GEMV_TOKENS: usize = 32;

/// `Launch` in `dialect.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Argument {
    pub buffers: [u64; 10],
    pub numbers: [u32; 22],
}

/// Its module's index, and its name.
pub(crate) fn locate(kernel: Kernel) -> (usize, String) {
    match kernel {
        Kernel::Rowwise => (0, "rowwise".into()),
        Kernel::Embed(_) => (0, "embed".into()),
        Kernel::Prepare => (0, "prepare".into()),
        Kernel::StoreKv => (0, "store_kv".into()),
        Kernel::Attention { queries, .. } => (0, format!("attention_{queries}")),
        Kernel::MergeSplits => (0, "merge_splits".into()),
        Kernel::Route => (0, "route".into()),
        Kernel::CausalConvolution => (0, "causal_convolution".into()),
        Kernel::DeltaRule => (0, "delta_rule".into()),
        Kernel::Gemv(format, tokens) => (1, format!("gemv_{}_{tokens}", name_of(format))),
        Kernel::Gemm(format) => (2, format!("gemm_{}", name_of(format))),
        other => unreachable!("{other:?} is of a later graph-gpu"),
    }
}

fn name_of(format: WeightFormat) -> String {
    match Kernel::number_of(format) {
        12 => "levels_3".into(),
        13 => "levels_4".into(),
        14 => "small_levels".into(),
        _ => format.to_string().to_lowercase(),
    }
}

pub(crate) fn threads(kernel: Kernel) -> usize {
    match kernel {
        Kernel::Prepare | Kernel::Gemm(_) => 256,
        Kernel::StoreKv => 64,
        // It has few threads in all, which should reach every multiprocessor.
        Kernel::DeltaRule => 32,
        _ => 128,
    }
}

pub(crate) fn product(format: WeightFormat, tokens: usize, has_tensor_cores: bool) -> Product {
    if tokens > MOST_GEMV_TOKENS && has_tensor_cores && format != WeightFormat::F32 {
        return Product::new(Kernel::Gemm(format), Form::Halves, [128, 128]);
    }
    let together = if tokens == 1 { 1 } else { 4 };
    Product::new(Kernel::Gemv(format, together), Form::for_integer_dots(format), [together, 4])
}
