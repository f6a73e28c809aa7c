// The small operations, most of which a transformer has fused into others. A thread makes one
// value.

// As `Rowwise` in graph-gpu has them.
CONSTANT uint ADD = 0, BIAS = 1, RELU = 2, SWIGLU = 3, COPY = 4, GATHER = 5, HEAD_NORM = 6;
CONSTANT uint ROPE_ANGLES = 7, ROPE = 8;

READS(0, uint, first)
READS(1, uint, second)
WRITES(2, uint, results)
NUMBER(0, operation)
NUMBER(1, rows)
NUMBER(2, columns)
NUMBER(3, first_stride)
// For a copy, the words to skip; for a gather, the rows to choose from; and else the length of a
// channel or of a head.
NUMBER(4, extent)
NUMBER(5, epsilon_bits)

DEVICE float first_at(uint at) {
    return uintBitsToFloat(first[at]);
}

DEVICE float second_at(uint at) {
    return uintBitsToFloat(second[at]);
}

// A frequency is a fraction of a turn in 64 bits. So whole turns drop out exactly, at any position,
// on a device without f64.
DEVICE float angle(uint position, uint pair) {
    uint turn = position * second[2 * pair + 1] + multiply_high(position, second[2 * pair]);
    return float(int(turn)) * (6.283185307f / 4294967296.f);
}

DEVICE float compute(uint row, uint column) {
    uint at = row * first_stride + column;
    if (operation == ROPE_ANGLES) {
        float radians = angle(first[row * first_stride + 1], column % (columns / 2));
        return column < columns / 2 ? cos_near_zero(radians) : sin_near_zero(radians);
    }
    float value = first_at(at);
    if (operation == ADD) return value + second_at(at);
    if (operation == BIAS) return value + second_at(column / extent);
    if (operation == RELU) return value < 0.f ? 0.f : value;
    if (operation == SWIGLU) return silu(value) * second_at(at);

    uint dimension = column % extent, pairs = extent / 2;
    if (operation == ROPE) {
        uint cosine = row * stride_of(extent) + dimension % pairs;
        float partner = dimension < pairs ? -first_at(at + pairs) : first_at(at - pairs);
        return value * second_at(cosine) + partner * second_at(cosine + pairs);
    }
    float squares = 0.f;
    for (uint other = at - dimension; other < at - dimension + extent; other++)
        squares += first_at(other) * first_at(other);
    return value * inversesqrt(squares / float(extent) + uintBitsToFloat(epsilon_bits)) *
           second_at(dimension);
}

DEVICE void run(uint group, uint thread) {
    uint row = (group * THREADS + thread) / columns, column = (group * THREADS + thread) % columns;
    if (row >= rows) return;
    uint word;
    if (operation == COPY) word = first[extent + row * first_stride + column];
    else if (operation == GATHER)
        word = first[min(second[4 * row], extent - 1) * first_stride + column];
    else word = floatBitsToUint(compute(row, column));
    results[row * stride_of(columns) + column] = word;
}
