// `TF32_TRIALS` in conv-cuda's `tiles.rs` lists these.

#include "tensor_cores.cuh"

KERNEL(64, 128, 2)
KERNEL(128, 32, 3)
KERNEL(64, 32, 4)
KERNEL(32, 64, 4)
