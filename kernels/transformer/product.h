// What all kernels for products share: their prepared input, and what follows their sums.

#include "weights.h"

// As `prepare.h` writes it.
READS(1, uvec4, prepared)
READS(2, float, bias)
READS(3, float, residual)
WRITES(4, float, results)
NUMBER(3, tokens)
NUMBER(4, result_stride)
NUMBER(5, is_gated)
NUMBER(6, has_bias)
NUMBER(7, has_residual)
// Results below this float are raised to it.
NUMBER(8, floor_bits)

DEVICE void finish_one(uint token, uint row, float sum) {
    uint column = first_weight_row + row, at = token * result_stride + column;
    if (has_bias != 0) sum += bias[column];
    if (has_residual != 0) sum += residual[at];
    results[at] = sum < uintBitsToFloat(floor_bits) ? uintBitsToFloat(floor_bits) : sum;
}

// For an even `row` and the next, which in a gated product are a gate and its value.
DEVICE void finish(uint token, uint row, vec2 sums) {
    if (token >= tokens || row >= weight_rows) return;
    if (is_gated != 0) {
        results[token * result_stride + (first_weight_row + row) / 2] = silu(sums.x) * sums.y;
        return;
    }
    finish_one(token, row, sums.x);
    if (row + 1 < weight_rows) finish_one(token, row + 1, sums.y);
}

// What the sums of a token must be multiplied by, if its input is in f16.
DEVICE float scale_of_halves(uint token) {
    return uintBitsToFloat(prepared[tokens * slabs * 4 + min(token, tokens - 1)].x);
}

#ifdef HAS_BYTE_DOT
// One slab's product, from the two lines of each side's bytes, and the input's third line.
DEVICE float product_of_bytes(uvec4 codes[2], Steps steps, uvec4 low, uvec4 high, vec4 totals) {
    int first = 0, second = 0;
    UNROLL for (uint quad = 0; quad < 4; quad++) {
        first = dot_bytes(codes[0][quad], low[quad], first);
        second = dot_bytes(codes[1][quad], high[quad], second);
    }
    if (FORMAT == Q6_K) {
        return totals.x * (steps.scales.x * (float(first) - zero_code() * totals.y) +
                           steps.scales.y * (float(second) - zero_code() * totals.z));
    }
    float sum = steps.scales.x * float(first + second);
    if (FORMAT != Q8_0) sum += (steps.least - zero_code() * steps.scales.x) * totals.w;
    return totals.x * sum;
}

DEVICE uvec4 line_of_codes(Slab slab, uint line) {
    return uvec4(codes_of(slab, 4 * line), codes_of(slab, 4 * line + 1),
                 codes_of(slab, 4 * line + 2), codes_of(slab, 4 * line + 3));
}
#endif
