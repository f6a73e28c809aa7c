// A block's tile of the implicit matrix product: some pixels of the batch, by some filters of a
// group.
//
// A step holds TERMS terms in shared memory, as a float4 of channels for each pixel and for each
// filter. The weights are stored just so, tile after tile and filled up with zeros. Neighbouring
// blocks have the same pixels, which they then find in the cache.
#pragma once

#include "problem.cuh"

template <int PIXELS, int FILTERS, int TERMS>
struct Step {
    float4 pixels[TERMS * PIXELS];
    float4 weights[TERMS * FILTERS];
};

template <int PIXELS, int FILTERS, int TERMS, int THREADS>
struct Tile {
    static_assert(THREADS % PIXELS == 0, "a thread must fetch for one pixel alone");
    static_assert(TERMS * PIXELS % THREADS == 0 && TERMS * FILTERS % THREADS == 0, "uneven loads");
    // Load `i` of a thread goes to cell `threadIdx.x + i * THREADS` of the step.
    static constexpr int PIXEL_LOADS = TERMS * PIXELS / THREADS;
    static constexpr int WEIGHT_LOADS = TERMS * FILTERS / THREADS;
    static constexpr u64 NOWHERE = ~u64(0);

    const Problem& p;
    // Where each pixel lies in the output's quad 0. It can be read after the first barrier.
    const u64* places;
    // This block's share of the steps, and the output's quads that the tile has.
    u32 first_step, end_step, first_quad, end_quad;
    // This thread's, for its loads.
    const float4 *corner, *weights;
    u32 top, left;

    DEVICE u64 out_plane() const { return (u64)p.out_height * p.out_width; }

    DEVICE Tile(const Problem& problem) : p(problem) {
        const u32 group_quads = quads(p.filters / p.groups);
        const u32 in_group = (group_quads + FILTERS / 4 - 1) / (FILTERS / 4);
        const u32 filter_tile = p.splits.tile() % (in_group * p.groups);
        const u32 group = filter_tile / in_group, steps = p.term_count / TERMS;
        first_step = p.splits.first_of(steps), end_step = p.splits.end_of(steps);
        first_quad = group * group_quads + filter_tile % in_group * (FILTERS / 4);
        end_quad = (group + 1) * group_quads;
        weights = p.weights + (u64)filter_tile * p.term_count * FILTERS + threadIdx.x;

        u64 pixel = (u64)(p.splits.tile() / (in_group * p.groups)) * PIXELS + threadIdx.x % PIXELS;
        // Pixels past the end read the first, and are not stored.
        const bool exists = pixel < p.images * out_plane();
        if (!exists) pixel = 0;
        const u64 image = pixel / out_plane();
        const Window window(p, pixel - image * out_plane());
        const u64 quad = image * quads(p.channels) + group * quads(p.channels / p.groups);
        corner = p.input + (long long)(quad * p.height * p.width) + window.offset;
        top = window.top, left = window.left;

        __shared__ u64 all_places[PIXELS];
        places = all_places;
        if (threadIdx.x < PIXELS)
            all_places[threadIdx.x] =
                exists ? pixel + image * (quads(p.filters) - 1) * out_plane() : NOWHERE;
    }

    // Among a step's.
    static DEVICE u32 term_of(int load) { return threadIdx.x / PIXELS + load * (THREADS / PIXELS); }

    // A step past the last stands for the last.
    DEVICE const Term* terms_of(u32 step) const {
        return p.terms + (step < end_step ? step : end_step - 1) * TERMS;
    }

    // False for the padding.
    DEVICE bool has(Term term) const {
        return (top + term.down < p.height) & (left + term.across < p.width) & (term.offset >= 0);
    }

    DEVICE const float4* weight_source(u32 step, int load) const {
        return weights + (u64)step * (TERMS * FILTERS) + load * THREADS;
    }

    // Writes a thread's `sums`, for its evenly spaced pixels and quads of the tile. A quad's loads
    // come before its stores, which they could not overtake.
    template <int OWN_PIXELS, int OWN_QUADS>
    DEVICE void finish(float4 (&sums)[OWN_PIXELS][OWN_QUADS], uint2 pixels, uint2 quads) const {
        u64 own_places[OWN_PIXELS];
        UNROLL for (int x = 0; x < OWN_PIXELS; x++) own_places[x] = places[pixels.x + x * pixels.y];
        UNROLL for (int y = 0; y < OWN_QUADS; y++) {
            const u32 quad = first_quad + quads.x + y * quads.y;
            const float4 bias = quad < end_quad ? __ldg(&p.bias[quad]) : all_lanes(0.0f);
            UNROLL for (int x = 0; x < OWN_PIXELS; x++) {
                const bool is_read = p.residual && own_places[x] != NOWHERE && quad < end_quad;
                const float4 residual =
                    is_read ? p.residual[own_places[x] + quad * out_plane()] : all_lanes(0.0f);
                sums[x][y] = plus(plus(sums[x][y], bias), residual);
            }
            UNROLL for (int x = 0; x < OWN_PIXELS; x++) {
                const float4 result = activated(p, quad, sums[x][y]);
                if (own_places[x] != NOWHERE && quad < end_quad)
                    p.output[own_places[x] + quad * out_plane()] = result;
            }
        }
    }
};
