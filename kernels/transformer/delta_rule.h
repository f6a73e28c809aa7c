// The gated delta rule. A thread has one value of one head, and what the state holds of it for each
// dimension of the keys. The constants are each head's rate, and then each head's bias.

#include "states.h"

CONSTANT float EPSILON = 1e-6f;

READS(4, float, queries)
READS(5, float, keys)
READS(6, float, values)
READS(7, float, decays)
READS(8, float, strengths)
NUMBER(5, heads)
NUMBER(6, key_heads)

DEVICE float softplus(float x) {
    return x > 20.f ? x : log(1.f + exp(x));
}

DEVICE void run(uint group, uint thread) {
    uint column = group * THREADS + thread, head = column / (columns / heads);
    if (column >= columns) return;
    for (uint row = first_row; row < end_row; row++) {
        uvec4 move = moves[row];
        uint first = row * stride_of(key_heads * depth) + head / (heads / key_heads) * depth;
        uint place = row * stride_of(columns) + column, of_head = row * stride_of(heads) + head;
        float remembered = 0.f, query_squares = EPSILON, key_squares = EPSILON;
        OVERLAP_LOADS for (uint at = 0; at < depth; at++) {
            float query = queries[first + at], key = keys[first + at];
            remembered += state_at(move.x, at, column) * key;
            query_squares += query * query, key_squares += key * key;
        }
        float decay = exp(constants[head] * softplus(decays[of_head] + constants[heads + head]));
        float key_scale = inversesqrt(key_squares), found = 0.f;
        float error = values[place] - remembered * key_scale * decay;
        float change = error * sigmoid(strengths[of_head]) * key_scale;
        OVERLAP_LOADS for (uint at = 0; at < depth; at++) {
            float state = state_at(move.x, at, column) * decay + change * keys[first + at];
            states[state_index(move.y, at, column)] = state;
            found += state * queries[first + at];
        }
        results[place] = found * inversesqrt(query_squares * float(depth));
    }
}
