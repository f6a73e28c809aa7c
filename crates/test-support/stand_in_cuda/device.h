// CUDA C++ on the host. Each thread of a block is a fiber, which runs for as long as it can: so
// without a barrier it overtakes the others, and reads what they have not written.
#pragma once
#define CONVOY_STAND_IN

#include <cmath>
#include <cstring>
#include <utility>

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
struct uint2 {
    unsigned x, y;
};
struct Index {
    unsigned x;
};

extern Index threadIdx, blockIdx, blockDim, gridDim;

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
template <typename T>
T __ldcg(const T* address) {
    return *address;
}
inline void __threadfence() {}
inline unsigned atomicInc(unsigned* counter, unsigned last) {
    return std::exchange(*counter, *counter >= last ? 0 : *counter + 1);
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
int __syncthreads_or(int own);
// All lanes must take part.
float __shfl_xor_sync(unsigned mask, float own, unsigned lanes);

// What `kernels/basics.cuh` has for a GPU. Here kernels never overlap.
inline void let_next_kernel_begin() {}
inline void wait_for_earlier_kernels() {}

// Likewise for `kernels/ampere.cuh`. A copy lands only when it is waited for, and until then
// its target holds NaN.
float4* dynamic_shared();
void copy_async(float4* target, const float4* source, bool is_wanted);
inline void copy_async_cached(float4* target, const float4* source, bool is_wanted) {
    copy_async(target, source, is_wanted);
}
void commit_copies();
void land_copies(unsigned pending);
template <int PENDING>
void wait_for_copies() {
    land_copies(PENDING);
}
void load_matrices(unsigned (&fragments)[4], const void* row);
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
void mma_halves(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

// Likewise for `kernels/transformer/hopper.cuh`. A product too only runs when it is waited for.
void open_signal(unsigned long long* signal);
void expect_bytes(unsigned long long* signal, unsigned bytes);
void copy_bulk(void* target, const void* source, unsigned bytes, unsigned long long* signal);
void wait_for_filling(unsigned long long* signal, unsigned number);
inline void begin_products() {}
void start_product(float (*c)[4], const unsigned (&a)[4], const void* b);
inline void pin(const void*) {}
void commit_products();
void run_products(unsigned pending);
template <int PENDING>
void wait_for_products() {
    run_products(PENDING);
}

// For the driver.
struct Grid {
    unsigned blocks, threads, shared_bytes;
};
constexpr unsigned MOST_SHARED_BYTES = 227 << 10;
void run_grid(Grid grid, void (*thread)(const void*), const void* argument);
