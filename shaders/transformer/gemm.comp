#version 450
// variants: byte_dot half_floats
//
// A product for many tokens. A group makes 64 tokens by 64 rows, and each of its 128 threads 8
// by 4. At each step, half of the threads unpack a slab of weights into shared memory, and the
// others copy one of inputs. There they are bytes, f16 or f32, by the variant.

#include "dialect.glsl"

layout(constant_id = 2) const uint FORMAT = 0;

#include "../../kernels/transformer/product.h"

const uint TILE = 64, OWN_TOKENS = 8, OWN_ROWS = 4;
// Of 16 bytes, in a slab.
#if defined(BYTE_DOT)
const uint LINES = 3;
#elif defined(HALF_FLOATS)
const uint LINES = 4;
#else
const uint LINES = 8;
#endif

// Line by line, so that neighbouring threads use neighbouring banks.
shared uvec4 input_tile[LINES * TILE], weight_tile[LINES * TILE];

// A thread's rows are neighbours, as a gate and its value must be, but lie 16 apart in the tile.
uint place_of(uint row) {
    return row % OWN_ROWS * (TILE / OWN_ROWS) + row / OWN_ROWS;
}

void unpack(Slab slab, uint at) {
#if defined(BYTE_DOT)
    Steps steps = steps_of(slab);
    weight_tile[at] = line_of_codes(slab, 0);
    weight_tile[TILE + at] = line_of_codes(slab, 1);
    weight_tile[2 * TILE + at] = floatBitsToUint(vec4(steps.scales, steps.least));
#else
    UNROLL for (uint octet = 0; octet < 4; octet++) {
#if defined(HALF_FLOATS)
        weight_tile[octet * TILE + at] = halves_of(slab, octet);
#else
        Octet weights = octet_of(slab, octet);
        weight_tile[2 * octet * TILE + at] = floatBitsToUint(weights.low);
        weight_tile[(2 * octet + 1) * TILE + at] = floatBitsToUint(weights.high);
#endif
    }
#endif
}

// A product takes this many lines of each side at once.
#if defined(BYTE_DOT) || defined(HALF_FLOATS)
const uint DEPTH = LINES;
#else
const uint DEPTH = 1;
#endif

float product(uvec4 weights[DEPTH], uvec4 inputs[DEPTH]) {
#if defined(BYTE_DOT)
    uvec4 codes[2] = {weights[0], weights[1]};
    vec4 steps = uintBitsToFloat(weights[2]);
    return product_of_bytes(codes, Steps(steps.xy, steps.zw), inputs[0], inputs[1],
                            uintBitsToFloat(inputs[2]));
#elif defined(HALF_FLOATS)
    // Only a slab is summed in f16.
    f16vec2 sums = f16vec2(0);
    UNROLL for (uint word = 0; word < 16; word++) {
        sums = fma(unpackFloat2x16(weights[word / 4][word % 4]),
                   unpackFloat2x16(inputs[word / 4][word % 4]), sums);
    }
    return float(sums.x) + float(sums.y);
#else
    return dot(uintBitsToFloat(weights[0]), uintBitsToFloat(inputs[0]));
#endif
}

void run(uint group, uint thread) {
    uint batches = (tokens + TILE - 1) / TILE;
    uint first_token = group % batches * TILE, first_row = group / batches * TILE;
    uint own_row = thread % (TILE / OWN_ROWS) * OWN_ROWS,
         own_token = thread / (TILE / OWN_ROWS) * OWN_TOKENS;
    vec4 sums[OWN_TOKENS];
    UNROLL for (uint token = 0; token < OWN_TOKENS; token++) sums[token] = vec4(0);

    for (uint slab = 0; slab < slabs; slab++) {
        barrier();
        if (thread < TILE) {
            unpack(load_slab(first_row + thread, slab), place_of(thread));
        } else {
            uint first = (min(first_token + thread - TILE, tokens - 1) * slabs + slab) * LINES;
            UNROLL for (uint line = 0; line < LINES; line++)
                input_tile[line * TILE + thread - TILE] = prepared[first + line];
        }
        barrier();

        for (uint first = 0; first < LINES; first += DEPTH) {
            uvec4 weights[OWN_ROWS][DEPTH], inputs[DEPTH];
            UNROLL for (uint at = 0; at < OWN_ROWS * DEPTH; at++) weights[at / DEPTH][at % DEPTH] =
                weight_tile[(first + at % DEPTH) * TILE + place_of(own_row + at / DEPTH)];
            UNROLL for (uint token = 0; token < OWN_TOKENS; token++) {
                UNROLL for (uint line = 0; line < DEPTH; line++) inputs[line] =
                    input_tile[(first + line) * TILE + own_token + token];
                UNROLL for (uint row = 0; row < OWN_ROWS; row++) sums[token][row] +=
                    product(weights[row], inputs);
            }
        }
    }

    UNROLL for (uint at = 0; at < OWN_TOKENS; at++) {
        uint token = first_token + own_token + at;
#ifdef HALF_FLOATS
        sums[at] *= scale_of_halves(token);
#endif
        finish(token, first_row + own_row, sums[at].xy);
        finish(token, first_row + own_row + 2, sums[at].zw);
    }
}
