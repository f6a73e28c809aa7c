// A product for few tokens, which is bound by reading the weights once.
//
// A group takes ROWS rows of weights and TOKENS tokens. Each thread sums every SLICES-th slab of
// one row, and the slices are added within a subgroup and then in shared memory. Groups with the
// same weights are neighbours, so that all but the first find them in the cache.
//
// For one token it also serves a mixture of experts. A token is then a row and one of its choices,
// the matrix has one expert after another, and the routes stand in the place of the residual.

#include "product.h"

CONSTANT uint SLICES = THREADS / ROWS;

// None, unless it is a mixture.
NUMBER(11, chosen)
NUMBER(12, expert_rows)
NUMBER(13, combines)

SHARED(float, partial_sums, TOKENS* THREADS)

// For an even `row` of an expert whose first is `first`, and the next.
DEVICE void finish_expert(uint token, uint first, uint row, vec2 sums) {
    if (has_bias != 0) sums += vec2(bias[first + row], bias[first + row + 1]);
    uint column = gate_kind != NO_GATE ? row / 2 : row, at = token * expert_rows + column;
    if (combines == 0)
        at = token / chosen * result_stride + (column / 32 * chosen + token % chosen) * 32 +
             column % 32;
    if (gate_kind != NO_GATE) results[at] = apply_gate(sums);
    else results[at] = sums.x, results[at + 1] = sums.y;
}

DEVICE void run(uint group, uint thread) {
    uint batches = (tokens + TOKENS - 1) / TOKENS;
    uint first_token = group % batches * TOKENS, first_row = group / batches * ROWS;
    // Where the token's input begins, and from each of its slabs to the next.
    uint first_slab = first_token * slabs, slab_stride = 1, first_of_expert = 0;
    bool is_mixture = TOKENS == 1 && chosen != 0;
    if (is_mixture) {
        wait_for_earlier_kernels();
        uint row = first_token / chosen, choice = first_token % chosen;
        first_of_expert = uint(residual[row * stride_of(2 * chosen) + choice]) * expert_rows;
        first_row += first_of_expert - first_weight_row;
        // Another part of the matrix has it.
        if (first_row >= weight_rows) return;
        slab_stride = combines != 0 ? chosen : 1;
        first_slab = row * slabs * slab_stride + (combines != 0 ? choice : 0);
    }
    float sums[TOKENS];
    UNROLL for (uint at = 0; at < TOKENS; at++) sums[at] = 0.f;

    // No kernel writes the weights, so the first are on their way while the inputs are being made.
    uint own_row = first_row + thread % ROWS;
    Slab ahead[SLABS_AHEAD];
    UNROLL for (uint turn = 0; turn < SLABS_AHEAD; turn++) ahead[turn] =
        load_slab(own_row, min(thread / ROWS + turn * SLICES, slabs - 1));
    wait_for_earlier_kernels();

    NO_UNROLL for (uint first = thread / ROWS; first < slabs; first += SLABS_AHEAD * SLICES) {
        UNROLL for (uint turn = 0; turn < SLABS_AHEAD; turn++) {
            uint index = first + turn * SLICES, later = index + SLABS_AHEAD * SLICES;
            if (index >= slabs) break;
            Slab slab = ahead[turn];
            uint own = first_slab + index * slab_stride;
#ifdef HAS_BYTE_DOT
            if (FORMAT >= Q8_0) {
                uvec4 codes[2] = {line_of_codes(slab, 0), line_of_codes(slab, 1)};
                Steps steps = steps_of(slab);
                UNROLL for (uint at = 0; at < TOKENS; at++) {
                    uint line = (own + min(at, tokens - 1 - first_token) * slabs) * 3;
                    sums[at] += product_of_bytes(codes, steps, prepared[line], prepared[line + 1],
                                                 uintBitsToFloat(prepared[line + 2]));
                }
            } else
#endif
            {
                UNROLL for (uint octet = 0; octet < 4; octet++) {
                    Octet weights = octet_of(slab, octet);
                    UNROLL for (uint at = 0; at < TOKENS; at++) {
                        uint line =
                            (own + min(at, tokens - 1 - first_token) * slabs) * 8 + 2 * octet;
                        sums[at] += dot(weights.low, uintBitsToFloat(prepared[line])) +
                                    dot(weights.high, uintBitsToFloat(prepared[line + 1]));
                    }
                }
            }
            if (later < slabs) ahead[turn] = load_slab(own_row, later);
        }
    }

    UNROLL for (uint at = 0; at < TOKENS; at++) {
        UNROLL for (uint lanes = ROWS; lanes < LANES; lanes *= 2) sums[at] +=
            lane_xor(sums[at], lanes);
        partial_sums[at * THREADS + thread] = sums[at];
    }
    barrier();
    NO_UNROLL for (uint pair = 2 * thread; pair < TOKENS * ROWS; pair += 2 * THREADS) {
        uint token = pair / ROWS, row = pair % ROWS;
        vec2 total = vec2(0.f, 0.f);
        UNROLL for (uint other = 0; other < THREADS; other += max(ROWS, LANES)) {
            uint at = token * THREADS + other + row;
            total += vec2(partial_sums[at], partial_sums[at + 1]);
        }
        if (!is_mixture) finish(first_token + token, first_row + row, total);
        else finish_expert(first_token, first_of_expert, group / batches * ROWS + row, total);
    }
}
