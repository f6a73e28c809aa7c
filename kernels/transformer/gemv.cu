// Products for few tokens, in every format. `kernels.rs` in graph-cuda names them.

#include "dialect.cuh"

template <uint FORMAT, uint TOKENS>
struct Gemv : Kernel {
    CONSTANT uint THREADS = 128, ROWS = 4;
    // A slab of floats is several loads by itself, and so are the inputs of several tokens.
    CONSTANT uint LOADS_IN_FLIGHT = FORMAT < 3 || TOKENS > 1 ? 1 : 4;
#include "gemv.h"
};

#define GEMV(name, FORMAT)                     \
    ENTRY(gemv_##name##_1, 4, Gemv<FORMAT, 1>) \
    ENTRY(gemv_##name##_4, FORMAT == 0 ? 2 : 4, Gemv<FORMAT, 4>)

GEMV(f32, 0)
GEMV(f16, 1)
GEMV(bf16, 2)
GEMV(q8_0, 3)
GEMV(q4_0, 4)
GEMV(q4_1, 5)
GEMV(q5_0, 6)
GEMV(q5_1, 7)
GEMV(q4_k, 8)
GEMV(q5_k, 9)
GEMV(q6_k, 10)
GEMV(q2_k, 11)
GEMV(levels_3, 12)
GEMV(levels_4, 13)
GEMV(small_levels, 14)
