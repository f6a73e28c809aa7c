// What the kernels for attention share.
//
// The queries that share a head of keys are numbered row by row, and a group takes a tile of up to
// QUERIES of them. With several splits, each takes its share of the positions, and `merge_splits.h`
// ends the softmax.

#include "kv_cache.h"

// Finite, so that a query with no visible position yet makes no NaN.
CONSTANT float HIDDEN = -1e30f;

READS(2, float, queries)
READS(3, uvec4, keys)
READS(4, uvec2, values)
WRITES(5, float, results)
READS(6, float, sinks)
NUMBER(6, rows)
NUMBER(7, tile_len)
NUMBER(8, splits)
NUMBER(9, scale_bits)
NUMBER(10, window)
NUMBER(11, has_sinks)

// Of each query: its sequence, and the end of the positions that it sees.
SHARED(uint, owners, QUERIES)
SHARED(uint, reaches, QUERIES)

// Among all heads of queries in all rows.
DEVICE uvec2 row_and_head(uint head, uint query) {
    return uvec2(query / sharers, head * sharers + query % sharers);
}

// A barrier must follow.
DEVICE void find_queries(uint first_query, uint count, uint thread) {
    if (thread >= QUERIES) return;
    uvec4 place = positions[(first_query + min(thread, count - 1)) / sharers];
    owners[thread] = place.x;
    reaches[thread] = min(place.y + 1, table_len * PAGE_POSITIONS);
}

DEVICE uint start_of(uint query) {
    return reaches[query] - min(reaches[query], window);
}

// A query's weighted values, its largest score, and the total of its weights.
DEVICE void finish(uvec2 own, uint split, uint quad, vec4 sums, float largest, float total) {
    uint first = own.x * query_stride() + own.y * head_dim;
    if (has_sinks != 0 && split == 0) {
        float raised = max(largest, sinks[own.y]), kept = exp(largest - raised);
        sums = sums * kept, total = total * kept + exp(sinks[own.y] - raised), largest = raised;
    }
    if (splits == 1) {
        sums = sums * (1.f / total);
    } else {
        first = ((own.x * heads * sharers + own.y) * splits + split) * (head_dim + 2);
        if (quad == 0) results[first + head_dim] = largest, results[first + head_dim + 1] = total;
    }
    UNROLL for (uint at = 0; at < 4; at++) {
        if (4 * quad + at < head_dim) results[first + 4 * quad + at] = sums[at];
    }
}
