// Products for many tokens, on tensor cores: factors in f16, and sums in f32.
//
// A block makes 128 tokens by 128 rows, two slabs at a step, and each of its 8 warps 64 by 32. The
// next step's inputs are copied to shared memory, and its weights loaded, while this one
// multiplies.

#include "dialect.cuh"

template <uint FORMAT>
struct Gemm : Kernel {
    CONSTANT uint THREADS = 256, TILE = 128;
    // Of 16 bytes, in a row of a step.
    CONSTANT uint LINES = 8;
#include "product.h"

    SHARED(uvec4, input_tiles, 2 * TILE * LINES)
    SHARED(uvec4, weight_tile, TILE* LINES)

    // The eight rows of a matrix that `ldmatrix` reads lie in different banks.
    DEVICE uint swizzled(uint row, uint line) {
        return row * LINES + (line ^ row % LINES);
    }

    DEVICE void start_copy(uint first_token, uint step, uint thread) {
        UNROLL for (uint pass = 0; pass < TILE * LINES / THREADS; pass++) {
            uint token = (pass * THREADS + thread) / LINES, line = thread % LINES;
            uvec4* target = &input_tiles[step % 2 * TILE * LINES + swizzled(token, line)];
            uint source = min(first_token + token, tokens - 1) * slabs * 4 + step * LINES + line;
            copy_async((float4*)target, (const float4*)&prepared[source], true);
        }
    }

    // A byte under the exponent of 1024 is the f16 for 1024 more than that byte.
    DEVICE uvec4 unpack(Slab slab, uint octet) {
        if (FORMAT < Q8_0) return halves_of(slab, octet);
        Steps steps = steps_of(slab);
        float offset = -1024.f - (has_signed_codes() ? 128.f : zero_code()),
              scale = steps.scales[octet / 2], least = steps.least[octet / 2];
        uint words[4];
        UNROLL for (uint at = 0; at < 4; at++) {
            uint codes = codes_of(slab, 2 * octet + at / 2) ^ (has_signed_codes() ? 0x80808080u : 0);
            uint raised = __byte_perm(codes, 0x64646464u, at % 2 == 0 ? 0x4140 : 0x4342);
            uint centred = fma_halves(raised, to_halves(1.f, 1.f), to_halves(offset, offset));
            words[at] = fma_halves(centred, to_halves(scale, scale), to_halves(least, least));
        }
        return {words[0], words[1], words[2], words[3]};
    }

    DEVICE void run(uint block, uint thread) {
        uint batches = (tokens + TILE - 1) / TILE, steps = slabs / 2;
        uint first_token = block % batches * TILE, first_row = block / batches * TILE;
        uint lane = thread % 32, warp_token = thread / 32 % 2 * 64, warp_row = thread / 64 * 32;
        // Eight neighbours load both slabs of a panel.
        uint own_row = thread / 8 * PANEL_ROWS + thread % PANEL_ROWS, own_slab = thread / 4 % 2;
        float sums[4][4][4] = {};

        start_copy(first_token, 0, thread);
        commit_copies();
        Slab slab = load_slab(first_row + own_row, own_slab);
        _Pragma("unroll 1") for (uint step = 0; step < steps; step++) {
            barrier();
            UNROLL for (uint octet = 0; octet < 4; octet++)
                weight_tile[swizzled(own_row, 4 * own_slab + octet)] = unpack(slab, octet);
            if (step + 1 < steps) {
                start_copy(first_token, step + 1, thread);
                slab = load_slab(first_row + own_row, 2 * (step + 1) + own_slab);
            }
            commit_copies();
            wait_for_copies<1>();
            barrier();

            const uvec4* input_tile = &input_tiles[step % 2 * TILE * LINES];
            _Pragma("unroll 2") for (uint line = 0; line < LINES; line += 2) {
                uint b[2][4];
                UNROLL for (uint n = 0; n < 2; n++) {
                    uint row = warp_row + 16 * n + lane / 16 * 8 + lane % 8;
                    load_matrices(b[n], &weight_tile[swizzled(row, line + lane / 8 % 2)]);
                }
                UNROLL for (uint m = 0; m < 4; m++) {
                    uint a[4], token = warp_token + 16 * m + lane % 16;
                    load_matrices(a, &input_tile[swizzled(token, line + lane / 16)]);
                    UNROLL for (uint n = 0; n < 4; n++)
                        mma_halves(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
                }
            }
        }

        // Through shared memory, 32 tokens at a time, so that a warp writes one run of a row.
        CONSTANT uint PAIRS = TILE / 2, STRIDE = PAIRS + 4;
        vec2* pairs = (vec2*)input_tiles;
        UNROLL for (uint m = 0; m < 4; m++) {
            barrier();
            UNROLL for (uint at = 0; at < 8; at++) {
                uint n = at / 2, token = warp_token / 4 + at % 2 * 8 + lane / 4;
                pairs[token * STRIDE + warp_row / 2 + 4 * n + lane % 4] =
                    vec2(sums[m][n][at % 2 * 2], sums[m][n][at % 2 * 2 + 1]);
            }
            barrier();
            _Pragma("unroll 1") for (uint at = thread / PAIRS; at < 32; at += THREADS / PAIRS) {
                uint token = first_token + at / 16 * 64 + 16 * m + at % 16, pair = thread % PAIRS;
                finish(token, first_row + 2 * pair,
                       pairs[at * STRIDE + pair] * scale_of_halves(token));
            }
        }
    }
};

// `kernels.rs` in graph-cuda names them. Weights in f32 are not rounded, and so not multiplied
// here.
ENTRY(gemm_f16, 2, Gemm<1>)
ENTRY(gemm_bf16, 2, Gemm<2>)
ENTRY(gemm_q8_0, 2, Gemm<3>)
ENTRY(gemm_q4_0, 2, Gemm<4>)
ENTRY(gemm_q4_1, 2, Gemm<5>)
ENTRY(gemm_q5_0, 2, Gemm<6>)
ENTRY(gemm_q5_1, 2, Gemm<7>)
ENTRY(gemm_q4_k, 2, Gemm<8>)
ENTRY(gemm_q5_k, 2, Gemm<9>)
ENTRY(gemm_q6_k, 2, Gemm<10>)
ENTRY(gemm_q2_k, 2, Gemm<11>)
ENTRY(gemm_levels_3, 2, Gemm<12>)
ENTRY(gemm_levels_4, 2, Gemm<13>)
ENTRY(gemm_small_levels, 2, Gemm<14>)
