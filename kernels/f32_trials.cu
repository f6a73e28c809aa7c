// `F32_TRIALS` in conv-cuda's `tiles.rs` lists these.

#include "implicit_gemm.cuh"

KERNEL(256, 64, 4, 8, 2, 1)
KERNEL(64, 128, 2, 8, 2, 2)
KERNEL(128, 32, 4, 4, 2, 3)
KERNEL(64, 32, 4, 4, 1, 4)
KERNEL(32, 64, 4, 2, 2, 4)
