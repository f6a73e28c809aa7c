// A matrix of weights in the format FORMAT, as `weights.rs` in graph-gpu lays it out.
//
// A *slab* is 32 weights of one row. The slabs of 4 rows lie side by side, and all slabs' codes,
// high bits, steps and units each make one plane, so that neighbouring threads read neighbouring
// bytes in every format. A weight is `scale * (code - zero) + least`, or `scale * levels[code]`.

// As `Kernel::number_of` has them. The last three serve all formats with levels: in blocks of 256
// with codes of 3 or of 4 bits, and in blocks of 32.
CONSTANT uint F32 = 0, F16 = 1, BF16 = 2, Q8_0 = 3, Q4_0 = 4, Q4_1 = 5, Q5_0 = 6, Q5_1 = 7;
CONSTANT uint Q4_K = 8, Q5_K = 9, Q6_K = 10, Q2_K = 11;
CONSTANT uint LEVELS_3 = 12, LEVELS_4 = 13, SMALL_LEVELS = 14;
CONSTANT uint PANEL_ROWS = 4;

READS(0, uvec4, weight_lines)
READS(0, uint, weight_words)
NUMBER(0, weight_rows)
NUMBER(1, slabs)
// A matrix that is too large for one buffer is cut into parts. This is the part's first row.
NUMBER(2, first_weight_row)
// Sixteen signed bytes.
NUMBER(14, levels_0)
NUMBER(15, levels_1)
NUMBER(16, levels_2)
NUMBER(17, levels_3)
// A further factor of the units. For blocks of 32, whether their scales are in bf16.
NUMBER(18, scaling)

// As it was loaded. What a format does not have is never read.
struct Slab {
    uvec4 lines[8];
    uint highs[3];
    uint steps, units;
    // Where its own steps begin in their word. A shift at once would have to wait for the load.
    uint shift;
};

struct Steps {
    // Of each half of the slab.
    vec2 scales, least;
};

// Eight weights.
struct Octet {
    vec4 low, high;
};

DEVICE bool has_no_nibbles() {
    return FORMAT == Q2_K || FORMAT == LEVELS_3;
}

DEVICE bool has_units() {
    return FORMAT >= Q4_K && FORMAT != SMALL_LEVELS;
}

DEVICE bool has_steps_for_halves() {
    return FORMAT == Q6_K || has_no_nibbles();
}

DEVICE uint slab_lines() {
    return FORMAT == F32 ? 8 : FORMAT < Q8_0 ? 4 : FORMAT == Q8_0 ? 2 : has_no_nibbles() ? 0 : 1;
}

DEVICE uint high_bits() {
    if (FORMAT == Q5_0 || FORMAT == Q5_1 || FORMAT == Q5_K) return 1;
    return FORMAT == LEVELS_3 ? 3 : has_steps_for_halves() ? 2 : 0;
}

DEVICE float zero_code() {
    return FORMAT == Q4_0 ? 8.f : FORMAT == Q5_0 ? 16.f : FORMAT == Q6_K ? 32.f : 0.f;
}

DEVICE bool has_least() {
    return FORMAT == Q4_1 || FORMAT == Q5_1 || FORMAT == Q4_K || FORMAT == Q5_K;
}

// Where a slab's first line lies, and its words. Further lines lie PANEL_ROWS apart, and further
// high bits a `plane`.
struct Places {
    uint line, highs, plane, steps, shift, units;
};

// A row past the last stands for the last.
DEVICE Places places_of(uint row, uint slab) {
    row = min(row, weight_rows - 1);
    uint count = (weight_rows + PANEL_ROWS - 1) / PANEL_ROWS * PANEL_ROWS * slabs;
    uint column = row / PANEL_ROWS * slabs + slab, lane = row % PANEL_ROWS;
    uint at = column * PANEL_ROWS + lane;
    uint highs = count * slab_lines() * 4, steps = highs + count * high_bits();
    bool has_whole_word = FORMAT == Q4_1 || FORMAT == Q5_1;
    Places own;
    own.line = column * slab_lines() * PANEL_ROWS + lane;
    own.highs = highs + at, own.plane = count;
    own.steps = steps + (has_whole_word ? at : at / 2),
    own.shift = has_whole_word ? 0 : lane % 2 * 16;
    own.units = steps + count / 2 + column / 8 * PANEL_ROWS + lane;
    return own;
}

DEVICE Slab load_slab(uint row, uint slab) {
    Places places = places_of(row, slab);
    Slab own;
    UNROLL for (uint line = 0; line < 8; line++) {
        if (line < slab_lines()) own.lines[line] = weight_lines[places.line + line * PANEL_ROWS];
    }
    UNROLL for (uint bit = 0; bit < 3; bit++) {
        if (bit < high_bits()) own.highs[bit] = weight_words[places.highs + bit * places.plane];
    }
    if (FORMAT >= Q8_0) own.steps = weight_words[places.steps];
    if (has_units()) own.units = weight_words[places.units];
    own.shift = places.shift;
    return own;
}

DEVICE Steps steps_of(Slab slab) {
    Steps steps;
    slab.steps >>= slab.shift;
    if (FORMAT == Q2_K) {
        vec2 units = unpackHalf2x16(slab.units);
        steps.scales = vec2(float(slab.steps & 15), float(slab.steps >> 8 & 15)) * units.x;
        steps.least = vec2(float(slab.steps >> 4 & 15), float(slab.steps >> 12 & 15)) * -units.y;
        return steps;
    }
    float least = 0.f;
    if (has_units()) {
        vec2 units = unpackHalf2x16(slab.units);
        float first = float(int(slab.steps << 24) >> 24),
              second = float(int(slab.steps << 16) >> 24);
        if (FORMAT >= LEVELS_3) units.x *= uintBitsToFloat(scaling);
        steps.scales = vec2(first, has_steps_for_halves() ? second : first) * units.x;
        if (has_least()) least = second * units.y;
    } else {
        vec2 halves = unpackHalf2x16(slab.steps);
        if (FORMAT == SMALL_LEVELS && scaling != 0) halves.x = uintBitsToFloat(slab.steps << 16);
        steps.scales = vec2(halves.x, halves.x);
        if (has_least()) least = halves.y;
    }
    steps.least = vec2(least, least);
    return steps;
}

// Whether `codes_of` can give negative bytes.
DEVICE bool has_signed_codes() {
    return FORMAT == Q8_0 || FORMAT >= LEVELS_3;
}

// Four codes or their levels, each in a signed byte.
DEVICE uint codes_of(Slab slab, uint quad) {
    if (FORMAT == Q8_0) return slab.lines[quad / 4][quad % 4];
    uint codes = 0;
    if (high_bits() == 1) codes = slab.highs[0] >> quad & 0x01010101u;
    if (high_bits() > 1) codes = slab.highs[quad / 4] >> quad % 4 * 2 & 0x03030303u;
    if (high_bits() > 2) codes |= (slab.highs[2] >> quad & 0x01010101u) << 2;
    if (!has_no_nibbles())
        codes = codes << 4 | (slab.lines[0][quad / 2] >> quad % 2 * 4 & 0x0f0f0f0fu);
    if (FORMAT < LEVELS_3) return codes;
    return look_up(uvec4(levels_0, levels_1, levels_2, levels_3), codes);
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
        float scale = steps.scales[octet / 2], least = steps.least[octet / 2] - zero_code() * scale;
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
