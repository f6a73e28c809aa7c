// What every kernel may use.

// From one row of a tensor to the next, so that each starts a line of 16 bytes.
DEVICE uint stride_of(uint columns) {
    return (columns + 3) / 4 * 4;
}

DEVICE float silu(float x) {
    return x / (1.f + exp(-x));
}

DEVICE uvec4 pack_halves(vec4 low, vec4 high) {
    return uvec4(packHalf2x16(vec2(low.x, low.y)), packHalf2x16(vec2(low.z, low.w)),
                 packHalf2x16(vec2(high.x, high.y)), packHalf2x16(vec2(high.z, high.w)));
}
