// A product for few tokens, which is bound by reading the weights once.
//
// A group takes ROWS rows of weights and TOKENS tokens. Each thread sums every SLICES-th slab of
// one row, and the slices are added within a subgroup and then in shared memory. Groups with the
// same weights are neighbours, so that all but the first find them in the cache.

#include "product.h"

CONSTANT uint SLICES = THREADS / ROWS;

SHARED(float, partial_sums, TOKENS* THREADS)

DEVICE void run(uint group, uint thread) {
    uint batches = (tokens + TOKENS - 1) / TOKENS;
    uint first_token = group % batches * TOKENS, first_row = group / batches * ROWS;
    float sums[TOKENS];
    UNROLL for (uint at = 0; at < TOKENS; at++) sums[at] = 0.f;

    OVERLAP_LOADS for (uint index = thread / ROWS; index < slabs; index += SLICES) {
        Slab slab = load_slab(first_row + thread % ROWS, index);
#ifdef HAS_BYTE_DOT
        if (FORMAT >= Q8_0) {
            uvec4 codes[2] = {line_of_codes(slab, 0), line_of_codes(slab, 1)};
            Steps steps = steps_of(slab);
            UNROLL for (uint at = 0; at < TOKENS; at++) {
                uint line = (min(first_token + at, tokens - 1) * slabs + index) * 3;
                sums[at] += product_of_bytes(codes, steps, prepared[line], prepared[line + 1],
                                             uintBitsToFloat(prepared[line + 2]));
            }
        } else
#endif
        {
            UNROLL for (uint octet = 0; octet < 4; octet++) {
                Octet weights = octet_of(slab, octet);
                UNROLL for (uint at = 0; at < TOKENS; at++) {
                    uint line = (min(first_token + at, tokens - 1) * slabs + index) * 8 + 2 * octet;
                    sums[at] += dot(weights.low, uintBitsToFloat(prepared[line])) +
                                dot(weights.high, uintBitsToFloat(prepared[line + 1]));
                }
            }
        }
    }

    UNROLL for (uint at = 0; at < TOKENS; at++) {
        UNROLL for (uint lanes = ROWS; lanes < LANES; lanes *= 2) sums[at] +=
            lane_xor(sums[at], lanes);
        partial_sums[at * THREADS + thread] = sums[at];
    }
    barrier();
    for (uint pair = 2 * thread; pair < TOKENS * ROWS; pair += 2 * THREADS) {
        uint token = pair / ROWS, row = pair % ROWS;
        vec2 total = vec2(0.f, 0.f);
        for (uint at = token * THREADS + row; at < (token + 1) * THREADS; at += max(ROWS, LANES))
            total += vec2(partial_sums[at], partial_sums[at + 1]);
        finish(first_token + token, first_row + row, total);
    }
}
