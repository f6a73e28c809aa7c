// Products for many tokens, on tensor cores: factors in f16, and sums in f32.
//
// Weights are the left factor, and go from memory to the tensor cores through registers alone. A
// *step* is four slabs. Lane 4g + t loads slab t of the rows g and g + 8 of each *band* of 16 rows,
// and the step's product number j takes quad j of each. `prepare.h` has put the inputs in that
// order. They wait in shared memory, STAGES steps at a time.
#pragma once

#include "dialect.cuh"

// Each warp has BANDS bands, and all of the block's TOKENS.
template <uint FORMAT, uint TOKENS, uint WARPS, uint BANDS, uint STAGES, bool HAS_WARPGROUPS>
struct TiledProduct : Kernel {
    CONSTANT uint THREADS = 32 * WARPS, ROWS = 16 * BANDS * WARPS;
    // Of 16 bytes, in a token's step.
    CONSTANT uint LINES = 16;
    CONSTANT bool IS_EARLY = true;
#include "product.h"

    SHARED(u64, signals, STAGES)

    const Splits splits = launch.splits;
    const uint steps = (slabs + 3) / 4, batches = (tokens + TOKENS - 1) / TOKENS;
    const uint first_step = splits.first_of(steps), end_step = splits.end_of(steps);
    const uint first_token = splits.tile() % batches * TOKENS;
    const uint first_row = splits.tile() / batches * ROWS;
    const uint thread = threadIdx.x, lane = thread % 32,
               own_row = thread / 32 * 16 * BANDS + lane / 4;
    uvec4* const stages = (uvec4*)dynamic_shared();

    typedef float Sums[BANDS][TOKENS / 8][4];
    struct Slabs {
        Slab of[BANDS][2];
    };

    // As in memory, each half of a step has rows of 128 bytes, in which any eight lines below one
    // another lie in different banks.
    DEVICE uvec4* line_of(uint step, uint token, uint line) {
        uint stage = (step - first_step) % STAGES;
        return stages + ((2 * stage + line / 8) * TOKENS + token) * 8 + (line ^ token) % 8;
    }

    // A token past the last is left as it is, and only spoils its own sums. Past the last step it
    // commits an empty group, so that the waits can always count the same.
    DEVICE void start_copy(uint step) {
        const uint lines = 8 * min(TOKENS, tokens - first_token);
        if (step < end_step && (!HAS_WARPGROUPS || thread == 0)) {
            u64* signal = &signals[(step - first_step) % STAGES];
            if constexpr (HAS_WARPGROUPS) expect_bytes(signal, 2 * 16 * lines);
            UNROLL for (uint half = 0; half < 2; half++) {
                float4* target = (float4*)line_of(step, 0, 8 * half);
                const float4* source =
                    (const float4*)&prepared[((2 * step + half) * tokens + first_token) * 8];
                if constexpr (HAS_WARPGROUPS) copy_bulk(target, source, 16 * lines, signal);
                UNROLL for (uint first = 0; !HAS_WARPGROUPS && first < 8 * TOKENS; first += THREADS)
                    copy_async(target + first + thread, source + first + thread,
                               first + thread < lines);
            }
        }
        if constexpr (!HAS_WARPGROUPS) commit_copies();
    }

    // A slab past the last meets inputs that are zero.
    DEVICE Slabs load_step(uint step) {
        Slabs own;
        UNROLL for (uint at = 0; at < 2 * BANDS; at++) own.of[at / 2][at % 2] =
            load_slab(first_row + own_row + 8 * at, min(4 * step + lane % 4, slabs - 1));
        return own;
    }

    // A byte under the exponent of 1024 is the f16 for 1024 more than that byte.
    DEVICE uint unpack(const Slab& slab, uint quad, uint pair) {
        if (FORMAT < Q8_0) return halves_of(slab, quad / 2)[quad % 2 * 2 + pair];
        Steps own = steps_of(slab);
        float offset = -1024.f - (has_signed_codes() ? 128.f : zero_code()),
              scale = own.scales[quad / 4], least = own.least[quad / 4];
        uint codes = codes_of(slab, quad) ^ (has_signed_codes() ? 0x80808080u : 0);
        uint raised = __byte_perm(0x64646464u, codes, pair == 0 ? 0x0504 : 0x0706);
        uint centred = fma_halves(raised, to_halves(1.f, 1.f), to_halves(offset, offset));
        return fma_halves(centred, to_halves(scale, scale), to_halves(least, least));
    }

    DEVICE void unpack(uint (&factors)[BANDS][4], const Slabs& own, uint quad) {
        UNROLL for (uint at = 0; at < 4 * BANDS; at++) factors[at / 4][at % 4] =
            unpack(own.of[at / 4][at % 2], quad, at % 4 / 2);
    }

