// A product with too few tiles to fill the GPU *splits* each tile's terms over several blocks.
#pragma once

#include "basics.cuh"

struct Splits {
    // Room for the sums of every block.
    float4* partials;
    // For each tile, how many of its blocks are done. All are zero between launches.
    u32* arrivals;
    u32 count;

    DEVICE u32 tile() const { return blockIdx.x / count; }
    DEVICE u32 own() const { return blockIdx.x % count; }
    DEVICE u32 first_of(u32 steps) const { return own() * ((steps + count - 1) / count); }
    DEVICE u32 end_of(u32 steps) const {
        u32 end = first_of(steps) + (steps + count - 1) / count;
        return end < steps ? end : steps;
    }

    // True in the tile's last block, which gets the totals. It adds the splits in their own order,
    // so the result does not depend on which came last.
    template <int THREADS, int FLOATS>
    DEVICE bool add_up(float* sums) const {
        if (count == 1) return true;
        constexpr int QUADS = FLOATS / 4;
        float4* all = partials + (u64)tile() * count * (QUADS * THREADS) + threadIdx.x;
#pragma unroll
        for (int at = 0; at < QUADS; at++) {
            const float* quad = &sums[4 * at];
            all[(own() * QUADS + at) * THREADS] = make_float4(quad[0], quad[1], quad[2], quad[3]);
        }
        __threadfence();
        __syncthreads();
        bool is_last = threadIdx.x == 0 && atomicInc(&arrivals[tile()], count - 1) == count - 1;
        if (!__syncthreads_or(is_last)) return false;
        __threadfence();
#pragma unroll
        for (int at = 0; at < FLOATS; at++) sums[at] = 0.0f;
#pragma unroll 1
        for (u32 split = 0; split < count; split++) {
#pragma unroll
            for (int at = 0; at < QUADS; at++) {
                const float4 other = __ldcg(&all[(split * QUADS + at) * THREADS]);
                float* quad = &sums[4 * at];
                quad[0] += other.x, quad[1] += other.y, quad[2] += other.z, quad[3] += other.w;
            }
        }
        return true;
    }
};
