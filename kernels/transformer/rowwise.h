// The small operations, most of which a transformer has fused into others. A thread makes one
// value.

// As `Rowwise` in graph-gpu has them.
CONSTANT uint ADD = 0, BIAS = 1, RELU = 2, GATED = 3, COPY = 4, GATHER = 5, HEAD_NORM = 6;
CONSTANT uint ROPE_ANGLES = 7, ROPE = 8, SCALE = 9, SOFT_CAP = 10, SHUFFLE = 11, COMBINE = 12;

READS(0, uint, first)
READS(1, uint, second)
WRITES(2, uint, results)
NUMBER(0, operation)
NUMBER(1, rows)
NUMBER(2, columns)
NUMBER(3, first_stride)
// The operation's own, as `lowering.rs` in graph-gpu gives them. The first is for a copy the words
// to skip, for a gather the rows to choose from, and else mostly the length of a channel or a head.
NUMBER(4, extent)
NUMBER(5, setting_1)
NUMBER(6, setting_2)
NUMBER(7, setting_3)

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
        uint position = first[row * first_stride + 1];
        float radians = angle(position, column % (columns / 2));
        float growth = uintBitsToFloat(setting_2) * log(float(1 + position / extent));
        float amplitude = uintBitsToFloat(setting_1) * (1.f + growth);
        return amplitude * (column < columns / 2 ? cos_near_zero(radians) : sin_near_zero(radians));
    }
    if (operation == GATED) {
        float gate = first_at(row * first_stride + column % extent);
        float value = second_at(row * stride_of(columns) + column);
        return gated(setting_1, setting_2, setting_3, gate, value);
    }
    if (operation == SHUFFLE) {
        uint head = column / extent, source = head % setting_1 * setting_2 + head / setting_1;
        return first_at(row * first_stride + source * extent + column % extent);
    }
    if (operation == COMBINE) {
        float sum = 0.f;
        for (uint choice = 0; choice < extent; choice++) {
            float weight = second_at(row * stride_of(2 * extent) + extent + choice);
            sum += weight * first_at((row * extent + choice) * first_stride + column);
        }
        return sum;
    }
    float value = first_at(at), number = uintBitsToFloat(extent);
    if (operation == ADD) return value + second_at(at);
    if (operation == BIAS) return value + second_at(column / extent);
    if (operation == RELU) return value < 0.f ? 0.f : value;
    if (operation == SCALE) return value * number;
    if (operation == SOFT_CAP) return number * (2.f * sigmoid(2.f * value / number) - 1.f);

    uint dimension = column % extent;
    if (operation == ROPE) {
        uint pairs = setting_1 / 2, cosine = row * stride_of(setting_1) + dimension % pairs;
        if (dimension >= 2 * pairs) return value;
        float partner = dimension < pairs ? -first_at(at + pairs) : first_at(at - pairs);
        return value * second_at(cosine) + partner * second_at(cosine + pairs);
    }
    float squares = 0.f;
    for (uint other = at - dimension; other < at - dimension + extent; other++)
        squares += first_at(other) * first_at(other);
    return value * inversesqrt(squares / float(extent) + uintBitsToFloat(setting_1)) *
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