    DEVICE void multiply_in_warps(Sums& sums, Slabs next) {
        NO_UNROLL for (uint step = first_step; step < end_step; step++) {
            const Slabs own = next;
            next = load_step(step + 1);
            wait_for_copies<STAGES - 2>();
            // Now this step has arrived for every thread, and all are done with the one before.
            barrier();
            start_copy(step + STAGES - 1);
            UNROLL for (uint quad = 0; quad < 8; quad++) {
                uint factors[BANDS][4], inputs[4];
                unpack(factors, own, quad);
                UNROLL for (uint n = 0; n < TOKENS / 8; n += 2) {
                    uint token = 8 * n + lane / 16 * 8 + lane % 8;
                    load_matrices(inputs, line_of(step, token, 2 * quad + lane / 8 % 2));
                    UNROLL for (uint band = 0; band < BANDS; band++) {
                        mma_halves(sums[band][n], factors[band], inputs[0], inputs[1]);
                        mma_halves(sums[band][n + 1], factors[band], inputs[2], inputs[3]);
                    }
                }
            }
        }
    }

    // Each piece of a step is unpacked while the tensor cores work on the piece before.
    DEVICE void multiply_in_warpgroups(Sums& sums, Slabs next) {
        CONSTANT uint PIECE = 4, BLOCKS = TOKENS / 128;
        NO_UNROLL for (uint step = first_step; step < end_step; step++) {
            const Slabs own = next;
            next = load_step(step + 1);
            wait_for_filling(&signals[(step - first_step) % STAGES], (step - first_step) / STAGES);
            UNROLL for (uint first = 0; first < 8; first += PIECE) {
                uint factors[PIECE][BANDS][4];
                UNROLL for (uint at = 0; at < PIECE; at++) unpack(factors[at], own, first + at);
                UNROLL for (uint at = 0; at < PIECE * BANDS; at++)
                    pin(factors[at / BANDS][at % BANDS]);
                begin_products();
                UNROLL for (uint at = 0; at < PIECE * BANDS * BLOCKS; at++) {
                    uint quad = at / BLOCKS / BANDS, band = at / BLOCKS % BANDS,
                         block = at % BLOCKS;
                    start_product(&sums[band][16 * block], factors[quad][band],
                                  line_of(step, 128 * block, 2 * (first + quad)));
                }
                commit_products();
                wait_for_products<1>();
                if (first > 0) continue;
                // Now all are done with the step before.
                barrier();
                start_copy(step + STAGES - 1);
            }
        }
        wait_for_products<0>();
        UNROLL for (uint at = 0; at < BANDS * BLOCKS; at++)
            pin(&sums[at / BLOCKS][at % BLOCKS * 16]);
    }

    // Through shared memory, so that a warp writes one run of a token's row.
    DEVICE void store(const Sums& sums) {
        CONSTANT uint QUADS = ROWS / 4, STRIDE = QUADS + 1, APART = THREADS / QUADS;
        CONSTANT uint TOGETHER = TOKENS / APART < 8 ? TOKENS / APART : 8;
        barrier();
        UNROLL for (uint at = 0; at < BANDS * TOKENS / 2; at++) {
            uint band = at / (TOKENS / 2), n = at % (TOKENS / 2) / 4, i = at % 4;
            uint token = 8 * n + lane % 4 * 2 + i % 2, row = own_row + 16 * band + i / 2 * 8;
            ((float*)stages)[4 * token * STRIDE + row] = sums[band][n][i];
        }
        barrier();

        // What pads a row may be anything, so whole quads are written.
        const uint quad = thread % QUADS, column = first_weight_row + first_row + 4 * quad;
        if (first_row + 4 * quad >= weight_rows) return;
        const vec4 biases = has_bias != 0 ? *(const vec4*)&bias[column] : vec4(0.f);
        NO_UNROLL for (uint first = thread / QUADS; first < TOKENS; first += TOGETHER * APART) {
            // All loads come before any store, which they could not overtake.
            vec4 values[TOGETHER];
            UNROLL for (uint at = 0; at < TOGETHER; at++) {
                uint own = first + at * APART, token = min(first_token + own, tokens - 1);
                float scale = uintBitsToFloat(prepared[tokens * steps * LINES + token].x);
                values[at] = ((const vec4*)stages)[own * STRIDE + quad] * scale + biases;
                if (has_residual != 0)
                    values[at] += *(const vec4*)&residual[token * result_stride + column];
            }
            UNROLL for (uint at = 0; at < TOGETHER; at++) {
                const uint token = first_token + first + at * APART;
                if (token >= tokens) return;
                const vec4 own = values[at];
                float* row = &results[token * result_stride];
                if (gate_kind != NO_GATE)
                    *(vec2*)&row[column / 2] = {apply_gate({own.x, own.y}),
                                                apply_gate({own.z, own.w})};
                else
                    *(vec4*)&row[column] = {floored(own.x), floored(own.y), floored(own.z),
                                            floored(own.w)};
            }
        }
    }

    DEVICE void run(uint, uint) {
        const Slabs first = load_step(first_step);
        if constexpr (HAS_WARPGROUPS) {
            if (thread < STAGES) open_signal(&signals[thread]);
            barrier();
        }
        wait_for_earlier_kernels();
        NO_UNROLL for (uint at = 0; at < STAGES - 1; at++) start_copy(first_step + at);
        Sums sums = {};
        if constexpr (HAS_WARPGROUPS) multiply_in_warpgroups(sums, first);
        else multiply_in_warps(sums, first);
        if (splits.add_up<THREADS, BANDS * TOKENS / 2>(&sums[0][0][0])) store(sums);
    }
};
