// How the kernels for functions of arrays read and write. A tensor is stored as for convolution: as
// row, quad, pixel, where a quad has four channels. `arrays/table.rs` in graph-gpu writes the table.

READS(0, uint, table)
READS(1, uint, first)
READS(2, uint, second)
READS(3, uint, third)
WRITES(4, uint, results)
NUMBER(0, result_channels)
NUMBER(1, result_pixels)
// Where the table describes each operand.
NUMBER(2, first_entry)
NUMBER(3, second_entry)
NUMBER(4, third_entry)

// Of a tensor's value with this `number`, in the order that the host has.
DEVICE uint place_of(uint number, uint channels, uint pixels) {
    if (pixels == 1 && channels % 4 == 0) return number;
    uint plane = number / pixels, row = plane / channels, channel = plane - row * channels;
    uint quad = row * ((channels + 3) / 4) + channel / 4;
    return (quad * pixels + number - plane * pixels) * 4 + channel % 4;
}

// An `item`'s element with this `number` in C order, through the operand's view.
DEVICE uint operand(uint which, uint item, uint number) {
    uint entry = which == 0 ? first_entry : which == 1 ? second_entry : third_entry;
    uint at = item * table[entry + 2] + table[entry + 3];
    // Vulkan's validation layer breaks a loop whose condition reads a buffer.
    uint end = table[entry + 4];
    NO_UNROLL for (uint axis = entry + 5; axis < end; axis += 2) {
        uint outer = number / table[axis];
        at += (number - outer * table[axis]) * table[axis + 1];
        number = outer;
    }
    at = place_of(at, table[entry], table[entry + 1]);
    return which == 0 ? first[at] : which == 1 ? second[at] : third[at];
}

DEVICE float float_operand(uint which, uint item, uint number) {
    return uintBitsToFloat(operand(which, item, number));
}

// The lanes after the last channel become zero, as CUDA's convolutions need.
DEVICE void store(uint number, uint word) {
    uint at = place_of(number, result_channels, result_pixels);
    results[at] = word;
    if (result_channels % 4 != 0 && number / result_pixels % result_channels + 1 == result_channels)
        for (uint lane = at + 1; lane % 4 != 0; lane++) results[lane] = 0;
}
