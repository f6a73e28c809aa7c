// Makes a token's row ready for a product, after its RMS norm if it has one. A group takes a row.
//
// For each slab of 32 values, with zeros past the row's end, it writes lines of 16 bytes:
//
// - FLOATS: 8.
// - HALVES: 4. The row is scaled to suit f16, and a line for each token after all rows undoes that.
// - BYTES: 2, and a third with their scale, the total of each half of them, and that of both.

// As `Form` in graph-gpu has them.
CONSTANT uint FLOATS = 0, HALVES = 1, BYTES = 2;
// A row's largest value in f16. Sums of a slab's products stay far from overflow, and values a
// million times smaller keep all their bits.
CONSTANT float LARGEST_HALF = 64.f;

READS(0, vec4, source)
READS(1, vec4, gains)
WRITES(2, vec4, normed)
WRITES(3, uvec4, prepared)
NUMBER(0, tokens)
NUMBER(1, columns)
NUMBER(2, has_norm)
NUMBER(3, epsilon_bits)
NUMBER(4, form)
// None, if only the norm is wanted.
NUMBER(5, slabs)

SHARED(vec2, partials, THREADS)

DEVICE uint row_quads() {
    return stride_of(columns) / 4;
}

// What pads a row in memory may be anything.
DEVICE vec4 load(uint token, uint quad) {
    vec4 values = source[token * row_quads() + min(quad, row_quads() - 1)];
    return vec4(4 * quad < columns ? values.x : 0.f, 4 * quad + 1 < columns ? values.y : 0.f,
                4 * quad + 2 < columns ? values.z : 0.f, 4 * quad + 3 < columns ? values.w : 0.f);
}

DEVICE vec4 with_gains(vec4 values, uint quad) {
    if (has_norm != 0) values = values * gains[min(quad, row_quads() - 1)];
    return values;
}

// Compares bits, which keeps a NaN: a damaged model must not give a plausible token.
DEVICE float larger(float magnitude, float value) {
    return uintBitsToFloat(max(floatBitsToUint(magnitude), floatBitsToUint(value) & 0x7fffffffu));
}

DEVICE float largest(float magnitude, vec4 values) {
    return larger(larger(larger(larger(magnitude, values.x), values.y), values.z), values.w);
}

// Zero where the true value would overflow.
DEVICE float reciprocal(float scale) {
    return scale >= 1e-37f ? 1.f / scale : 0.f;
}

// The row's sum of squares, and its largest magnitude after the gains.
DEVICE vec2 survey(uint token, uint thread) {
    float squares = 0.f, magnitude = 0.f;
    OVERLAP_LOADS for (uint quad = thread; quad < row_quads(); quad += THREADS) {
        vec4 values = load(token, quad);
        squares += dot(values, values);
        magnitude = largest(magnitude, with_gains(values, quad));
    }
    UNROLL for (uint lanes = 1; lanes < LANES; lanes *= 2) {
        squares += lane_xor(squares, lanes);
        magnitude = larger(magnitude, lane_xor(magnitude, lanes));
    }
    partials[thread] = vec2(squares, magnitude);
    barrier();
    vec2 both = vec2(0.f, 0.f);
    for (uint at = 0; at < THREADS; at += LANES)
        both = vec2(both.x + partials[at].x, larger(both.y, partials[at].y));
    return both;
}

DEVICE void round_to_bytes(uint token, uint slab, float factor) {
    vec4 values[8];
    float magnitude = 0.f;
    UNROLL for (uint quad = 0; quad < 8; quad++) {
        values[quad] = with_gains(load(token, 8 * slab + quad), 8 * slab + quad);
        magnitude = largest(magnitude, values[quad]);
    }
    float scale = magnitude / 127.f, inverse = reciprocal(scale);
    uint words[8];
    float totals[2] = {0.f, 0.f};
    UNROLL for (uint quad = 0; quad < 8; quad++) {
        words[quad] = 0;
        UNROLL for (uint at = 0; at < 4; at++) {
            float code = roundEven(values[quad][at] * inverse);
            words[quad] |= (uint(int(code)) & 0xffu) << 8 * at;
            totals[quad / 4] += code;
        }
    }
    uint line = (token * slabs + slab) * 3;
    prepared[line] = uvec4(words[0], words[1], words[2], words[3]);
    prepared[line + 1] = uvec4(words[4], words[5], words[6], words[7]);
    prepared[line + 2] =
        floatBitsToUint(vec4(scale * factor, totals[0], totals[1], totals[0] + totals[1]));
}

DEVICE void run(uint token, uint thread) {
    vec2 surveyed = vec2(0.f, 0.f);
    if (has_norm != 0 || form == HALVES) surveyed = survey(token, thread);
    float factor = 1.f;
    if (has_norm != 0) {
        factor = inversesqrt(surveyed.x / float(columns) + uintBitsToFloat(epsilon_bits));
        OVERLAP_LOADS for (uint quad = thread; quad < row_quads(); quad += THREADS)
            normed[token * row_quads() + quad] = with_gains(load(token, quad), quad) * factor;
    }

    if (form == BYTES) {
        for (uint slab = thread; slab < slabs; slab += THREADS) round_to_bytes(token, slab, factor);
    } else if (form == FLOATS) {
        OVERLAP_LOADS for (uint quad = thread; quad < 8 * slabs; quad += THREADS) {
            vec4 values = with_gains(load(token, quad), quad) * factor;
            prepared[token * 8 * slabs + quad] = floatBitsToUint(values);
        }
    } else {
        float scale = surveyed.y / LARGEST_HALF, inverse = reciprocal(scale);
        OVERLAP_LOADS for (uint line = thread; line < 4 * slabs; line += THREADS) {
            prepared[token * 4 * slabs + line] =
                pack_halves(with_gains(load(token, 2 * line), 2 * line) * inverse,
                            with_gains(load(token, 2 * line + 1), 2 * line + 1) * inverse);
        }
        if (thread == 0)
            prepared[tokens * 4 * slabs + token] = uvec4(floatBitsToUint(scale * factor), 0, 0, 0);
    }
}
