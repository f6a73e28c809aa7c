// Causal grouped-query attention over the paged cache, fused, with an online softmax.
//
// A group goes through its queries' sequence in chunks of THREADS positions. For the scores a
// thread has one position, and for the values one quad of the head in some of the positions.

#include "attending.h"

// Queries go four to a vector.
CONSTANT uint VECTORS = QUERIES / 4;

// For each dimension, all of the tile's queries.
SHARED(vec4, tile, 8 * MOST_OCTETS * VECTORS)
SHARED(vec4, reduced, VECTORS* THREADS / LANES)
// Of each position in the chunk.
SHARED(vec4, weights, VECTORS* THREADS)
SHARED(uint, value_lines, THREADS)

DEVICE void load_tile(uint head, uint first_query, uint count, uint thread) {
    float scale = uintBitsToFloat(scale_bits);
    for (uint at = thread; at < 8 * octets() * VECTORS; at += THREADS) {
        uint dimension = at / VECTORS;
        float four[4];
        UNROLL for (uint lane = 0; lane < 4; lane++) {
            uvec2 own = row_and_head(head, first_query + min(at % VECTORS * 4 + lane, count - 1));
            four[lane] =
                queries[own.x * query_stride() + own.y * head_dim + min(dimension, head_dim - 1)];
        }
        tile[at] = vec4(four[0], four[1], four[2], four[3]) * scale;
    }
    find_queries(first_query, count, thread);
    barrier();
}

// Leaves the subgroup's largest or its sum in `reduced`.
DEVICE void reduce(vec4 own, bool is_sum, uint vector, uint thread) {
    UNROLL for (uint lanes = 1; lanes < LANES; lanes *= 2) {
        vec4 other = vec4(lane_xor(own.x, lanes), lane_xor(own.y, lanes), lane_xor(own.z, lanes),
                          lane_xor(own.w, lanes));
        own = is_sum ? own + other : max(own, other);
    }
    if (thread % LANES == 0) reduced[thread / LANES * VECTORS + vector] = own;
}

DEVICE void run(uint group, uint thread) {
    uint split = group % splits, head = group / splits % heads;
    uint first_query = group / splits / heads * tile_len;
    uint count = min(tile_len, rows * sharers - first_query);
    uint quads = 2 * octets(), quad = thread % quads, teams = THREADS / quads,
         team = thread / quads;
    load_tile(head, first_query, count, thread);

    vec4 largest[VECTORS], totals[VECTORS], sums[QUERIES];
    UNROLL for (uint at = 0; at < VECTORS; at++) largest[at] = vec4(HIDDEN), totals[at] = vec4(0.f);
    UNROLL for (uint at = 0; at < QUERIES; at++) sums[at] = vec4(0.f);

    // A tile may hold the ends of several sequences. The others' queries see nothing meanwhile.
    for (uint begin = 0, end = 0; begin < count; begin = end) {
        uint sequence = owners[begin], start = start_of(begin), reach = 0;
        for (; end < count && owners[end] == sequence; end++)
            start = min(start, start_of(end)), reach = max(reach, reaches[end]);

        for (uint chunk = start + split * THREADS; chunk < reach; chunk += splits * THREADS) {
            uint position = min(chunk + thread, reach - 1), slot = position % PAGE_POSITIONS;
            uint page = page_of(sequence, position);
            vec4 scores[VECTORS];
            UNROLL for (uint at = 0; at < VECTORS; at++) scores[at] = vec4(0.f);
            OVERLAP_LOADS for (uint octet = 0; octet < octets(); octet++) {
                uvec4 line = keys[key_line(page, head, slot, octet)];
                UNROLL for (uint word = 0; word < 4; word++) {
                    vec2 key = unpackHalf2x16(line[word]);
                    UNROLL for (uint at = 0; at < VECTORS; at++) {
                        scores[at] += tile[(8 * octet + 2 * word) * VECTORS + at] * key.x;
                        scores[at] += tile[(8 * octet + 2 * word + 1) * VECTORS + at] * key.y;
                    }
                }
            }
            UNROLL for (uint at = 0; at < VECTORS; at++) {
                float four[4];
                UNROLL for (uint lane = 0; lane < 4; lane++) {
                    uint query = 4 * at + lane;
                    bool sees = query >= begin && query < end && chunk + thread < reaches[query] &&
                                chunk + thread >= start_of(query);
                    // Far enough below any largest score to get the exact weight 0.
                    four[lane] = sees ? scores[at][lane] : 2.f * HIDDEN;
                }
                scores[at] = vec4(four[0], four[1], four[2], four[3]);
                reduce(scores[at], false, at, thread);
            }
            barrier();

            UNROLL for (uint at = 0; at < VECTORS; at++) {
                vec4 before = largest[at];
                UNROLL for (uint other = 0; other < THREADS / LANES; other++) largest[at] =
                    max(largest[at], reduced[other * VECTORS + at]);
                vec4 kept = exp(before - largest[at]), own = exp(scores[at] - largest[at]);
                totals[at] = totals[at] * kept + own;
                UNROLL for (uint lane = 0; lane < 4; lane++) sums[4 * at + lane] =
                    sums[4 * at + lane] * kept[lane];
                weights[at * THREADS + thread] = own;
            }
            value_lines[thread] = value_line(page, head, slot, 0);
            barrier();

            uint filled = team < teams ? min(THREADS, reach - chunk) : 0;
            OVERLAP_LOADS for (uint index = team; index < filled; index += teams) {
                uvec2 halves = values[2 * value_lines[index] + quad];
                vec4 value = vec4(unpackHalf2x16(halves.x), unpackHalf2x16(halves.y));
                UNROLL for (uint at = 0; at < VECTORS; at++) {
                    vec4 four = weights[at * THREADS + index];
                    UNROLL for (uint lane = 0; lane < 4; lane++) sums[4 * at + lane] +=
                        value * four[lane];
                }
            }
        }
    }

    UNROLL for (uint at = 0; at < VECTORS; at++) reduce(totals[at], true, at, thread);
    UNROLL for (uint query = 0; query < QUERIES; query++) {
        barrier();
        weights[thread] = sums[query];
        barrier();
        if (team == 0 && query < count) {
            vec4 sum = vec4(0.f);
            float total = 0.f;
            for (uint other = 0; other < teams; other++) sum += weights[other * quads + quad];
            for (uint other = 0; other < THREADS / LANES; other++)
                total += reduced[other * VECTORS + query / 4][query % 4];
            finish(row_and_head(head, first_query + query), split, quad, sum,
                   largest[query / 4][query % 4], total);
        }
    }
}
