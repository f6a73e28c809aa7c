// The last of the `TILES` in graph-cuda's `kernels.rs`, which only the H100's generation can run.

#include "tiled_product.cuh"

#define GEMM(name, FORMAT) ENTRY(gemm_##name##_128, 1, TiledProduct<FORMAT, 128, 8, 1, 4, true>)

FOR_EACH_NARROW_FORMAT(GEMM)
