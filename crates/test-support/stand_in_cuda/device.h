// CUDA C++ on the host. Each thread of a block is a fiber, which runs for as long as it can: so
// without a barrier it overtakes the others, and reads what they have not written.
#pragma once
#define CONVOY_STAND_IN

#include <cmath>
#include <cstring>

#define __device__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) alignas(bytes)
// One block runs at a time.
#define __shared__ static

struct alignas(8) float2 {
    float x, y;
};
struct alignas(16) float4 {
    float x, y, z, w;
};
struct Index {
    unsigned x;
};

extern Index threadIdx, blockIdx, blockDim;

inline float2 make_float2(float x, float y) {
    return {x, y};
}
inline float4 make_float4(float x, float y, float z, float w) {
    return {x, y, z, w};
}
inline unsigned __float_as_uint(float value) {
    return __builtin_bit_cast(unsigned, value);
}
inline float __uint_as_float(unsigned bits) {
    return __builtin_bit_cast(float, bits);
}
template <typename T>
T __ldg(const T* address) {
    return *address;
}

inline float rsqrtf(float x) {
    return 1 / std::sqrt(x);
}
// Each nibble of `choice` picks one of the eight bytes.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
    unsigned picked = 0;
    for (int at = 0; at < 4; at++) {
        const unsigned index = choice >> 4 * at & 7;
        picked |= ((index < 4 ? low : high) >> index % 4 * 8 & 255) << 8 * at;
    }
    return picked;
}

void __syncthreads();
// All lanes must take part.
float __shfl_xor_sync(unsigned mask, float own, unsigned lanes);

// What `kernels/ampere.cuh` has for a GPU. A copy lands only when it is waited for, and until then
// its target holds NaN.
void copy_async(float4* target, const float4* source, bool is_wanted);
void commit_copies();
void land_copies(unsigned pending);
template <int PENDING>
void wait_for_copies() {
    land_copies(PENDING);
}
unsigned to_tf32(float value);
void mma(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]);

// Likewise for `kernels/transformer/instructions.cuh`.
inline float fast_exp(float x) {
    return std::exp(x);
}
// Far from zero, a GPU's are too rough to use.
inline float sin_near_zero(float x) {
    return std::abs(x) < 3.2f ? std::sin(x) : NAN;
}
inline float cos_near_zero(float x) {
    return std::abs(x) < 3.2f ? std::cos(x) : NAN;
}
inline int dot_bytes(unsigned a, unsigned b, int sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}
float from_half(unsigned bits);
unsigned to_halves(float low, float high);
unsigned fma_halves(unsigned a, unsigned b, unsigned c);
void load_matrices(unsigned (&fragments)[4], const void* row);
void mma_halves(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

// For the driver.
void run_grid(unsigned blocks, unsigned threads, void (*thread)(const void*), const void* argument);
