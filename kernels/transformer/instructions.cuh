// The instructions that C++ has no word for. The tests' stand-in driver has its own.
#pragma once
#ifndef CONVOY_STAND_IN

#include "../basics.cuh"

DEVICE float fast_exp(float x) {
    return __expf(x);
}

// Between -π and π, these are within 4e-7.
DEVICE float sin_near_zero(float x) {
    return __sinf(x);
}

DEVICE float cos_near_zero(float x) {
    return __cosf(x);
}

// Adds the products of four pairs of signed bytes.
DEVICE int dot_bytes(u32 a, u32 b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// From the low 16 bits.
DEVICE float from_half(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)bits));
    return value;
}

DEVICE u32 to_halves(float low, float high) {
    u32 bits;
    asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(bits)
        : "f"(low), "f"(high));
    return bits;
}

// a × b + c, for both halves of each.
DEVICE u32 fma_halves(u32 a, u32 b, u32 c) {
    u32 bits;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(bits) : "r"(a), "r"(b), "r"(c));
    return bits;
}

// The warp adds a 16×16 matrix of f16 times a 16×8 one to `c`.
DEVICE void mma_halves(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#endif
