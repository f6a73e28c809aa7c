// Convolution in tf32, on tensor cores: pixels are the rows of the product, and filters its
// columns. Asynchronous copies keep all but one of the STAGES on their way.
//
// With g = lane / 4 and t = lane % 4, a lane holds these parts of `mma.m16n8k8`'s operands:
//
//     a[i]  row g + 8 (i % 2), depth t + 4 (i / 2)
//     b[i]  depth t + 4 i, column g
//     c[i]  row g + 8 (i / 2), column 2 t + i % 2
//
// So each register of a and b is lane t of quad g among eight neighbouring quads, which is one of
// `ldmatrix`'s matrices. The host has rounded the weights, and has ordered each 16 filters so that
// a lane's two columns in two neighbouring products make one quad.
#pragma once

#include "ampere.cuh"
#include "tile.cuh"

// Tensor cores cut off all but ten bits of a mantissa. This adds half of the last of those on
// average, and never a whole one. It takes one instruction, where rounding takes three.
DEVICE u32 before_the_cut(u32 bits) {
    return __float_as_uint(__uint_as_float(bits) * (1.0f + 0.72f / 2048));
}

// The warps lie ACROSS the pixels and DOWN the filters.
template <int PIXELS, int FILTERS, int TERMS, int STAGES, int ACROSS, int DOWN>
DEVICE void tensor_cores(const Problem& p) {
    constexpr int THREADS = 32 * ACROSS * DOWN, ROWS = PIXELS / ACROSS / 16,
                  PAIRS = FILTERS / DOWN / 16;
    typedef Tile<PIXELS, FILTERS, TERMS, THREADS> OwnTile;
    struct Stage : Step<PIXELS, FILTERS, TERMS> {
        // Those of the step whose copies begin during this one.
        Term later_terms[TERMS];
    };
    Stage* const stages = (Stage*)dynamic_shared();

    let_next_kernel_begin();
    const OwnTile tile(p);
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const u32 first_pixel = warp % ACROSS * 16 * ROWS, first_filter = warp / ACROSS * 16 * PAIRS;
    float sums[ROWS][2 * PAIRS][4] = {};

    // Past the end it commits an empty group, so that the waits can always count the same.
    auto fetch = [&](u32 step, const Term* terms) {
        Stage& stage = stages[step % STAGES];
        if (step < tile.end_step) {
            Term own[OwnTile::PIXEL_LOADS];
            UNROLL for (int load = 0; load < OwnTile::PIXEL_LOADS; load++) own[load] =
                terms[tile.term_of(load)];
            UNROLL for (int load = 0; load < OwnTile::WEIGHT_LOADS; load++) copy_async(
                &stage.weights[threadIdx.x + load * THREADS], tile.weight_source(step, load), true);
            UNROLL for (int load = 0; load < OwnTile::PIXEL_LOADS; load++)
                copy_async_cached(&stage.pixels[threadIdx.x + load * THREADS],
                                  tile.corner + own[load].offset, tile.has(own[load]));
            if (threadIdx.x < TERMS)
                copy_async((float4*)&stage.later_terms[threadIdx.x],
                           (const float4*)&tile.terms_of(step + STAGES - 1)[threadIdx.x], true);
        }
        commit_copies();
    };

    __shared__ Term first_terms[STAGES - 1][TERMS];
    if (threadIdx.x < (STAGES - 1) * TERMS)
        first_terms[0][threadIdx.x] =
            tile.terms_of(tile.first_step + threadIdx.x / TERMS)[threadIdx.x % TERMS];
    __syncthreads();
    wait_for_earlier_kernels();
    NO_UNROLL for (u32 at = 0; at < STAGES - 1; at++) fetch(tile.first_step + at, first_terms[at]);
    NO_UNROLL for (u32 step = tile.first_step; step < tile.end_step; step++) {
        const Stage& stage = stages[step % STAGES];
        wait_for_copies<STAGES - 2>();
        // Now this step has arrived for every thread, and all are done with the one before.
        __syncthreads();

        const float4* pixels = &stage.pixels[lane / 16 * PIXELS + first_pixel + lane % 16];
        const float4* weights =
            &stage.weights[lane / 8 % 2 * FILTERS + first_filter + lane / 16 * 8 + lane % 8];
        u32 a[2][ROWS][4], b[2][PAIRS][4];
        auto load = [&](int term) {
            UNROLL for (int row = 0; row < ROWS; row++)
                load_matrices(a[term / 2 % 2][row], &pixels[term * PIXELS + 16 * row]);
            UNROLL for (int pair = 0; pair < PAIRS; pair++)
                load_matrices(b[term / 2 % 2][pair], &weights[term * FILTERS + 16 * pair]);
        };
        load(0);
        UNROLL for (int term = 0; term < TERMS; term += 2) {
            if (term + 2 < TERMS) load(term + 2);
            UNROLL for (int row = 0; row < ROWS; row++) {
                u32(&left)[4] = a[term / 2 % 2][row];
                UNROLL for (int at = 0; at < 4; at++) left[at] = before_the_cut(left[at]);
                UNROLL for (int column = 0; column < 2 * PAIRS; column++) {
                    const u32* right = &b[term / 2 % 2][column / 2][column % 2 * 2];
                    mma(sums[row][column], left, {right[0], right[1]});
                }
            }
            // By now the tensor cores have something to do.
            if (term == 0) fetch(step + STAGES - 1, stage.later_terms);
        }
    }

    if (!p.splits.add_up<THREADS, 8 * ROWS * PAIRS>(&sums[0][0][0])) return;
    float4 quads[2 * ROWS][PAIRS];
    UNROLL for (int at = 0; at < 2 * ROWS * PAIRS; at++) {
        const int x = at / PAIRS, y = at % PAIRS;
        const float *low = &sums[x / 2][2 * y][x % 2 * 2],
                    *high = &sums[x / 2][2 * y + 1][x % 2 * 2];
        quads[x][y] = make_float4(low[0], low[1], high[0], high[1]);
    }
    tile.finish(quads, {first_pixel + lane / 4, 8}, {first_filter / 4 + lane % 4, 4});
}

// BLOCKS should fit a multiprocessor at once, which bounds the registers.
#define KERNEL(PIXELS, FILTERS, TERMS, STAGES, ACROSS, DOWN, BLOCKS)         \
    extern "C" __global__ void __launch_bounds__(32 * ACROSS * DOWN, BLOCKS) \
        tf32_##PIXELS##x##FILTERS(const Problem p) {                         \
        tensor_cores<PIXELS, FILTERS, TERMS, STAGES, ACROSS, DOWN>(p);       \
    }
