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

    const OwnTile tile(p);
    // Neighbouring threads have neighbouring pixels and the same filters: their reads of shared
    // memory never conflict, and their stores coalesce.
    const int across = threadIdx.x % ACROSS, down = threadIdx.x / ACROSS;
    float4 next_pixels[OwnTile::PIXEL_LOADS], next_weights[OwnTile::WEIGHT_LOADS];
    float sums[OWN_QUADS * 4][OWN_PIXELS] = {};

    auto fetch = [&](u32 step) {
#pragma unroll
        for (int load = 0; load < OwnTile::PIXEL_LOADS; load++) {
            const float4* source = tile.pixel_source(step, load);
            next_pixels[load] = source ? __ldg(source) : all_lanes(0.0f);
        }
#pragma unroll
        for (int load = 0; load < OwnTile::WEIGHT_LOADS; load++) {
            next_weights[load] = __ldg(tile.weight_source(step, load));
        }
    };

    const u32 steps = tile.steps();
    fetch(0);
    for (u32 step = 0; step < steps; step++) {
        auto& buffer = buffers[step % 2];
#pragma unroll
        for (int load = 0; load < OwnTile::PIXEL_LOADS; load++) {
            buffer.pixels[threadIdx.x + load * THREADS] = next_pixels[load];
        }
#pragma unroll
        for (int load = 0; load < OwnTile::WEIGHT_LOADS; load++) {
            buffer.weights[threadIdx.x + load * THREADS] = next_weights[load];
        }
        __syncthreads();
        if (step + 1 < steps) fetch(step + 1);

#pragma unroll
        for (int term = 0; term < TERMS; term++) {
            float4 pixels[OWN_PIXELS];
#pragma unroll
            for (int x = 0; x < OWN_PIXELS; x++) {
                pixels[x] = buffer.pixels[term * PIXELS + x * ACROSS + across];
            }
#pragma unroll
            for (int filter = 0; filter < OWN_QUADS * 4; filter++) {
                float4 weight = buffer.weights[term * FILTERS + down * OWN_QUADS * 4 + filter];
#pragma unroll
                for (int x = 0; x < OWN_PIXELS; x++) {
                    float& sum = sums[filter][x];
                    sum += weight.x * pixels[x].x;
                    sum += weight.y * pixels[x].y;
                    sum += weight.z * pixels[x].z;
                    sum += weight.w * pixels[x].w;
                }
            }
        }
    }

#pragma unroll
    for (int x = 0; x < OWN_PIXELS; x++) {
        u64 place;
        if (!tile.find_pixel(x * ACROSS + across, place)) break;
#pragma unroll
        for (int y = 0; y < OWN_QUADS; y++) {
            u32 quad;
            if (!tile.find_quad(down * OWN_QUADS + y, quad)) break;
            const int f = 4 * y;
            float4 sum = make_float4(sums[f][x], sums[f + 1][x], sums[f + 2][x], sums[f + 3][x]);
            finish(p, place + quad * tile.out_plane(), quad, sum);
        }
    }
}

// BLOCKS should fit a multiprocessor at once, which bounds the registers.
#define KERNEL(PIXELS, FILTERS, TERMS, OWN_PIXELS, OWN_QUADS, BLOCKS)                           \
    extern "C" __global__ void __launch_bounds__(PIXELS / OWN_PIXELS * FILTERS / OWN_QUADS / 4, \
                                                 BLOCKS)                                        \
        f32_##PIXELS##x##FILTERS(const Problem p) {                                             \
        implicit_gemm<PIXELS, FILTERS, TERMS, OWN_PIXELS, OWN_QUADS>(p);                        \
    }
