// `TF32_TILES` in conv-cuda's `tiles.rs` lists these.

#include "tensor_cores.cuh"

KERNEL(128, 128, 8, 3, 2, 2, 2)
KERNEL(128, 64, 8, 3, 2, 2, 3)
KERNEL(64, 64, 8, 3, 2, 2, 4)
