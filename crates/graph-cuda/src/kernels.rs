//! The compiled kernels, by their names in `kernels/transformer/*.cu`.

use cuda::{Gpu, Splits, Tiling};
use graph::cpu_kernels::WeightFormat;
use graph_gpu::{Form, Kernel, Launch, Product};

const SMALL: &str = include_str!("../ptx/small.ptx");
const ARRAYS: &str = include_str!("../ptx/arrays.ptx");
const GEMV: &str = include_str!("../ptx/gemv.ptx");
const GEMM: &str = include_str!("../ptx/gemm_tensor_cores.ptx");
const GEMM_IN_WARPGROUPS: &str = include_str!("../ptx/gemm_warpgroups.ptx");
const ATTENTION: &str = include_str!("../ptx/attention_tensor_cores.ptx");

/// With more, the tensor cores win, though a tile of theirs is then mostly empty.
const MOST_GEMV_TOKENS: usize = 4;

/// One of `tiled_product.cuh`.
#[derive(Clone, Copy)]
struct Tile {
    tokens: usize,
    threads: usize,
    stages: usize,
    /// As [`Tiling`] has them, in microseconds. They are estimates from an H100's peak rates.
    resident: usize,
    step_costs: [f32; 2],
    fixed_costs: [f32; 2],
}

const TILE_ROWS: usize = 128;
const STEP_SLABS: usize = 4;

/// The last needs warpgroups.
const TILES: [Tile; 3] = [
    Tile {
        tokens: 32,
        threads: 128,
        stages: 3,
        resident: 3,
        step_costs: [0.4, 0.8],
        fixed_costs: [2.0, 0.2],
    },
    Tile {
        tokens: 64,
        threads: 128,
        stages: 3,
        resident: 2,
        step_costs: [0.6, 0.9],
        fixed_costs: [2.0, 0.4],
    },
    Tile {
        tokens: 128,
        threads: 256,
        stages: 4,
        resident: 1,
        step_costs: [0.7, 0.7],
        fixed_costs: [3.0, 0.8],
    },
];

impl Tile {
    fn of(kernel: Kernel) -> Option<Self> {
        TILES.into_iter().find(|it| matches!(kernel, Kernel::Gemm(_, own) if own == it.tokens))
    }
}

/// `Launch` in `dialect.cuh`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Argument {
    pub buffers: [u64; 10],
    pub numbers: [u32; 22],
    pub splits: Splits,
}

/// Its PTX, and its name there.
pub(crate) fn locate(kernel: Kernel, gpu: &Gpu) -> (&'static str, String) {
    match kernel {
        Kernel::Rowwise => (SMALL, "rowwise".into()),
        Kernel::Embed(_) => (SMALL, "embed".into()),
        Kernel::Prepare => (SMALL, "prepare".into()),
        Kernel::StoreKv => (SMALL, "store_kv".into()),
        Kernel::Attention { queries, .. } if !gpu.has_tf32() => {
            (SMALL, format!("attention_{queries}"))
        }
        Kernel::Attention { head_dim, .. } => {
            (ATTENTION, format!("attention_to_{}", head_dim.next_power_of_two().max(64)))
        }
        Kernel::MergeSplits => (SMALL, "merge_splits".into()),
        Kernel::Route => (SMALL, "route".into()),
        Kernel::CausalConvolution => (SMALL, "causal_convolution".into()),
        Kernel::DeltaRule => (SMALL, "delta_rule".into()),
        Kernel::ArrayElements => (ARRAYS, "array_elements".into()),
        Kernel::ArrayRows => (ARRAYS, "array_rows".into()),
        Kernel::ArrayProduct => (ARRAYS, "array_product".into()),
        Kernel::Gemv(format, tokens) => (GEMV, format!("gemv_{}_{tokens}", name_of(format))),
        Kernel::Gemm(format, tokens) => {
            let ptx = if tokens == TILES[2].tokens { GEMM_IN_WARPGROUPS } else { GEMM };
            (ptx, format!("gemm_{}_{tokens}", name_of(format)))
        }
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
        Kernel::Prepare => 256,
        Kernel::StoreKv | Kernel::ArrayProduct => 64,
        // It has few threads in all, which should reach every multiprocessor.
        Kernel::DeltaRule => 32,
        _ => Tile::of(kernel).map_or(128, |tile| tile.threads),
    }
}

/// Beyond what it declares. A tile's stages have its inputs in f16.
pub(crate) fn shared_bytes(kernel: Kernel) -> usize {
    Tile::of(kernel).map_or(0, |tile| tile.stages * tile.tokens * STEP_SLABS * 32 * 2)
}

/// How many blocks share each of the launch's groups.
pub(crate) fn splits(launch: &Launch, gpu: &Gpu) -> usize {
    Tile::of(launch.kernel).map_or(
        1,
        |Tile { tokens, resident, step_costs, fixed_costs, .. }| {
            let (tiles, sums) = (launch.groups, tokens * TILE_ROWS);
            let steps = (launch.numbers[1] as usize).div_ceil(STEP_SLABS);
            Tiling { tiles, sums, steps, resident, step_costs, fixed_costs }
                .best(gpu.multiprocessors())
                .0
        },
    )
}

/// The GPUs that have tf32 are those with the tensor cores' other instructions.
pub(crate) fn attention_queries(gpu: &Gpu) -> [usize; 2] {
    if gpu.has_tf32() { [16, 64] } else { [4, 16] }
}

pub(crate) fn product(format: WeightFormat, tokens: usize, gpu: &Gpu) -> Product {
    if tokens > MOST_GEMV_TOKENS && gpu.has_tf32() && format != WeightFormat::F32 {
        let largest = if gpu.has_warpgroups() { TILES[2] } else { TILES[1] };
        let own = tokens.next_power_of_two().clamp(TILES[0].tokens, largest.tokens);
        return Product::new(Kernel::Gemm(format, own), Form::Interleaved, [own, TILE_ROWS]);
    }
    let together = if tokens == 1 { 1 } else { 4 };
    Product::new(Kernel::Gemv(format, together), Form::for_integer_dots(format), [together, 4])
}
