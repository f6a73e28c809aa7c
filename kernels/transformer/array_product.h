// `scale × first · second + third`, for stacks of matrices. A group of 64 threads makes a square of one
// matrix, and each thread 4 by 4 of that.

#include "operands.h"

// As graph-gpu counts the groups.
CONSTANT uint SIDE = 32, STEP = 16;

// Of each item.
NUMBER(5, matrices)
NUMBER(6, rows)
NUMBER(7, depth)
NUMBER(8, columns)
NUMBER(9, scale)
NUMBER(10, has_third)

// Term after term. The odd pitch spreads a row of the left factor over the banks.
SHARED(float, left, STEP * (SIDE + 1))
SHARED(float, right, STEP * SIDE)

DEVICE void store_four(uint item, uint matrix, uint row, uint column, vec4 sums) {
    UNROLL for (uint at = 0; at < 4; at++) {
        if (row >= rows || column + at >= columns) continue;
        uint number = (matrix * rows + row) * columns + column + at;
        float value = sums[at] * uintBitsToFloat(scale);
        if (has_third != 0) value += float_operand(2, item, number);
        store(item * matrices * rows * columns + number, floatBitsToUint(value));
    }
}

DEVICE void run(uint group, uint thread) {
    uint across = (columns + SIDE - 1) / SIDE, down = (rows + SIDE - 1) / SIDE;
    uint first_column = group % across * SIDE, first_row = group / across % down * SIDE;
    uint matrix = group / across / down % matrices, item = group / across / down / matrices;
    uint y = thread / 8 * 4, x = thread % 8 * 4;
    vec4 sums[4];
    UNROLL for (uint at = 0; at < 4; at++) sums[at] = vec4(0.f);
    NO_UNROLL for (uint done = 0; done < depth; done += STEP) {
        NO_UNROLL for (uint at = thread; at < STEP * SIDE; at += THREADS) {
            uint row = first_row + at / STEP, term = done + at % STEP;
            left[at % STEP * (SIDE + 1) + at / STEP] =
                row < rows && term < depth ? float_operand(0, item, (matrix * rows + row) * depth + term) : 0.f;
            uint column = first_column + at % SIDE;
            term = done + at / SIDE;
            right[at] = column < columns && term < depth
                            ? float_operand(1, item, (matrix * depth + term) * columns + column)
                            : 0.f;
        }
        barrier();
        UNROLL for (uint term = 0; term < STEP; term++) {
            uint from = term * SIDE + x;
            vec4 four = vec4(right[from], right[from + 1], right[from + 2], right[from + 3]);
            UNROLL for (uint at = 0; at < 4; at++) sums[at] += four * vec4(left[term * (SIDE + 1) + y + at]);
        }
        barrier();
    }
    UNROLL for (uint at = 0; at < 4; at++) store_four(item, matrix, first_row + y + at, first_column + x, sums[at]);
}
