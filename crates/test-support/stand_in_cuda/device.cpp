// Runs a grid, block after block.

#include "device.h"

#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstdlib>
#include <deque>
#include <map>
#include <ucontext.h>
#include <vector>

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 << 10;

struct Copy {
    float4* target;
    const float4* source;
};

// A lane's share of a warpgroup's: its two rows of the left factor.
struct Product {
    float (*sums)[4];
    float rows[2][16];
    const char* right;
};

// What a signal waits for.
struct Filling {
    long missing_bytes;
    std::vector<Copy> copies;
};

struct Fiber {
    jmp_buf place;
    std::vector<char> stack;
    bool is_done;
    std::vector<Copy> open_copies;
    std::deque<std::vector<Copy>> copy_groups;
    std::vector<Product> open_products;
    std::deque<std::vector<Product>> product_groups;
};

struct Barrier {
    unsigned arrived = 0, generation = 0;
};

// A lane can be one instruction ahead of the others, so the operands have two places.
struct Warp {
    Barrier barrier;
    float a[2][16][16], b[2][16][8];
    float shuffled[2][WARP];
    const unsigned* rows[2][WARP];
};

Fiber fibers[MOST_THREADS];
Warp warps[MOST_THREADS / WARP];
Barrier block_barrier;
unsigned running;
int votes[2];
alignas(1024) unsigned char shared_bytes[MOST_SHARED_BYTES + 1024];
std::map<unsigned long long*, Filling> fillings;
jmp_buf launcher;
void (*kernel)(const void*);
const void* kernel_argument;

// With `_longjmp`, because `swapcontext` makes a system call each time.
__attribute__((noinline)) void jump(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

// To the next thread that is not done, among the `count` from `first` on.
void yield_within(unsigned first, unsigned count) {
    const unsigned self = threadIdx.x;
    do threadIdx.x = first + (threadIdx.x - first + 1) % count;
    while (fibers[threadIdx.x].is_done && threadIdx.x != self);
    jump(fibers[self].place, fibers[threadIdx.x].place);
}

// Threads that are done count as arrived, so `expected` can fall meanwhile.
void meet(Barrier& barrier, const unsigned& expected, unsigned first, unsigned count) {
    const unsigned generation = barrier.generation;
    barrier.arrived++;
    while (barrier.generation == generation) {
        if (barrier.arrived == expected) barrier = {0, generation + 1};
        else yield_within(first, count);
    }
}

void serve() {
    jump(fibers[threadIdx.x].place, launcher);
    for (;;) {
        kernel(kernel_argument);
        fibers[threadIdx.x].is_done = true;
        if (--running == 0) jump(fibers[threadIdx.x].place, launcher);
        else yield_within(0, blockDim.x);
    }
}

void create(Fiber& fiber) {
    ucontext_t context;
    getcontext(&context);
    fiber.stack.resize(STACK_BYTES);
    context.uc_stack = {fiber.stack.data(), 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    if (!_setjmp(launcher)) setcontext(&context);
}

Warp& own_warp() {
    return warps[threadIdx.x / WARP];
}

void meet_in_warp() {
    meet(own_warp().barrier, WARP, threadIdx.x / WARP * WARP, WARP);
}

// To the nearest, with ties to even.
unsigned to_half(float value) {
    const unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
    const float magnitude = std::abs(value);
    if (!(magnitude < 65520)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
    const int exponent = magnitude < 0x1p-14f ? -14 : std::ilogb(magnitude);
    return sign | (((exponent + 14) << 10) + std::lrint(std::ldexp(magnitude, 10 - exponent)));
}

// Tensor cores ignore an operand's low 13 bits.
float from_tf32(unsigned bits) {
    return __uint_as_float(bits & ~0x1fffu);
}

}  // namespace

void run_grid(Grid grid, void (*thread)(const void*), const void* argument) {
    const auto [blocks, threads, shared_len] = grid;
    kernel = thread, kernel_argument = argument, blockDim.x = threads, gridDim.x = blocks;
    // It starts as NaN, and what lies beyond it must stay so.
    memset(shared_bytes, 0xff, shared_len + 1024);
    for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) {
        if (fibers[threadIdx.x].stack.empty()) create(fibers[threadIdx.x]);
    }
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (unsigned at = 0; at < threads; at++)
            fibers[at].is_done = false, fibers[at].copy_groups.clear();
        running = threads, threadIdx.x = 0;
        jump(launcher, fibers[0].place);
    }
    if (std::count(shared_bytes + shared_len, shared_bytes + shared_len + 1024, 0xff) != 1024)
        abort();
}

