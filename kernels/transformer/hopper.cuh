// The instructions of sm_90 that C++ has no word for. The tests' stand-in driver has its own.
#pragma once
#ifndef CONVOY_STAND_IN

#include "../basics.cuh"

DEVICE u32 shared_address(const void* place) {
    return __cvta_generic_to_shared(place);
}

// A word of shared memory that counts the times that a buffer has been filled. A barrier must
// follow.
DEVICE void open_signal(u64* signal) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(
                     shared_address(signal))
                 : "memory");
}

// The next filling is done once copies have brought so many bytes.
DEVICE void expect_bytes(u64* signal, u32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(signal)),
        "r"(bytes)
        : "memory");
}

// Has the copy engine bring whole lines of 16 bytes to shared memory.
DEVICE void copy_bulk(void* target, const void* source, u32 bytes, u64* signal) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared_address(target)),
        "l"(source), "r"(bytes), "r"(shared_address(signal))
        : "memory");
}

// Fillings count from 0.
DEVICE void wait_for_filling(u64* signal, u32 number) {
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra "
        "again;}" ::"r"(shared_address(signal)),
        "r"(number % 2)
        : "memory");
}

// Comes between any write to registers and the products that use them.
DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

#define FOUR(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define SIXTEEN(n) FOUR(n), FOUR(n + 1), FOUR(n + 2), FOUR(n + 3)

// Four warps start to add a 64×16 matrix of f16 times a 16×128 one to `c`. Each holds 16 rows of
// `a` and `c`, as for `mma_halves`. The columns of `b` lie 128 bytes apart in shared memory, with
// their lines swizzled in blocks of 1,024 bytes.
DEVICE void start_product(float (*c)[4], const u32 (&a)[4], const void* b) {
    constexpr u64 LAYOUT = u64(1) << 62 | u64(1024 / 16) << 32 | 1 << 16;
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, {%64, %65, %66, %67}, %68, 1, 1, 1, 0;"
        : SIXTEEN(0), SIXTEEN(4), SIXTEEN(8), SIXTEEN(12)
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(LAYOUT | shared_address(b) / 16));
}

// Keeps the compiler from moving a use of those sums across a wait.
DEVICE void pin(float (*c)[4]) {
    asm volatile("" : SIXTEEN(0), SIXTEEN(4), SIXTEEN(8), SIXTEEN(12));
}

// Likewise, from making a factor after `begin_products`.
DEVICE void pin(u32 (&a)[4]) {
    asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]));
}

#undef FOUR
#undef SIXTEEN

// The products that were started since the last call become a group.
DEVICE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for this warp's groups, but for the latest PENDING.
template <int PENDING>
DEVICE void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

#endif
