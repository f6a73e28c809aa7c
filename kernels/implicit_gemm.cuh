// Convolution in f32. Each thread keeps a block of sums in registers, and fetches its share of the
// next step while it multiplies this one. Two buffers need one barrier for each step.
#pragma once

#include "tile.cuh"

// Each thread has OWN_PIXELS pixels and OWN_QUADS quads of filters.
template <int PIXELS, int FILTERS, int TERMS, int OWN_PIXELS, int OWN_QUADS>
DEVICE void implicit_gemm(const Problem& p) {
    constexpr int ACROSS = PIXELS / OWN_PIXELS, DOWN = FILTERS / 4 / OWN_QUADS;
    constexpr int THREADS = ACROSS * DOWN;
    typedef Tile<PIXELS, FILTERS, TERMS, THREADS> OwnTile;
    __shared__ Step<PIXELS, FILTERS, TERMS> buffers[2];

    let_next_kernel_begin();
    const OwnTile tile(p);
    // Neighbouring threads have neighbouring pixels and the same filters: their reads of shared
    // memory never conflict, and their stores coalesce.
    const u32 across = threadIdx.x % ACROSS, down = threadIdx.x / ACROSS;
    float4 next_pixels[OwnTile::PIXEL_LOADS], next_weights[OwnTile::WEIGHT_LOADS];
    float4 sums[OWN_PIXELS][OWN_QUADS] = {};

    // A step's terms come one step before its pixels, which would otherwise wait for them.
    Term terms[OwnTile::PIXEL_LOADS];
    auto fetch_terms = [&](u32 step) {
        UNROLL for (int load = 0; load < OwnTile::PIXEL_LOADS; load++) terms[load] =
            tile.terms_of(step)[tile.term_of(load)];
    };
    auto fetch = [&](u32 step) {
        UNROLL for (int load = 0; load < OwnTile::PIXEL_LOADS; load++) next_pixels[load] =
            tile.has(terms[load]) ? tile.corner[terms[load].offset] : all_lanes(0.0f);
        UNROLL for (int load = 0; load < OwnTile::WEIGHT_LOADS; load++) next_weights[load] =
            __ldg(tile.weight_source(step, load));
        fetch_terms(step + 1);
    };

    fetch_terms(tile.first_step);
    wait_for_earlier_kernels();
    fetch(tile.first_step);
    NO_UNROLL for (u32 step = tile.first_step; step < tile.end_step; step++) {
        auto& buffer = buffers[step % 2];
        UNROLL for (int load = 0; load < OwnTile::PIXEL_LOADS; load++)
            buffer.pixels[threadIdx.x + load * THREADS] = next_pixels[load];
        UNROLL for (int load = 0; load < OwnTile::WEIGHT_LOADS; load++)
            buffer.weights[threadIdx.x + load * THREADS] = next_weights[load];
        __syncthreads();
        if (step + 1 < tile.end_step) fetch(step + 1);

        UNROLL for (int term = 0; term < TERMS; term++) {
            float4 pixels[OWN_PIXELS];
            UNROLL for (int x = 0; x < OWN_PIXELS; x++) pixels[x] =
                buffer.pixels[term * PIXELS + x * ACROSS + across];
            UNROLL for (int filter = 0; filter < OWN_QUADS * 4; filter++) {
                const float4 weight =
                    buffer.weights[term * FILTERS + down * OWN_QUADS * 4 + filter];
                UNROLL for (int at = 0; at < 4 * OWN_PIXELS; at++) {
                    const int lane = at / OWN_PIXELS, x = at % OWN_PIXELS;
                    (&sums[x][filter / 4].x)[filter % 4] +=
                        (&weight.x)[lane] * (&pixels[x].x)[lane];
                }
            }
        }
    }

    if (p.splits.add_up<THREADS, 4 * OWN_PIXELS * OWN_QUADS>(&sums[0][0].x))
        tile.finish(sums, {across, ACROSS}, {down * OWN_QUADS, 1});
}

// BLOCKS should fit a multiprocessor at once, which bounds the registers.
#define KERNEL(PIXELS, FILTERS, TERMS, OWN_PIXELS, OWN_QUADS, BLOCKS)                           \
    extern "C" __global__ void __launch_bounds__(PIXELS / OWN_PIXELS * FILTERS / OWN_QUADS / 4, \
                                                 BLOCKS)                                        \
        f32_##PIXELS##x##FILTERS(const Problem p) {                                             \
        implicit_gemm<PIXELS, FILTERS, TERMS, OWN_PIXELS, OWN_QUADS>(p);                        \
    }
