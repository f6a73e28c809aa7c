// Products for few tokens, in every format. `kernels.rs` in graph-cuda names them.

#include "dialect.cuh"

template <uint FORMAT, uint TOKENS>
struct Gemv : Kernel {
    CONSTANT uint THREADS = 128, ROWS = 4;
    // A slab of floats is several loads by itself, and so are the inputs of several tokens.
    CONSTANT uint SLABS_AHEAD = FORMAT < 3 || TOKENS > 1 ? 1 : 4;
    CONSTANT bool IS_EARLY = true;
#include "gemv.h"
};

#define GEMV(name, FORMAT)                     \
    ENTRY(gemv_##name##_1, 4, Gemv<FORMAT, 1>) \
    ENTRY(gemv_##name##_4, FORMAT == 0 ? 2 : 4, Gemv<FORMAT, 4>)

GEMV(f32, 0)
FOR_EACH_NARROW_FORMAT(GEMV)
