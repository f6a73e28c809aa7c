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

    const Problem& p;
    // This thread's, for its loads.
    const float4 *corner, *weights;
    u32 top, left;

    DEVICE u32 tiles_in_group() const { return (p.filters / p.groups + FILTERS - 1) / FILTERS; }
    DEVICE u32 filter_tile() const { return blockIdx.x % (tiles_in_group() * p.groups); }
    DEVICE u32 group() const { return filter_tile() / tiles_in_group(); }
    DEVICE u64 first_pixel() const {
        return (u64)(blockIdx.x / (tiles_in_group() * p.groups)) * PIXELS;
    }
    DEVICE u64 out_plane() const { return (u64)p.out_height * p.out_width; }
    DEVICE u32 steps() const { return p.term_count / TERMS; }

    DEVICE Tile(const Problem& problem) : p(problem) {
        u64 pixel = first_pixel() + threadIdx.x % PIXELS;
        // Pixels past the end read the first, and are not stored.
        if (pixel >= p.images * out_plane()) pixel = 0;
        u64 image = pixel / out_plane();
        Window window(p, pixel - image * out_plane());
        u64 quad = image * quads(p.channels) + group() * quads(p.channels / p.groups);
        corner = p.input + (long long)(quad * p.height * p.width) + window.offset;
        weights = p.weights + (u64)filter_tile() * p.term_count * FILTERS + threadIdx.x;
        top = window.top, left = window.left;
    }

    // Null for the padding.
    DEVICE const float4* pixel_source(u32 step, int load) const {
        Term term = p.terms[step * TERMS + (threadIdx.x + load * THREADS) / PIXELS];
        bool is_inside = top + term.down < p.height && left + term.across < p.width;
        return is_inside && term.offset >= 0 ? corner + term.offset : nullptr;
    }

    DEVICE const float4* weight_source(u32 step, int load) const {
        return weights + (u64)step * (TERMS * FILTERS) + load * THREADS;
    }

    // Where the tile's `pixel` lies in the output's quad 0. False past the end of the batch.
    DEVICE bool find_pixel(u32 pixel, u64& place) const {
        u64 number = first_pixel() + pixel, image = number / out_plane();
        place = number + image * (quads(p.filters) - 1) * out_plane();
        return image < p.images;
    }

    // The output's number for the tile's quad `own`. False past the end of the group.
    DEVICE bool find_quad(u32 own, u32& quad) const {
        u32 group_quads = quads(p.filters / p.groups);
        own += filter_tile() % tiles_in_group() * (FILTERS / 4);
        quad = group() * group_quads + own;
        return own < group_quads;
    }
};
