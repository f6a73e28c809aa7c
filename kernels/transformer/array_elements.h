// The functions of arrays in which a thread makes one value.

#include "operands.h"
#include "steps.h"

// As `ByElements` in graph-gpu has them.
CONSTANT uint MAP = 0, MAP_FURTHER = 1, PART = 2, TAKE = 3, FOLD_FIRST = 4;

NUMBER(5, function)
NUMBER(6, items)
// The values that it makes for each.
NUMBER(7, len)
// The function's own, as `arrays/launches.rs` in graph-gpu gives them.
NUMBER(8, setting_1)
NUMBER(9, setting_2)
NUMBER(10, setting_3)

// The settings are where its steps begin and end in the table. A chain with many operands takes several launches.
DEVICE uint map(uint item, uint number) {
    uint next = function == MAP ? 1 : 0;
    uint value = function == MAP ? operand(0, item, number)
                                 : results[place_of(item * len + number, result_channels, result_pixels)];
    NO_UNROLL for (uint at = setting_1; at < setting_2; at += 3) {
        uint code = table[at];
        if (code > CHOOSE) {
            value = unary(code, value, table[at + 1], table[at + 2]);
            continue;
        }
        uint other = operand(code == CHOOSE && value == 0 ? next + 1 : next, item, number);
        value = code == CHOOSE ? other : binary(code, value, other);
        next += code == CHOOSE ? 2 : 1;
    }
    return value;
}

DEVICE uint take(uint item, uint number, uint entries, uint picks, uint inner) {
    uint index = operand(1, item, number / inner % picks);
    uint entry = index >= SIGN ? entries - min(0u - index, entries) : min(index, entries - 1);
    return operand(0, item, (number / inner / picks * entries + entry) * inner + number % inner);
}

DEVICE uint fold(uint item, uint number, uint code, uint entries) {
    uint value = operand(0, item, number);
    NO_UNROLL for (uint entry = 1; entry < entries; entry++)
        value = binary(code, value, operand(0, item, entry * len + number));
    return value;
}

DEVICE void run(uint group, uint thread) {
    uint own = group * THREADS + thread, item = own / len, number = own - item * len;
    if (item >= items) return;
    uint value;
    if (function == PART) {
        // Its runs have the first length. In the result they lie the second apart, from the third on.
        value = operand(0, item, number);
        own = own / setting_1 * setting_2 + setting_3 + own % setting_1;
    } else if (function == TAKE) value = take(item, number, setting_1, setting_2, setting_3);
    else if (function == FOLD_FIRST) value = fold(item, number, setting_1, setting_2);
    else value = map(item, number);
    store(own, value);
}
