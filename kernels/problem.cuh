// What every kernel is told: `Problem` in conv-cuda's `kernels.rs`.
//
// A tensor is stored as image, quad, row, column, where a quad is a float4 of four channels. The
// lanes past the last channel are zero. Places in a tensor have 64 bits. Coordinates have 32, and
// wrap round in the padding, so that one comparison tells whether they are inside.
#pragma once

#include "splits.cuh"

// One tap of one quad of a group's channels.
struct __align__(16) Term {
    // From a window's corner in the group's first quad. Negative in the terms that fill up a tile.
    long long offset;
    u32 down, across;
};

struct Problem {
    const float4* input;
    float4* output;
    const float4* residual;
    const float4* weights;
    const float4* bias;
    const Term* terms;
    Splits splits;
    u64 images;
    u32 channels, height, width;
    u32 filters, out_height, out_width;
    u32 taps_y, taps_x, stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
    u32 groups, term_count;
    // Results below it are raised to it.
    float floor;
};

DEVICE u32 quads(u32 channels) {
    return (channels + 3) / 4;
}

DEVICE float4 all_lanes(float value) {
    return make_float4(value, value, value, value);
}

DEVICE u64 global_thread() {
    return (u64)blockIdx.x * blockDim.x + threadIdx.x;
}

// The pixels that one output reads.
struct Window {
    u32 top, left;
    // Of the corner within a plane, which it may lie outside.
    long long offset;

    DEVICE Window(const Problem& p, u64 pixel) {
        u32 y = pixel / p.out_width, x = pixel - (u64)y * p.out_width;
        long long row = (long long)y * p.stride_y - p.padding_y;
        long long column = (long long)x * p.stride_x - p.padding_x;
        top = row, left = column, offset = row * p.width + column;
    }

    DEVICE bool has(const Problem& p, u32 down, u32 across) const {
        return top + down < p.height && left + across < p.width;
    }
};

// Unlike `fmaxf`, this keeps a NaN.
DEVICE float raised(float value, float floor) {
    return value < floor ? floor : value;
}

DEVICE float4 plus(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

// For the output's `quad`. A sum is not used past the last filter, where it could be zero times
// infinity.
DEVICE float4 activated(const Problem& p, u32 quad, float4 sum) {
    auto lane = [&](u32 at, float own) {
        return 4 * quad + at < p.filters ? raised(own, p.floor) : 0.0f;
    };
    return make_float4(lane(0, sum.x), lane(1, sum.y), lane(2, sum.z), lane(3, sum.w));
}
