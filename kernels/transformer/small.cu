// The kernels that serve every format. `kernels.rs` in graph-cuda names them.

#include "dialect.cuh"

struct Rowwise : Kernel {
    CONSTANT uint THREADS = 128;
#include "rowwise.h"
};

struct Embed : Kernel {
    CONSTANT uint THREADS = 128;
    NUMBER(5, FORMAT)
#include "embed.h"
};

struct Prepare : Kernel {
    CONSTANT uint THREADS = 256;
#include "prepare.h"
};

struct StoreKv : Kernel {
    CONSTANT uint THREADS = 64;
#include "store_kv.h"
};

template <uint QUERIES>
struct Attention : Kernel {
    CONSTANT uint THREADS = 128, MOST_OCTETS = 32;
#include "attention.h"
};

struct MergeSplits : Kernel {
    CONSTANT uint THREADS = 128;
#include "merge_splits.h"
};

struct Route : Kernel {
    CONSTANT uint THREADS = 128;
#include "route.h"
};

struct CausalConvolution : Kernel {
    CONSTANT uint THREADS = 128;
#include "causal_convolution.h"
};

struct DeltaRule : Kernel {
    CONSTANT uint THREADS = 32;
#include "delta_rule.h"
};

ENTRY(rowwise, 1, Rowwise)
ENTRY(embed, 1, Embed)
ENTRY(prepare, 1, Prepare)
ENTRY(store_kv, 1, StoreKv)
ENTRY(attention_4, 4, Attention<4>)
ENTRY(attention_16, 2, Attention<16>)
ENTRY(merge_splits, 1, MergeSplits)
ENTRY(route, 1, Route)
ENTRY(causal_convolution, 1, CausalConvolution)
ENTRY(delta_rule, 1, DeltaRule)
