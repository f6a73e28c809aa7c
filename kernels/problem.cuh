// What every kernel is told: `Problem` in conv-cuda's `kernels.rs`.
//
// A tensor is stored as image, quad, row, column, where a quad is a float4 of four channels. The
// lanes past the last channel are zero. Places in a tensor have 64 bits. Coordinates have 32, and
// wrap round in the padding, so that one comparison tells whether they are inside.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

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
    u64 images;
    u32 channels, height, width;
    u32 filters, out_height, out_width;
    u32 taps_y, taps_x, stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
    u32 groups, term_count;
    // Results below it are raised to it.
    float floor;
};

#define DEVICE __device__ __forceinline__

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

// A filter's result. Its sum is not used past the last filter, where it could be zero times
// infinity.
DEVICE float result(const Problem& p, u32 filter, float sum, float bias, float residual) {
    return filter < p.filters ? raised(sum + bias + residual, p.floor) : 0.0f;
}

// Writes the output's `quad` at `place`, with the bias, the residual and the floor.
DEVICE void finish(const Problem& p, u64 place, u32 quad, float4 sum) {
    float4 bias = p.bias[quad], residual = p.residual ? p.residual[place] : all_lanes(0.0f);
    p.output[place] = make_float4(result(p, 4 * quad, sum.x, bias.x, residual.x),
                                  result(p, 4 * quad + 1, sum.y, bias.y, residual.y),
                                  result(p, 4 * quad + 2, sum.z, bias.z, residual.z),
                                  result(p, 4 * quad + 3, sum.w, bias.w, residual.w));
}
