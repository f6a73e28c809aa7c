// One layer's KV cache, in f16, with each head filled up with zeros to whole octets.
//
// Keys lie as page, head, octet, position, so that threads with a position each read neighbouring
// bytes. Values lie as page, head, position, octet, for threads that share out a head.

CONSTANT uint PAGE_POSITIONS = 32, NO_PAGE = 0xffffffffu;

// For each row: its sequence, its position, and the page that its own is first copied from.
READS(0, uvec4, positions)
READS(1, uint, page_tables)
NUMBER(0, heads)
// How many heads of queries share each of those.
NUMBER(1, sharers)
NUMBER(2, head_dim)
NUMBER(3, pages)
NUMBER(4, sequences)
NUMBER(5, table_len)

DEVICE uint octets() {
    return (head_dim + 7) / 8;
}

DEVICE uint query_stride() {
    return stride_of(heads * sharers * head_dim);
}

// Wrong numbers stay within the buffers.
DEVICE uint page_of(uint sequence, uint position) {
    uint entry = min(position / PAGE_POSITIONS, table_len - 1);
    return min(page_tables[min(sequence, sequences - 1) * stride_of(table_len) + entry], pages - 1);
}

DEVICE uint key_line(uint page, uint head, uint slot, uint octet) {
    return ((page * heads + head) * octets() + octet) * PAGE_POSITIONS + slot;
}

DEVICE uint value_line(uint page, uint head, uint slot, uint octet) {
    return ((page * heads + head) * PAGE_POSITIONS + slot) * octets() + octet;
}