float4* dynamic_shared() {
    return (float4*)shared_bytes;
}

void __syncthreads() {
    meet(block_barrier, running, 0, blockDim.x);
}

int __syncthreads_or(int own) {
    int& all = votes[block_barrier.generation % 2];
    if (block_barrier.arrived == 0) all = 0;
    all |= own;
    __syncthreads();
    return all;
}

void copy_async(float4* target, const float4* source, bool is_wanted) {
    *target = {NAN, NAN, NAN, NAN};
    fibers[threadIdx.x].open_copies.push_back({target, is_wanted ? source : nullptr});
}

void commit_copies() {
    fibers[threadIdx.x].copy_groups.emplace_back().swap(fibers[threadIdx.x].open_copies);
}

void land_copies(unsigned pending) {
    for (auto& groups = fibers[threadIdx.x].copy_groups; groups.size() > pending;
         groups.pop_front()) {
        for (Copy copy : groups.front()) *copy.target = copy.source ? *copy.source : float4{};
    }
}

void mma(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    Warp& warp = own_warp();
    const unsigned g = threadIdx.x % WARP / 4, t = threadIdx.x % 4,
                   turn = warp.barrier.generation % 2;
    auto& left = warp.a[turn];
    auto& right = warp.b[turn];
    left[g][t] = from_tf32(a[0]), left[g + 8][t] = from_tf32(a[1]);
    left[g][t + 4] = from_tf32(a[2]), left[g + 8][t + 4] = from_tf32(a[3]);
    right[t][g] = from_tf32(b[0]), right[t + 4][g] = from_tf32(b[1]);
    meet_in_warp();
    for (unsigned k = 0; k < 8; k++) {
        c[0] += left[g][k] * right[k][2 * t], c[1] += left[g][k] * right[k][2 * t + 1];
        c[2] += left[g + 8][k] * right[k][2 * t], c[3] += left[g + 8][k] * right[k][2 * t + 1];
    }
}

float __shfl_xor_sync(unsigned, float own, unsigned lanes) {
    float* all = own_warp().shuffled[own_warp().barrier.generation % 2];
    all[threadIdx.x % WARP] = own;
    meet_in_warp();
    return all[threadIdx.x % WARP ^ lanes];
}

