// The instructions of sm_80 that C++ has no word for. The tests' stand-in driver has its own.
#pragma once
#ifndef CONVOY_STAND_IN

#include "basics.cuh"

// As much as the launch has asked for, which may be more than 48 KiB.
DEVICE float4* dynamic_shared() {
    extern __shared__ __align__(1024) float4 dynamic_lines[];
    return dynamic_lines;
}

// Starts to copy a quad to shared memory, or zeros unless `is_wanted`. `source` must be valid.
DEVICE void copy_async(float4* target, const float4* source, bool is_wanted) {
    u32 address = __cvta_generic_to_shared(target), bytes = is_wanted ? 16 : 0;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(bytes)
                 : "memory");
}

// Likewise through the first cache, for what will soon be copied again.
DEVICE void copy_async_cached(float4* target, const float4* source, bool is_wanted) {
    u32 address = __cvta_generic_to_shared(target), bytes = is_wanted ? 16 : 0;
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source),
                 "r"(bytes)
                 : "memory");
}

// The copies that this thread has started since the last call become a group.
DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for this thread's groups, but for the latest PENDING.
template <int PENDING>
DEVICE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// The warp reads four matrices of 8 rows of 16 bytes from shared memory. Each lane names one row.
DEVICE void load_matrices(u32 (&fragments)[4], const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
                 : "r"((u32)__cvta_generic_to_shared(row))
                 : "memory");
}

// The warp adds a 16×8 matrix times an 8×8 one to `c`.
DEVICE void mma(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#endif
