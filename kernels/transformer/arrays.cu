// The kernels for functions of arrays. `kernels.rs` in graph-cuda names them.

#include "dialect.cuh"

struct ArrayElements : Kernel {
    CONSTANT uint THREADS = 128;
#include "array_elements.h"
};

struct ArrayRows : Kernel {
    CONSTANT uint THREADS = 128;
#include "array_rows.h"
};

struct ArrayProduct : Kernel {
    CONSTANT uint THREADS = 64;
#include "array_product.h"
};

ENTRY(array_elements, 1, ArrayElements)
ENTRY(array_rows, 1, ArrayRows)
ENTRY(array_product, 1, ArrayProduct)
