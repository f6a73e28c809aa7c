// A matrix of weights in the format FORMAT, as `weights.rs` in graph-gpu lays it out.
//
// A *slab* is 32 weights of one row. The slabs of 4 rows lie side by side, and all slabs' codes,
// high bits, steps and units each make one plane, so that neighbouring threads read neighbouring
// bytes in every format. A weight is `scale * (code - zero) + least`.

// In the order of `WeightFormat::ALL`.
CONSTANT uint F32 = 0, F16 = 1, BF16 = 2, Q8_0 = 3, Q4_0 = 4, Q4_1 = 5, Q5_0 = 6, Q5_1 = 7;
CONSTANT uint Q4_K = 8, Q5_K = 9, Q6_K = 10;
CONSTANT uint PANEL_ROWS = 4;

READS(0, uvec4, weight_lines)
READS(0, uint, weight_words)
NUMBER(0, weight_rows)
NUMBER(1, slabs)
// A matrix that is too large for one buffer is cut into parts. This is the part's first row.
NUMBER(2, first_weight_row)

// As it was loaded. What a format does not have is never read.
struct Slab {
    uvec4 lines[8];
    uint highs[2];
    uint steps, units;
};

struct Steps {
    // Of each half of the slab.
    vec2 scales;
    float least;
};

// Eight weights.
struct Octet {
    vec4 low, high;
};

DEVICE uint slab_lines() {
    return FORMAT == F32 ? 8 : FORMAT < Q8_0 ? 4 : FORMAT == Q8_0 ? 2 : 1;
}

DEVICE uint high_bits() {
    return FORMAT == Q6_K ? 2 : FORMAT == Q5_0 || FORMAT == Q5_1 || FORMAT == Q5_K ? 1 : 0;
}

DEVICE float zero_code() {
    return FORMAT == Q4_0 ? 8.f : FORMAT == Q5_0 ? 16.f : FORMAT == Q6_K ? 32.f : 0.f;
}

DEVICE bool has_least() {
    return FORMAT == Q4_1 || FORMAT == Q5_1 || FORMAT == Q4_K || FORMAT == Q5_K;
}

// A row past the last stands for the last.
DEVICE Slab load_slab(uint row, uint slab) {
    row = min(row, weight_rows - 1);
    uint count = (weight_rows + PANEL_ROWS - 1) / PANEL_ROWS * PANEL_ROWS * slabs;
    uint column = row / PANEL_ROWS * slabs + slab, lane = row % PANEL_ROWS;
    uint at = column * PANEL_ROWS + lane;
    uint highs = count * slab_lines() * 4, steps = highs + count * high_bits();
    Slab own;
    UNROLL for (uint line = 0; line < 8; line++) {
        if (line < slab_lines())
            own.lines[line] = weight_lines[(column * slab_lines() + line) * PANEL_ROWS + lane];
    }
    if (high_bits() > 0) own.highs[0] = weight_words[highs + at];
    if (high_bits() > 1) own.highs[1] = weight_words[highs + count + at];
    if (FORMAT == Q4_1 || FORMAT == Q5_1) own.steps = weight_words[steps + at];
    else if (FORMAT >= Q8_0) own.steps = weight_words[steps + at / 2] >> lane % 2 * 16;
    if (FORMAT >= Q4_K)
        own.units = weight_words[steps + count / 2 + column / 8 * PANEL_ROWS + lane];
    return own;
}

DEVICE Steps steps_of(Slab slab) {
    Steps steps;
    if (FORMAT >= Q4_K) {
        vec2 units = unpackHalf2x16(slab.units);
        float first = float(int(slab.steps << 24) >> 24),
              second = float(int(slab.steps << 16) >> 24);
        steps.scales = vec2(first, FORMAT == Q6_K ? second : first) * units.x;
        steps.least = FORMAT == Q6_K ? 0.f : second * units.y;
    } else {
        vec2 halves = unpackHalf2x16(slab.steps);
        steps.scales = vec2(halves.x, halves.x);
        steps.least = has_least() ? halves.y : 0.f;
    }
    return steps;
}

// Four codes, each in a signed byte.
DEVICE uint codes_of(Slab slab, uint quad) {
    if (FORMAT == Q8_0) return slab.lines[quad / 4][quad % 4];
    uint codes = slab.lines[0][quad / 2] >> quad % 2 * 4 & 0x0f0f0f0fu;
    if (high_bits() == 1) codes |= (slab.highs[0] >> quad & 0x01010101u) << 4;
    if (high_bits() == 2) codes |= (slab.highs[quad / 4] >> quad % 4 * 2 & 0x03030303u) << 4;
    return codes;
}

DEVICE vec4 floats_of_codes(uint codes) {
    return vec4(float(int(codes << 24) >> 24), float(int(codes << 16) >> 24),
                float(int(codes << 8) >> 24), float(int(codes) >> 24));
}

DEVICE vec4 floats_of_halves(uint first, uint second) {
    if (FORMAT == F16) return vec4(unpackHalf2x16(first), unpackHalf2x16(second));
    return uintBitsToFloat(
        uvec4(first << 16, first & 0xffff0000u, second << 16, second & 0xffff0000u));
}

DEVICE Octet octet_of(Slab slab, uint octet) {
    Octet own;
    if (FORMAT == F32) {
        own.low = uintBitsToFloat(slab.lines[2 * octet]);
        own.high = uintBitsToFloat(slab.lines[2 * octet + 1]);
    } else if (FORMAT < Q8_0) {
        uvec4 line = slab.lines[octet];
        own.low = floats_of_halves(line.x, line.y);
        own.high = floats_of_halves(line.z, line.w);
    } else {
        Steps steps = steps_of(slab);
        float scale = steps.scales[octet / 2], least = steps.least - zero_code() * scale;
        own.low = floats_of_codes(codes_of(slab, 2 * octet)) * scale + least;
        own.high = floats_of_codes(codes_of(slab, 2 * octet + 1)) * scale + least;
    }
    return own;
}

// Eight weights in f16.
DEVICE uvec4 halves_of(Slab slab, uint octet) {
    if (FORMAT == F16) return slab.lines[octet];
    Octet own = octet_of(slab, octet);
    return pack_halves(own.low, own.high);
}
