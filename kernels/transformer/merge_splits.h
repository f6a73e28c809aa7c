// Ends the softmax of attention that was split over groups. A thread makes one value.

// For each row, head and split: the weighted values, the largest score, and the weights' total.
READS(0, float, partials)
WRITES(1, float, results)
NUMBER(0, rows)
NUMBER(1, columns)
NUMBER(2, head_dim)
NUMBER(3, splits)

DEVICE void run(uint group, uint thread) {
    uint at = group * THREADS + thread, row = at / columns;
    if (row >= rows) return;
    uint stride = head_dim + 2, first = at / head_dim * splits * stride,
         end = first + splits * stride;
    float largest = partials[first + head_dim], sum = 0.f, total = 0.f;
    OVERLAP_LOADS for (uint split = first; split < end; split += stride) largest =
        max(largest, partials[split + head_dim]);
    OVERLAP_LOADS for (uint split = first; split < end; split += stride) {
        float weight = exp(partials[split + head_dim] - largest);
        sum += weight * partials[split + at % head_dim];
        total += weight * partials[split + head_dim + 1];
    }
    results[row * stride_of(columns) + at % columns] = sum / total;
}
