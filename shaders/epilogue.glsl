// The weights, and what is fused with a convolution's sums.

layout(binding = 2) readonly buffer Weights { vec4 weights[]; };
// One quad for each row of weights, of all parts.
layout(binding = 3) readonly buffer Bias { vec4 bias[]; };
// The residual in a region's first pass, and the target itself in its later ones.
layout(binding = 4) readonly buffer Addend { vec4 addend[]; };

// What the sums of a row start from. Rows past the end are never stored.
vec4 start(uint row) {
    return pass.is_first != 0 ? bias[min(row, bias.length() - 1)] : vec4(0);
}

// The target's new value at `place`.
vec4 finish(uint place, vec4 sum) {
    if (pass.has_addend != 0) sum += addend[place];
    // Unlike `max`, this keeps a NaN.
    return mix(sum, vec4(pass.floor), lessThan(sum, vec4(pass.floor)));
}
