// `TF32_TILES` in conv-cuda's `tiles.rs` lists these.

#include "tensor_cores.cuh"

KERNEL(128, 128, 2)
KERNEL(128, 64, 2)
KERNEL(64, 64, 4)
