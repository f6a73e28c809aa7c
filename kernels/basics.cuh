// What every kernel uses.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

// From sm_90 on, a kernel may begin once every block of the one before has called the first of
// these. Until it has called the second, it may only read what no kernel writes. Older GPUs load
// the same PTX, so both are comments, which `cuda::Kernel` takes the mark off.
#ifndef CONVOY_STAND_IN
DEVICE void let_next_kernel_begin() {
    asm volatile("//overlap: griddepcontrol.launch_dependents;");
}

DEVICE void wait_for_earlier_kernels() {
    asm volatile("//overlap: griddepcontrol.wait;" ::: "memory");
}
#endif
