// The kernels that are bound by memory, in which a thread writes one quad of the output.

#include "problem.cuh"

#define KERNEL extern "C" __global__ void __launch_bounds__(256)

// A thread's quad of the output.
struct Own {
    u64 place, plane, pixel, image;
    u32 quad;

    DEVICE Own(const Problem& p) {
        u64 plane_len = (u64)p.out_height * p.out_width;
        place = global_thread(), plane = place / plane_len, pixel = place - plane * plane_len;
        image = plane / quads(p.filters), quad = plane - image * quads(p.filters);
    }

    DEVICE void finish(const Problem& p, float4 sum) const {
        const float4 residual = p.residual ? p.residual[place] : all_lanes(0.0f);
        p.output[place] = activated(p, quad, plus(plus(sum, p.bias[quad]), residual));
    }
};

// Calls `visit` with each tap's number, whether it is inside, and its place within a plane.
template <typename Visit>
DEVICE void for_each_tap(const Problem& p, u64 pixel, Visit visit) {
    const Window window(p, pixel);
    for (u32 row = 0; row < p.taps_y; row++) {
        for (u32 column = 0; column < p.taps_x; column++) {
            u32 down = row * p.dilation_y, across = column * p.dilation_x;
            long long offset = window.offset + (long long)down * p.width + across;
            visit(row * p.taps_x + column, window.has(p, down, across), offset);
        }
    }
}

// The weights have a float4 for each quad and each tap.
KERNEL depthwise(const Problem p) {
    const Own own(p);
    if (own.image >= p.images) return;
    const float4* plane = p.input + own.plane * p.height * p.width;
    const float4* weights = p.weights + (u64)own.quad * p.taps_y * p.taps_x;
    float4 sum = all_lanes(0.0f);
    for_each_tap(p, own.pixel, [&](u32 tap, bool is_inside, long long offset) {
        float4 w = __ldg(weights + tap), x = is_inside ? __ldg(plane + offset) : all_lanes(0.0f);
        sum.x += w.x * x.x, sum.y += w.y * x.y, sum.z += w.z * x.z, sum.w += w.w * x.w;
    });
    own.finish(p, sum);
}

// For groups that start within a quad. The weights are plain KCRS.
KERNEL ragged_groups(const Problem p) {
    const Own own(p);
    if (own.image >= p.images) return;
    const u32 group_channels = p.channels / p.groups, taps = p.taps_y * p.taps_x;
    auto sum_of = [&](u32 filter) {
        float sum = 0.0f;
        for (u32 at = 0; filter < p.filters && at < group_channels; at++) {
            u32 channel = filter / (p.filters / p.groups) * group_channels + at;
            u64 quad = own.image * quads(p.channels) + channel / 4;
            const float* plane = (const float*)(p.input + quad * p.height * p.width) + channel % 4;
            const float* weights =
                (const float*)p.weights + ((u64)filter * group_channels + at) * taps;
            for_each_tap(p, own.pixel, [&](u32 tap, bool is_inside, long long offset) {
                sum += __ldg(weights + tap) * (is_inside ? __ldg(plane + 4 * offset) : 0.0f);
            });
        }
        return sum;
    };
    const u32 first = 4 * own.quad;
    float4 sums =
        make_float4(sum_of(first), sum_of(first + 1), sum_of(first + 2), sum_of(first + 3));
    own.finish(p, sums);
}

// A NaN in either is kept.
DEVICE float larger(float a, float b) {
    return a != a || a > b ? a : b;
}

KERNEL max_pool(const Problem p) {
    const Own own(p);
    if (own.image >= p.images) return;
    const float4* plane = p.input + own.plane * p.height * p.width;
    float4 m = all_lanes(__uint_as_float(0xff800000));
    for_each_tap(p, own.pixel, [&](u32, bool is_inside, long long offset) {
        if (!is_inside) return;
        float4 x = __ldg(plane + offset);
        m = make_float4(larger(m.x, x.x), larger(m.y, x.y), larger(m.z, x.z), larger(m.w, x.w));
    });
    p.output[own.place] = m;
}

// The exception: a block of 64 threads shares each quad of the output.
extern "C" __global__ void __launch_bounds__(64) average_pool(const Problem p) {
    __shared__ double sums[4][64];
    const u64 len = (u64)p.height * p.width;
    double x = 0, y = 0, z = 0, w = 0;
    for (u64 at = threadIdx.x; at < len; at += 64) {
        float4 pixel = __ldg(p.input + blockIdx.x * len + at);
        x += pixel.x, y += pixel.y, z += pixel.z, w += pixel.w;
    }
    sums[0][threadIdx.x] = x, sums[1][threadIdx.x] = y, sums[2][threadIdx.x] = z,
    sums[3][threadIdx.x] = w;
    __syncthreads();
    if (threadIdx.x >= 4) return;
    double total = 0;
    for (int thread = 0; thread < 64; thread++) total += sums[threadIdx.x][thread];
    ((float*)(p.output + blockIdx.x))[threadIdx.x] = total / len;
}

// Where a quad's first channel lies in NCHW.
DEVICE u64 nchw_place(const Problem& p, const Own& own) {
    return (own.image * p.filters + 4 * own.quad) * p.out_height * p.out_width + own.pixel;
}

// The input is NCHW floats.
KERNEL to_quads(const Problem p) {
    const Own own(p);
    if (own.image >= p.images) return;
    const float* first = (const float*)p.input + nchw_place(p, own);
    auto lane = [&](u32 at) {
        return 4 * own.quad + at < p.filters ? __ldg(first + (u64)at * p.out_height * p.out_width)
                                             : 0.0f;
    };
    p.output[own.place] = make_float4(lane(0), lane(1), lane(2), lane(3));
}

// The output is NCHW floats.
KERNEL from_quads(const Problem p) {
    const Own own(p);
    if (own.image >= p.images) return;
    float* first = (float*)p.output + nchw_place(p, own);
    auto put = [&](u32 at, float value) {
        if (4 * own.quad + at < p.filters) first[(u64)at * p.out_height * p.out_width] = value;
    };
    const float4 quad = __ldg(p.input + own.place);
    put(0, quad.x), put(1, quad.y), put(2, quad.z), put(3, quad.w);
}
