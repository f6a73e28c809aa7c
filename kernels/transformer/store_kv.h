// Norms and RoPE for each head, and then the keys and values go to the cache.
//
// A group takes one head, and one of a page's 32 slots in every page. So each word of the cache has
// one thread, which goes through the rows in their order, and copies of pages need no barrier.

#include "kv_cache.h"

CONSTANT uint QUERIES = 0, KEYS = 1, VALUES = 2;

// For each of the three: the stride of its input, its first column there, whether it has a norm,
// and that norm's epsilon. Then the gains of each.
READS(2, uvec4, projections)
READS(2, float, gains)
READS(3, float, new_queries)
READS(4, float, new_keys)
READS(5, float, new_values)
READS(6, float, angles)
WRITES(7, float, queries)
WRITES(8, uint, keys)
WRITES(9, uint, values)
NUMBER(6, first_row)
NUMBER(7, end_row)
// How many of a head's first values turn.
NUMBER(8, rope_len)

DEVICE float load(uint kind, uint at) {
    if (kind == QUERIES) return new_queries[at];
    if (kind == KEYS) return new_keys[at];
    return new_values[at];
}

// Two neighbouring values of a head.
DEVICE vec2 project(uint kind, uint head, uint row, uint word) {
    uvec4 projection = projections[kind];
    uint first = row * projection.x + projection.y + head * head_dim, pairs = rope_len / 2;
    float factor = 1.f;
    if (projection.z != 0) {
        float squares = 0.f;
        OVERLAP_LOADS for (uint at = first; at < first + head_dim; at++) squares +=
            load(kind, at) * load(kind, at);
        factor = inversesqrt(squares / float(head_dim) + uintBitsToFloat(projection.w));
    }
    float both[2];
    UNROLL for (uint at = 0; at < 2; at++) {
        uint own = min(2 * word + at, head_dim - 1), first_gain = 12 + kind * head_dim;
        float value = load(kind, first + own) * gains[first_gain + own];
        if (own < rope_len && kind != VALUES) {
            uint other = own < pairs ? own + pairs : own - pairs;
            uint cosine = row * stride_of(rope_len) + min(own, other);
            float partner = load(kind, first + other) * gains[first_gain + other];
            value = value * angles[cosine] +
                    (own < pairs ? -partner : partner) * angles[cosine + pairs];
        }
        both[at] = 2 * word + at < head_dim ? value * factor : 0.f;
    }
    return vec2(both[0], both[1]);
}

DEVICE void store(uint kind, uint head, uint slot, uint word) {
    for (uint row = first_row; row < end_row; row++) {
        uvec4 place = positions[row];
        bool is_own = place.y % PAGE_POSITIONS == slot;
        if (!is_own && place.z == NO_PAGE) continue;
        uint page = page_of(place.x, place.y), source = min(place.z, pages - 1), halves;
        if (is_own) halves = packHalf2x16(project(kind, head, row, word));
        else if (kind == KEYS) halves = keys[4 * key_line(source, head, slot, word / 4) + word % 4];
        else halves = values[4 * value_line(source, head, slot, 0) + word];

        if (kind == KEYS) keys[4 * key_line(page, head, slot, word / 4) + word % 4] = halves;
        else values[4 * value_line(page, head, slot, 0) + word] = halves;
    }
}

DEVICE void run(uint group, uint thread) {
    uint head = group / PAGE_POSITIONS, slot = group % PAGE_POSITIONS;
    for (uint word = thread; word < 4 * octets(); word += THREADS) {
        if (head < 2 * heads) {
            store(head < heads ? KEYS : VALUES, head % heads, slot, word);
            continue;
        }
        for (uint row = first_row + slot; row < end_row; row += PAGE_POSITIONS) {
            vec2 both = project(QUERIES, head - 2 * heads, row, word);
            uint at = row * query_stride() + (head - 2 * heads) * head_dim + 2 * word;
            if (2 * word < head_dim) queries[at] = both.x;
            if (2 * word + 1 < head_dim) queries[at + 1] = both.y;
        }
    }
}
