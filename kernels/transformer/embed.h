// Rows of a matrix, by their ids. A thread unpacks one slab.

#include "weights.h"

READS(1, uvec4, ids)
WRITES(2, vec4, results)
NUMBER(3, tokens)
NUMBER(4, result_quads)

DEVICE void run(uint group, uint thread) {
    uint token = (group * THREADS + thread) / slabs, index = (group * THREADS + thread) % slabs;
    if (token >= tokens) return;
    uint row = ids[token].x - first_weight_row;
    if (row >= weight_rows) return;
    Slab slab = load_slab(row, index);
    UNROLL for (uint octet = 0; octet < 4; octet++) {
        Octet weights = octet_of(slab, octet);
        uint quad = 8 * index + 2 * octet;
        if (quad < result_quads) results[token * result_quads + quad] = weights.low;
        if (quad + 1 < result_quads) results[token * result_quads + quad + 1] = weights.high;
    }
}
