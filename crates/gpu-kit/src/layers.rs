//! The convolutions that the benchmarks time. `xtask` compiles this file too.

/// The name; N, C, H, W, K, R and S; and the stride, padding, dilation and groups.
pub type Layer = (&'static str, [usize; 7], [usize; 4]);

pub const LAYERS: [Layer; 11] = [
    ("stem", [8, 3, 224, 224, 64, 7, 7], [2, 3, 1, 1]),
    ("3x3-56", [8, 64, 56, 56, 64, 3, 3], [1, 1, 1, 1]),
    ("3x3-28", [8, 128, 28, 28, 128, 3, 3], [1, 1, 1, 1]),
    ("3x3-14", [8, 256, 14, 14, 256, 3, 3], [1, 1, 1, 1]),
    ("3x3-7", [8, 512, 7, 7, 512, 3, 3], [1, 1, 1, 1]),
    ("1x1-expand", [8, 64, 56, 56, 256, 1, 1], [1, 0, 1, 1]),
    ("1x1-reduce", [8, 1024, 14, 14, 256, 1, 1], [1, 0, 1, 1]),
    ("3x3-stride", [8, 128, 56, 56, 128, 3, 3], [2, 1, 1, 1]),
    ("3x3-dilated", [8, 256, 28, 28, 256, 3, 3], [1, 2, 2, 1]),
    ("depthwise", [8, 128, 56, 56, 128, 3, 3], [1, 1, 1, 128]),
    ("large-filter", [2, 64, 128, 128, 64, 16, 16], [1, 0, 1, 1]),
];

pub fn with_commas(numbers: &[usize]) -> String {
    Vec::from_iter(numbers.iter().map(usize::to_string)).join(",")
}

/// The command of `convoy` that times such a layer.
pub fn bench_conv(sizes: [usize; 7], [stride, pad, dilation, groups]: [usize; 4]) -> String {
    let shape = with_commas(&sizes);
    format!(
        "bench conv --shape {shape} --stride {stride} --pad {pad} --dilation {dilation} --groups {groups}"
    )
}
