// Convolution in tf32, on tensor cores: pixels are the rows of the product, and filters its
// columns. Asynchronous copies keep two steps on their way. The host has rounded the weights.
//
// With g = lane / 4 and t = lane % 4, a lane holds these parts of `mma.m16n8k8`'s operands:
//
//     a[i]  row g + 8 (i % 2), depth t + 4 (i / 2)
//     b[i]  depth t + 4 i, column g
//     c[i]  row g + 8 (i / 2), column 2 t + i % 2
//
// So each register of a and b is lane t of quad g among eight neighbouring quads: float number
// `lane` of those, and no two lanes share a bank.
#pragma once

#include "ampere.cuh"
#include "tile.cuh"

// The block's four warps take a quarter each.
template <int PIXELS, int FILTERS>
DEVICE void tensor_cores(const Problem& p) {
    constexpr int THREADS = 128, TERMS = 4, STAGES = 3, ROWS = PIXELS / 32, COLUMNS = FILTERS / 16;
    typedef Tile<PIXELS, FILTERS, TERMS, THREADS> OwnTile;
    __shared__ Step<PIXELS, FILTERS, TERMS> buffers[STAGES];

    const OwnTile tile(p);
    const u32 steps = tile.steps();
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first_pixel = warp % 2 * (PIXELS / 2), first_filter = warp / 2 * (FILTERS / 2);
    float sums[ROWS][COLUMNS][4] = {};

    // Past the end it commits an empty group, so that the waits can always count the same.
    auto fetch = [&](u32 step) {
        auto& buffer = buffers[step % STAGES];
        if (step < steps) {
#pragma unroll
            for (int load = 0; load < OwnTile::PIXEL_LOADS; load++) {
                const float4* source = tile.pixel_source(step, load);
                float4* target = &buffer.pixels[threadIdx.x + load * THREADS];
                copy_async(target, source ? source : p.input, source != nullptr);
            }
#pragma unroll
            for (int load = 0; load < OwnTile::WEIGHT_LOADS; load++) {
                float4* target = &buffer.weights[threadIdx.x + load * THREADS];
                copy_async(target, tile.weight_source(step, load), true);
            }
        }
        commit_copies();
    };

    for (u32 step = 0; step < STAGES - 1; step++) fetch(step);
    for (u32 step = 0; step < steps; step++) {
        wait_for_copies<STAGES - 2>();
        // Now this step has arrived for every thread, and all are done with the one before.
        __syncthreads();
        fetch(step + STAGES - 1);

        const auto& buffer = buffers[step % STAGES];
        const float* pixels = (const float*)&buffer.pixels[first_pixel] + lane;
        const float* weights = (const float*)&buffer.weights[first_filter] + lane;
#pragma unroll
        for (int term = 0; term < TERMS; term += 2) {
            u32 a[ROWS][4], b[COLUMNS][2];
#pragma unroll
            for (int at = 0; at < ROWS * 4; at++) {
                const int row = at / 4, i = at % 4;
                a[row][i] = to_tf32(pixels[4 * ((term + i / 2) * PIXELS + 16 * row + 8 * (i % 2))]);
            }
#pragma unroll
            for (int at = 0; at < COLUMNS * 2; at++) {
                const int column = at / 2, i = at % 2;
                b[column][i] = __float_as_uint(weights[4 * ((term + i) * FILTERS + 8 * column)]);
            }
#pragma unroll
            for (int at = 0; at < ROWS * COLUMNS; at++) {
                mma(sums[at / COLUMNS][at % COLUMNS], a[at / COLUMNS], b[at % COLUMNS]);
            }
        }
    }

    // A lane has half a quad: two neighbouring filters of one pixel.
    const int half = lane % 2;
#pragma unroll
    for (int row = 0; row < 2 * ROWS; row++) {
        u64 pixel_place;
        if (!tile.find_pixel(first_pixel + 8 * row + lane / 4, pixel_place)) break;
#pragma unroll
        for (int column = 0; column < COLUMNS; column++) {
            u32 quad;
            if (!tile.find_quad(first_filter / 4 + 2 * column + lane % 4 / 2, quad)) break;
            const u64 place = 2 * (pixel_place + quad * tile.out_plane()) + half;
            const float2 bias = ((const float2*)p.bias)[2 * quad + half];
            const float2 residual =
                p.residual ? ((const float2*)p.residual)[place] : make_float2(0, 0);
            const float* sum = &sums[row / 2][column][row % 2 * 2];
            const u32 filter = 4 * quad + 2 * half;
            ((float2*)p.output)[place] =
                make_float2(result(p, filter, sum[0], bias.x, residual.x),
                            result(p, filter + 1, sum[1], bias.y, residual.y));
        }
    }
}

// BLOCKS should fit a multiprocessor at once, which bounds the registers.
#define KERNEL(PIXELS, FILTERS, BLOCKS)                       \
    extern "C" __global__ void __launch_bounds__(128, BLOCKS) \
        tf32_##PIXELS##x##FILTERS(const Problem p) {          \
        tensor_cores<PIXELS, FILTERS>(p);                     \
    }
