// What the recurrent kernels share. A thread has its part of every cell to itself, and goes through
// the rows in their order, so they need no barrier.

CONSTANT uint FRESH = 0xffffffffu;

// For each row: the cell that it reads, and the cell that it writes.
READS(0, uvec4, moves)
READS(1, float, constants)
WRITES(2, float, states)
WRITES(3, float, results)
NUMBER(0, first_row)
NUMBER(1, end_row)
NUMBER(2, columns)
NUMBER(3, cells)
// The floats of one column in a cell. Neighbouring columns lie side by side.
NUMBER(4, depth)

// Wrong numbers stay within the buffer.
DEVICE uint state_index(uint cell, uint at, uint column) {
    return (min(cell, cells - 1) * depth + at) * columns + column;
}

DEVICE float state_at(uint cell, uint at, uint column) {
    float stored = states[state_index(cell, at, column)];
    return cell == FRESH ? 0.f : stored;
}
