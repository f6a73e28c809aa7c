// What every kernel may use.

// From one row of a tensor to the next, so that each starts a line of 16 bytes.
DEVICE uint stride_of(uint columns) {
    return (columns + 3) / 4 * 4;
}

DEVICE float sigmoid(float x) {
    return 1.f / (1.f + exp(-x));
}

// As `gate_numbers` in graph-gpu has them.
CONSTANT uint NO_GATE = 0, SILU = 1, GELU = 2, SIGMOID = 3, CLAMPED = 4;

// `kind` is followed by the bits of the sigmoid's steepness, and of any limit.
DEVICE float gated(uint kind, uint steepness_bits, uint limit_bits, float gate, float value) {
    float limit = uintBitsToFloat(limit_bits);
    if (kind == CLAMPED) {
        gate = gate > limit ? limit : gate;
        value = (value > limit ? limit : value < -limit ? -limit : value) + 1.f;
    }
    float x = kind == GELU ? gate + 0.044715f * gate * gate * gate : gate;
    return (kind == SIGMOID ? 1.f : gate) * sigmoid(x * uintBitsToFloat(steepness_bits)) * value;
}

DEVICE uvec4 pack_halves(vec4 low, vec4 high) {
    return uvec4(packHalf2x16(vec2(low.x, low.y)), packHalf2x16(vec2(low.z, low.w)),
                 packHalf2x16(vec2(high.x, high.y)), packHalf2x16(vec2(high.z, high.w)));
}