float from_half(unsigned bits) {
    const unsigned sign = (bits & 0x8000) << 16, rest = (bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return __uint_as_float(sign | 0x7f800000 | rest);
    return __uint_as_float(sign | rest) * 0x1p112f;
}

unsigned to_halves(float low, float high) {
    return to_half(low) | to_half(high) << 16;
}

unsigned fma_halves(unsigned a, unsigned b, unsigned c) {
    return to_halves(from_half(a) * from_half(b) + from_half(c),
                     from_half(a >> 16) * from_half(b >> 16) + from_half(c >> 16));
}

// Lanes 8m to 8m + 7 name the rows of matrix m, and each four lanes get one row of each.
void load_matrices(unsigned (&fragments)[4], const void* row) {
    const unsigned** rows = own_warp().rows[own_warp().barrier.generation % 2];
    const unsigned lane = threadIdx.x % WARP;
    rows[lane] = size_t(row) % 16 == 0 ? (const unsigned*)row : nullptr;
    meet_in_warp();
    for (unsigned m = 0; m < 4; m++) fragments[m] = rows[8 * m + lane / 4][lane % 4];
}

// Leaves a lane's part of a 16×16 matrix where the warp will find it after its next meeting.
static auto& share_left(const unsigned (&a)[4]) {
    const unsigned g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    auto& left = own_warp().a[own_warp().barrier.generation % 2];
    for (unsigned at = 0; at < 8; at++)
        left[g + at / 2 % 2 * 8][2 * t + at % 2 + at / 4 * 8] = from_half(a[at / 2] >> at % 2 * 16);
    return left;
}

void mma_halves(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    const unsigned g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
    const auto& left = share_left(a);
    auto& right = own_warp().b[own_warp().barrier.generation % 2];
    for (unsigned half = 0; half < 2; half++) {
        const unsigned k = 2 * t + half, shift = 16 * half;
        right[k][g] = from_half(b0 >> shift), right[k + 8][g] = from_half(b1 >> shift);
    }
    meet_in_warp();
    for (unsigned k = 0; k < 16; k++) {
        c[0] += left[g][k] * right[k][2 * t], c[1] += left[g][k] * right[k][2 * t + 1];
        c[2] += left[g + 8][k] * right[k][2 * t], c[3] += left[g + 8][k] * right[k][2 * t + 1];
    }
}

// It counts the fillings that are done.
void open_signal(unsigned long long* signal) {
    *signal = 0, fillings.erase(signal);
}

void expect_bytes(unsigned long long* signal, unsigned bytes) {
    fillings[signal].missing_bytes += bytes;
}

void copy_bulk(void* target, const void* source, unsigned bytes, unsigned long long* signal) {
    if ((size_t(target) | size_t(source) | bytes) % 16 != 0) abort();
    memset(target, 0xff, bytes);
    Filling& filling = fillings[signal];
    filling.missing_bytes -= bytes;
    for (unsigned at = 0; at < bytes / 16; at++)
        filling.copies.push_back({(float4*)target + at, (const float4*)source + at});
}

void wait_for_filling(unsigned long long* signal, unsigned number) {
    while (*signal % 2 == number % 2) {
        const auto filling = fillings.find(signal);
        if (filling == fillings.end() || filling->second.missing_bytes != 0) {
            yield_within(0, blockDim.x);
            continue;
        }
        for (Copy copy : filling->second.copies) *copy.target = *copy.source;
        fillings.erase(filling), ++*signal;
    }
}

void start_product(float (*c)[4], const unsigned (&a)[4], const void* b) {
    const auto& left = share_left(a);
    meet_in_warp();
    Product& product = fibers[threadIdx.x].open_products.emplace_back();
    product.sums = c, product.right = (const char*)b;
    for (unsigned row = 0; row < 2; row++)
        std::copy_n(left[threadIdx.x % WARP / 4 + 8 * row], 16, product.rows[row]);
}

void commit_products() {
    fibers[threadIdx.x].product_groups.emplace_back().swap(fibers[threadIdx.x].open_products);
}

void run_products(unsigned pending) {
    for (auto& groups = fibers[threadIdx.x].product_groups; groups.size() > pending;
         groups.pop_front()) {
        for (const auto& [sums, rows, right] : groups.front()) {
            for (unsigned at = 0; at < 32 * 16; at++) {
                const unsigned n = at / 32, i = at / 16 % 2, k = at % 16;
                // The swizzle goes by the bits of the address.
                const size_t address =
                    size_t(right) + (8 * n + threadIdx.x % 4 * 2 + i) * 128 + 2 * k;
                const float factor =
                    from_half(*(const unsigned short*)(address ^ (address >> 3 & 0x70)));
                sums[n][i] += rows[0][k] * factor, sums[n][i + 2] += rows[1][k] * factor;
            }
        }
    }
}
