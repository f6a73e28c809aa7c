// `F32_TILES` in conv-cuda's `tiles.rs` lists these.

#include "implicit_gemm.cuh"

KERNEL(128, 128, 4, 8, 2, 1)
KERNEL(128, 64, 4, 8, 2, 2)
KERNEL(64, 64, 4, 4, 2, 4)
KERNEL(32, 32, 4, 2, 1, 6)
