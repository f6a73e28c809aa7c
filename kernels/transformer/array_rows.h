// The functions of arrays along their last axis. A group takes a row.

#include "operands.h"
#include "steps.h"

// As `ByRows` in graph-gpu has them.
CONSTANT uint FOLD_LAST = 0, SOFTMAX = 1, LAYER_NORM = 2;

NUMBER(5, function)
// Of each item.
NUMBER(6, rows)
NUMBER(7, len)
// A fold's step, whether a softmax drops NaN, or a norm's epsilon.
NUMBER(8, setting)

SHARED(uint, partial, THREADS)

// Joins the threads' `own` values, for all of them. Those past the row's end have none.
DEVICE uint join(uint code, uint thread, uint own) {
    partial[thread] = own;
    NO_UNROLL for (uint apart = THREADS / 2; apart > 0; apart /= 2) {
        barrier();
        if (thread < apart && thread + apart < len)
            partial[thread] = binary(code, partial[thread], partial[thread + apart]);
    }
    barrier();
    uint joined = partial[0];
    barrier();
    return joined;
}

DEVICE void run(uint group, uint thread) {
    uint item = group / rows, start = group % rows * len;
    uint code = function == FOLD_LAST ? setting : function == SOFTMAX ? LARGER : ADD, own = 0;
    NO_UNROLL for (uint at = thread; at < len; at += THREADS) {
        uint word = operand(0, item, start + at);
        own = at == thread ? word : binary(code, own, word);
    }
    uint joined = join(code, thread, own);
    if (function == FOLD_LAST) {
        if (thread == 0) store(group, joined);
        return;
    }

    float centre = uintBitsToFloat(joined) / (function == SOFTMAX ? 1.f : float(len)), sum = 0.f;
    NO_UNROLL for (uint at = thread; at < len; at += THREADS) {
        float x = float_operand(0, item, start + at) - centre;
        sum += function == SOFTMAX ? exp(x) : x * x;
    }
    sum = uintBitsToFloat(join(ADD, thread, floatBitsToUint(sum)));
    NO_UNROLL for (uint at = thread; at < len; at += THREADS) {
        float x = float_operand(0, item, start + at) - centre, y;
        if (function == SOFTMAX) y = setting != 0 && is_nan(sum) ? 0.f : exp(x) / sum;
        else
            y = x * inversesqrt(sum / float(len) + uintBitsToFloat(setting)) * float_operand(1, item, at) +
                float_operand(2, item, at);
        store(group * len + at, floatBitsToUint(y));
    }
}
