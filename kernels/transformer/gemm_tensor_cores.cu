// `TILES` in graph-cuda's `kernels.rs` lists these. Weights in f32 are not rounded, and so not
// multiplied here.

#include "tiled_product.cuh"

#define GEMM(name, FORMAT)                                                                \
    ENTRY(gemm_##name##_32, FORMAT < 4 ? 2 : 3, TiledProduct<FORMAT, 32, 4, 2, 3, false>) \
    ENTRY(gemm_##name##_64, 2, TiledProduct<FORMAT, 64, 4, 2, 3, false>)

FOR_EACH_NARROW_FORMAT(GEMM)
