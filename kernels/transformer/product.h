// What all kernels for products share: their prepared input, and what follows their sums.

#include "weights.h"

// As `prepare.h` writes it.
READS(1, uvec4, prepared)
READS(2, float, bias)
READS(3, float, residual)
WRITES(4, float, results)
NUMBER(3, tokens)
NUMBER(4, result_stride)
NUMBER(5, has_bias)
NUMBER(6, has_residual)
// Results below this float are raised to it.
NUMBER(7, floor_bits)
NUMBER(8, gate_kind)
NUMBER(9, steepness_bits)
NUMBER(10, limit_bits)

DEVICE float apply_gate(vec2 sums) {
    return gated(gate_kind, steepness_bits, limit_bits, sums.x, sums.y);
}

DEVICE float floored(float sum) {
    return sum < uintBitsToFloat(floor_bits) ? uintBitsToFloat(floor_bits) : sum;
}

DEVICE void finish_one(uint token, uint row, float sum) {
    uint column = first_weight_row + row, at = token * result_stride + column;
    if (has_bias != 0) sum += bias[column];
    if (has_residual != 0) sum += residual[at];
    results[at] = floored(sum);
}

// For an even `row` and the next, which in a gated product are a gate and its value.
DEVICE void finish(uint token, uint row, vec2 sums) {
    if (token >= tokens || row >= weight_rows) return;
    if (gate_kind != NO_GATE) {
        results[token * result_stride + (first_weight_row + row) / 2] = apply_gate(sums);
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
    if (has_steps_for_halves()) {
        float both = steps.scales.x * (float(first) - zero_code() * totals.y) +
                     steps.scales.y * (float(second) - zero_code() * totals.z);
        if (FORMAT == Q2_K) both += steps.least.x * totals.y + steps.least.y * totals.z;
        return totals.x * both;
    }
    float sum = steps.scales.x * float(first + second);
    if (!has_signed_codes()) sum += (steps.least.x - zero_code() * steps.scales.x) * totals.w;
    return totals.x * sum;
}

DEVICE uvec4 line_of_codes(Slab slab, uint line) {
    return uvec4(codes_of(slab, 4 * line), codes_of(slab, 4 * line + 1),
                 codes_of(slab, 4 * line + 2), codes_of(slab, 4 * line + 3));
}
#endif
