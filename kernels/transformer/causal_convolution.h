// Each channel over its last positions, and then SiLU. The constants are each channel's taps.

#include "states.h"

READS(4, float, inputs)

DEVICE void run(uint group, uint thread) {
    uint column = group * THREADS + thread;
    if (column >= columns) return;
    for (uint row = first_row; row < end_row; row++) {
        uvec4 move = moves[row];
        uint place = row * stride_of(columns) + column, first_tap = column * (depth + 1);
        float sum = inputs[place] * constants[first_tap + depth];
        for (uint age = 0; age < depth; age++) {
            float value = state_at(move.x, age, column);
            sum += value * constants[first_tap + age];
            if (age > 0) states[state_index(move.y, age - 1, column)] = value;
        }
        states[state_index(move.y, depth - 1, column)] = inputs[place];
        results[place] = sum * sigmoid(sum);
    }
}
