// Chooses each row's experts. A group takes a row, and a thread finds out how many experts beat its own.

CONSTANT uint MOST_CHOSEN = 64;

READS(0, float, scores)
READS(1, float, gains)
WRITES(2, float, results)
NUMBER(0, experts)
NUMBER(1, chosen)
NUMBER(2, normalises)

SHARED(uint, best, MOST_CHOSEN)

// In the order of the floats, with a place for NaNs too. So no two experts get one rank.
DEVICE uint order_of(uint at) {
    uint bits = floatBitsToUint(scores[at]);
    return bits >> 31 != 0 ? ~bits : bits | 0x80000000u;
}

DEVICE void run(uint row, uint thread) {
    uint first = row * stride_of(experts);
    for (uint expert = thread; expert < experts; expert += THREADS) {
        uint own = order_of(first + expert), rank = 0;
        OVERLAP_LOADS for (uint other = 0; other < experts; other++) {
            uint its = order_of(first + other);
            rank += its > own || (its == own && other < expert) ? 1 : 0;
        }
        if (rank < chosen) best[rank] = expert;
    }
    barrier();
    for (uint choice = thread; choice < chosen; choice += THREADS) {
        float largest = scores[first + best[0]], total = 0.f;
        for (uint at = 0; at < (normalises != 0 ? chosen : experts); at++)
            total += exp(scores[first + (normalises != 0 ? best[at] : at)] - largest);
        uint expert = best[choice], at = row * stride_of(2 * chosen) + choice;
        results[at] = float(expert);
        results[at + chosen] = exp(scores[first + expert] - largest) / total * gains[expert];
    }
}
