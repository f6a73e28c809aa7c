// Makes a token's row ready for a product, after its RMS norm if it has one. A group takes a row,
// or one of its `parts` where the rows are few.
//
// For each slab of 32 values, with zeros past the row's end, it writes lines of 16 bytes:
//
// - FLOATS: 8.
// - HALVES: 4. The row is scaled to suit f16, and a line for each token after all rows undoes that.
// - INTERLEAVED: likewise, but in each four slabs a line has the same pair of values from each.
//   Eight lines of one token follow those of another, swizzled as `tiled_product.cuh` wants them.
// - BYTES: 2, and a third with their scale, the total of each half of them, and that of both.

// As `Form` in graph-gpu has them.
CONSTANT uint FLOATS = 0, HALVES = 1, BYTES = 2, INTERLEAVED = 3;
// A row's largest value in f16. Sums of a slab's products stay far from overflow, and values a
// million times smaller keep all their bits.
CONSTANT float LARGEST_HALF = 64.f;

READS(0, vec4, source)
READS(1, vec4, gains)
WRITES(2, vec4, normed)
WRITES(3, uvec4, prepared)
WRITES(3, uint, prepared_words)
NUMBER(0, tokens)
NUMBER(1, columns)
NUMBER(2, has_norm)
NUMBER(3, epsilon_bits)
NUMBER(4, form)
// None, if only the norm is wanted.
NUMBER(5, slabs)
NUMBER(6, parts)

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

// Eight lanes share a slab, where a subgroup has as many.
CONSTANT uint SLAB_LANES = LANES >= 8 ? 8 : 1, OWN_QUADS = 8 / SLAB_LANES;

// A share past the last slab takes part in the shuffles, and writes nothing.
DEVICE void round_to_bytes(uint token, uint share, float factor) {
    uint slab = share / SLAB_LANES, first = share * OWN_QUADS;
    vec4 values[8];
    float magnitude = 0.f;
    UNROLL for (uint quad = 0; quad < OWN_QUADS; quad++) {
        values[quad] = with_gains(load(token, first + quad), first + quad);
        magnitude = largest(magnitude, values[quad]);
    }
    UNROLL for (uint lanes = 1; lanes < SLAB_LANES; lanes *= 2) magnitude =
        larger(magnitude, lane_xor(magnitude, lanes));
    float scale = magnitude / 127.f, inverse = reciprocal(scale);
    uint line = (token * slabs + slab) * 3;
    float totals[2] = {0.f, 0.f};
    UNROLL for (uint quad = 0; quad < OWN_QUADS; quad++) {
        uint word = 0;
        UNROLL for (uint at = 0; at < 4; at++) {
            float code = roundEven(values[quad][at] * inverse);
            word |= (uint(int(code)) & 0xffu) << 8 * at;
            totals[quad / 4] += code;
        }
        if (slab < slabs) prepared_words[4 * line + (first + quad) % 8] = word;
    }
    if (SLAB_LANES == 8) {
        totals[0] += lane_xor(totals[0], 1);
        totals[0] += lane_xor(totals[0], 2);
        totals[1] = lane_xor(totals[0], 4);
    }
    if (slab < slabs && share % SLAB_LANES == 0) {
        prepared[line + 2] =
            floatBitsToUint(vec4(scale * factor, totals[0], totals[1], totals[0] + totals[1]));
    }
}

// Makes two lines from four quads.
DEVICE void round_to_halves(uint token, uint share, float inverse) {
    bool is_interleaved = form == INTERLEAVED;
    vec4 quads[4];
    UNROLL for (uint at = 0; at < 4; at++) {
        uint quad = is_interleaved ? share / 8 * 32 + 8 * at + share % 8 : 4 * share + at;
        quads[at] = with_gains(load(token, quad), quad) * inverse;
    }
    uvec4 low = pack_halves(quads[0], quads[1]), high = pack_halves(quads[2], quads[3]);
    if (!is_interleaved) {
        prepared[token * 4 * slabs + 2 * share] = low;
        prepared[token * 4 * slabs + 2 * share + 1] = high;
        return;
    }
    uint line = (share / 4 * tokens + token) * 8 + (2 * share ^ token) % 8;
    prepared[line] = uvec4(low.x, low.z, high.x, high.z);
    prepared[line ^ 1] = uvec4(low.y, low.w, high.y, high.w);
}

DEVICE void run(uint group, uint thread) {
    uint token = group / parts, first = group % parts * THREADS + thread, stride = parts * THREADS;
    vec2 surveyed = vec2(0.f, 0.f);
    if (has_norm != 0 || form == HALVES || form == INTERLEAVED) surveyed = survey(token, thread);
    float factor = 1.f;
    if (has_norm != 0) {
        factor = inversesqrt(surveyed.x / float(columns) + uintBitsToFloat(epsilon_bits));
        for (uint quad = first; quad < row_quads(); quad += stride)
            normed[token * row_quads() + quad] = with_gains(load(token, quad), quad) * factor;
    }

    if (form == BYTES) {
        for (uint share = first; share - thread < SLAB_LANES * slabs; share += stride)
            round_to_bytes(token, share, factor);
    } else if (form == FLOATS) {
        for (uint quad = first; quad < 8 * slabs; quad += stride) {
            vec4 values = with_gains(load(token, quad), quad) * factor;
            prepared[token * 8 * slabs + quad] = floatBitsToUint(values);
        }
    } else {
        float scale = surveyed.y / LARGEST_HALF, inverse = reciprocal(scale);
        for (uint share = first; share < 2 * slabs; share += stride)
            round_to_halves(token, share, inverse);
        if (first == 0)
            prepared[tokens * 4 * slabs + token] = uvec4(floatBitsToUint(scale * factor), 0, 0, 0);
    }
}
