// The `.h` files here are written once, in what GLSL and CUDA C++ have in common. This gives C++
// the words of GLSL that they use, and `shaders/transformer/dialect.glsl` is its counterpart.
//
// Such a file is included in the body of a struct that derives from `Kernel`. Its buffers, numbers
// and shared arrays become members, and its specialization constants are the struct's own.
#pragma once

#include "../ampere.cuh"
#include "../splits.cuh"
#include "hopper.cuh"
#include "instructions.cuh"

typedef u32 uint;

template <typename T>
struct __align__(8) Two {
    T x, y;

    Two() = default;
    DEVICE Two(T x, T y) : x(x), y(y) {}
    DEVICE T operator[](uint at) const {
        return at == 0 ? x : y;
    }
    DEVICE Two operator*(T factor) const {
        return {x * factor, y * factor};
    }
    DEVICE void operator+=(Two other) {
        x += other.x, y += other.y;
    }
};

template <typename T>
struct __align__(16) Four {
    T x, y, z, w;

    Four() = default;
    DEVICE Four(T all) : x(all), y(all), z(all), w(all) {}
    DEVICE Four(T x, T y, T z, T w) : x(x), y(y), z(z), w(w) {}
    DEVICE Four(Two<T> low, Two<T> high) : x(low.x), y(low.y), z(high.x), w(high.y) {}
    DEVICE T operator[](uint at) const {
        return at == 0 ? x : at == 1 ? y : at == 2 ? z : w;
    }
    DEVICE Four operator+(Four b) const {
        return {x + b.x, y + b.y, z + b.z, w + b.w};
    }
    DEVICE Four operator-(Four b) const {
        return {x - b.x, y - b.y, z - b.z, w - b.w};
    }
    DEVICE Four operator*(Four b) const {
        return {x * b.x, y * b.y, z * b.z, w * b.w};
    }
    DEVICE void operator+=(Four other) {
        *this = *this + other;
    }
};

typedef Two<float> vec2;
typedef Two<uint> uvec2;
typedef Four<float> vec4;
typedef Four<uint> uvec4;

// `Argument` in graph-cuda's `kernels.rs`.
struct Launch {
    void* buffers[10];
    uint numbers[22];
    Splits splits;
};

template <typename T, uint LEN, uint ID>
DEVICE T* shared_array() {
    __shared__ T array[LEN];
    return array;
}

#define CONSTANT static constexpr
// Unrolled a few times, so that several loads are in flight.
#define OVERLAP_LOADS _Pragma("unroll LOADS_IN_FLIGHT")
#define READS(binding, T, name) const T* name = (const T*)launch.buffers[binding];
#define WRITES(binding, T, name) T* name = (T*)launch.buffers[binding];
#define NUMBER(index, name) uint name = launch.numbers[index];
#define SHARED(T, name, len) T* name = shared_array<T, len, __LINE__>();
#define HAS_BYTE_DOT
#define FUNCTION static DEVICE

struct Kernel {
    CONSTANT uint LANES = 32, LOADS_IN_FLIGHT = 4;
    // Whether it begins to read its weights, and then waits for the earlier kernels itself.
    CONSTANT bool IS_EARLY = false;

    const Launch& launch;

    FUNCTION void barrier() { __syncthreads(); }
    FUNCTION float lane_xor(float own, uint lanes) { return __shfl_xor_sync(~0u, own, lanes); }
    FUNCTION uint multiply_high(uint a, uint b) { return u64(a) * b >> 32; }

    // The bytes of `levels` that four codes below 16 name.
    FUNCTION uint look_up(uvec4 levels, uint codes) {
        uint low_bits = codes & 0x07070707u, is_high = (codes >> 3 & 0x01010101u) * 255;
        uint choice = __byte_perm(low_bits | low_bits >> 4, 0, 0x4420);
        return (__byte_perm(levels.x, levels.y, choice) & ~is_high) |
               (__byte_perm(levels.z, levels.w, choice) & is_high);
    }

    FUNCTION uint min(uint a, uint b) { return a < b ? a : b; }
    FUNCTION uint max(uint a, uint b) { return a > b ? a : b; }
    FUNCTION float max(float a, float b) { return fmaxf(a, b); }
    FUNCTION vec4 max(vec4 a, vec4 b) {
        return {max(a.x, b.x), max(a.y, b.y), max(a.z, b.z), max(a.w, b.w)};
    }
    FUNCTION float dot(vec4 a, vec4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
    FUNCTION float exp(float x) { return fast_exp(x); }
    FUNCTION vec4 exp(vec4 a) { return {exp(a.x), exp(a.y), exp(a.z), exp(a.w)}; }
    FUNCTION float log(float x) { return logf(x); }
    FUNCTION float abs(float x) { return fabsf(x); }
    FUNCTION float floor(float x) { return floorf(x); }
    FUNCTION float fma(float a, float b, float c) { return fmaf(a, b, c); }
    FUNCTION float sqrt(float x) { return sqrtf(x); }
    FUNCTION float inversesqrt(float x) { return rsqrtf(x); }
    FUNCTION float roundEven(float x) { return rintf(x); }

    FUNCTION float uintBitsToFloat(uint bits) { return __uint_as_float(bits); }
    FUNCTION uint floatBitsToUint(float value) { return __float_as_uint(value); }
    FUNCTION vec4 uintBitsToFloat(uvec4 a) {
        return {uintBitsToFloat(a.x), uintBitsToFloat(a.y), uintBitsToFloat(a.z),
                uintBitsToFloat(a.w)};
    }
    FUNCTION uvec4 floatBitsToUint(vec4 a) {
        return {floatBitsToUint(a.x), floatBitsToUint(a.y), floatBitsToUint(a.z),
                floatBitsToUint(a.w)};
    }
    FUNCTION vec2 unpackHalf2x16(uint bits) { return {from_half(bits), from_half(bits >> 16)}; }
    FUNCTION uint packHalf2x16(vec2 both) { return to_halves(both.x, both.y); }

#include "common.h"
};

// With each one's name and number, but for F32.
#define FOR_EACH_NARROW_FORMAT(DO) \
    DO(f16, 1)                     \
    DO(bf16, 2)                    \
    DO(q8_0, 3)                    \
    DO(q4_0, 4)                    \
    DO(q4_1, 5)                    \
    DO(q5_0, 6)                    \
    DO(q5_1, 7)                    \
    DO(q4_k, 8)                    \
    DO(q5_k, 9)                    \
    DO(q6_k, 10)                   \
    DO(q2_k, 11)                   \
    DO(levels_3, 12)               \
    DO(levels_4, 13)               \
    DO(small_levels, 14)

// At least BLOCKS of them are to fit a multiprocessor together.
#define ENTRY(name, BLOCKS, ...)                                               \
    extern "C" __global__ void __launch_bounds__(__VA_ARGS__::THREADS, BLOCKS) \
        name(Launch launch) {                                                  \
        let_next_kernel_begin();                                               \
        if (!__VA_ARGS__::IS_EARLY) wait_for_earlier_kernels();                \
        __VA_ARGS__{{launch}}.run(blockIdx.x, threadIdx.x);                    \
    }
