// Causal grouped-query attention on tensor cores, with queries and weights rounded to f16.
//
// A warp takes 16 queries through chunks of 16 positions, and loads keys and values straight into
// the registers that `mma` wants them in. In a tile of 64 queries each warp has its own. In one of
// 16, for decoding, all have the same, and take turns on the chunks.
//
// With g = lane / 4 and t = lane % 4, a lane has the queries g and g + 8. Of the keys it loads the
// positions g and g + 8, in every fourth octet from t on. Its scores, and the values that it loads,
// are of the positions 2t, 2t + 1, and those 8 further, in every eighth octet from g on.

#include "dialect.cuh"

// A head has at most OCTETS, and is filled up to them with zeros in the queries.
template <uint OCTETS>
struct Attention : Kernel {
    CONSTANT uint THREADS = 128, WARPS = 4, QUERIES = 64, CHUNK = 16;
#include "attending.h"

    // First the queries in f16, and at last half of each warp's sums, with a line for the softmax.
    CONSTANT uint QUADS = 2 * OCTETS, STRIDE = QUADS + 1;
    SHARED(uvec4, lines, QUERIES*(OCTETS + 1))

    const uint thread = threadIdx.x, warp = thread / 32, g = thread % 32 / 4, t = thread % 4;
    const uint split = blockIdx.x % splits, head = blockIdx.x / splits % heads;
    // Later queries see more, so they begin first.
    const uint first_query = (gridDim.x - 1 - blockIdx.x) / splits / heads * tile_len;
    const uint count = min(tile_len, rows* sharers - first_query);
    const bool takes_turns = tile_len <= 16;
    const uint first_own = takes_turns ? 0 : 16 * warp;

    // The online softmax of this lane's two queries.
    struct State {
        float largest[2] = {HIDDEN, HIDDEN}, totals[2] = {};
        float sums[OCTETS][4] = {};
    };

    // What some queries of one sequence see together. Any other position may hold anything.
    struct Span {
        uint sequence, start, reach;

        DEVICE uint slot_near(uint position) const {
            return min(max(position, start), reach - 1) % PAGE_POSITIONS;
        }
    };

    DEVICE void load_tile() {
        CONSTANT uint PAIRS = 4 * OCTETS;
        const uint dimension = thread % PAIRS * 2;
        _Pragma("unroll 8") for (uint query = thread / PAIRS; query < count;
                                 query += THREADS / PAIRS) {
            const uvec2 own = row_and_head(head, first_query + query);
            const float* pair = &queries[own.x * query_stride() + own.y * head_dim + dimension];
            ((uint*)&lines[query * (OCTETS + 1)])[dimension / 2] = to_halves(
                dimension < head_dim ? pair[0] : 0.f, dimension + 1 < head_dim ? pair[1] : 0.f);
        }
        find_queries(first_query, count, thread);
        barrier();
    }

    DEVICE void load_keys(uvec4 (&own)[OCTETS / 4][2], Span span, uint page, uint chunk) {
        UNROLL for (uint at = 0; at < OCTETS / 2; at++) {
            const uint slot = span.slot_near(chunk + at % 2 * 8 + g);
            own[at / 2][at % 2] =
                keys[key_line(page, head, slot, min(at / 2 * 4 + t, octets() - 1))];
        }
    }

    DEVICE void load_values(uvec4 (&own)[OCTETS / 8][4], Span span, uint page, uint chunk) {
        UNROLL for (uint at = 0; at < OCTETS / 2; at++) {
            const uint slot = span.slot_near(chunk + at % 4 / 2 * 8 + 2 * t + at % 2);
            const uint line = value_line(page, head, slot, min(at / 4 * 8 + g, octets() - 1));
            own[at / 4][at % 4] = ((const uvec4*)values)[line];
        }
    }

    DEVICE void score(float (&scores)[2][4], const uvec4 (&own_keys)[OCTETS / 4][2]) {
        const uvec4* upper = &lines[min(first_own + g, count - 1) * (OCTETS + 1) + t];
        const uvec4* lower = &lines[min(first_own + g + 8, count - 1) * (OCTETS + 1) + t];
        UNROLL for (uint at = 0; at < OCTETS / 4; at++) {
            const uvec4 a = upper[4 * at], b = lower[4 * at];
            UNROLL for (uint n = 0; n < 2; n++) {
                const uvec4 key = own_keys[at][n];
                mma_halves(scores[n], {a.x, b.x, a.y, b.y}, key.x, key.y);
                mma_halves(scores[n], {a.z, b.z, a.w, b.w}, key.z, key.w);
            }
        }
    }

    // Turns a query's scores into weights. It sees `len` positions, of which the chunk's first is
    // number `offset`.
    DEVICE void weigh(State& state, float (&scores)[2][4], uint query, uint offset, uint len) {
        float largest = state.largest[query];
        UNROLL for (uint at = 0; at < 4; at++) {
            float& own = scores[at / 2][2 * query + at % 2];
            // Far enough below any largest score to get the exact weight 0.
            own = offset + at / 2 * 8 + 2 * t + at % 2 < len ? own * uintBitsToFloat(scale_bits)
                                                             : 2.f * HIDDEN;
            largest = max(largest, own);
        }
        largest = max(largest, lane_xor(largest, 1));
        largest = max(largest, lane_xor(largest, 2));
        if (largest > state.largest[query]) {
            const float kept = exp(state.largest[query] - largest);
            state.largest[query] = largest, state.totals[query] *= kept;
            UNROLL for (uint at = 0; at < 2 * OCTETS; at++)
                state.sums[at / 2][2 * query + at % 2] *= kept;
        }
        UNROLL for (uint at = 0; at < 4; at++) {
            float& own = scores[at / 2][2 * query + at % 2];
            state.totals[query] += own = exp(own - largest);
        }
    }

    DEVICE void add_values(State& state, const float (&weights)[2][4],
                           const uvec4 (&own)[OCTETS / 8][4]) {
        uint factors[4];
        UNROLL for (uint at = 0; at < 4; at++) factors[at] =
            to_halves(weights[at / 2][at % 2 * 2], weights[at / 2][at % 2 * 2 + 1]);
        UNROLL for (uint n = 0; n < OCTETS; n++) {
            const uvec4* four = own[n / 8];
            const uint word = n % 8 / 2, halves = n % 2 == 0 ? 0x5410 : 0x7632;
            mma_halves(state.sums[n], factors, __byte_perm(four[0][word], four[1][word], halves),
                       __byte_perm(four[2][word], four[3][word], halves));
        }
    }

    // For the queries from `begin` to `end`. The warp's others see nothing meanwhile.
    DEVICE void attend(State& state, Span span, uint begin, uint end) {
        uint starts[2], lens[2];
        UNROLL for (uint at = 0; at < 2; at++) {
            const uint query = first_own + g + 8 * at;
            starts[at] = start_of(query);
            lens[at] = query >= begin && query < end ? reaches[query] - starts[at] : 0;
        }
        const uint turn = takes_turns ? split * WARPS + warp : split;
        const uint stride = CHUNK * splits * (takes_turns ? WARPS : 1);
        uint chunk = (span.start / CHUNK + turn) * CHUNK;
        if (chunk >= span.reach) return;

        // Each load is begun well before its use, where the registers hold keys and values at once.
        constexpr bool LOADS_EARLY = OCTETS <= 16;
        uvec4 own_keys[OCTETS / 4][2], own_values[OCTETS / 8][4];
        uint page = page_of(span.sequence, chunk), next = page_of(span.sequence, chunk + stride);
        if (LOADS_EARLY) load_keys(own_keys, span, page, chunk);
        NO_UNROLL for (; chunk < span.reach; chunk += stride) {
            if (LOADS_EARLY) load_values(own_values, span, page, chunk);
            else load_keys(own_keys, span, page, chunk);
            float scores[2][4] = {};
            score(scores, own_keys);
            if (LOADS_EARLY && chunk + stride < span.reach)
                load_keys(own_keys, span, next, chunk + stride);
            UNROLL for (uint at = 0; at < 2; at++)
                weigh(state, scores, at, chunk - starts[at], lens[at]);
            if (!LOADS_EARLY) load_values(own_values, span, page, chunk);
            page = next, next = page_of(span.sequence, chunk + 2 * stride);
            add_values(state, scores, own_values);
        }
    }

    // The first or the second `half` of each warp's queries, with those of all warps added up if
    // they took turns.
    DEVICE void store(const State& state, uint half) {
        vec4* const all = (vec4*)lines;
        float total = state.totals[half];
        total += lane_xor(total, 1), total += lane_xor(total, 2);
        barrier();
        vec4* const row = &all[(8 * warp + g) * STRIDE];
        UNROLL for (uint at = 0; at < OCTETS / 2; at++) {
            const uint n = at / 2 * 4, i = 2 * half + at % 2;
            row[2 * (n / 8 * 8 + 2 * t + at % 2) + n % 8 / 4] = {
                state.sums[n][i], state.sums[n + 1][i], state.sums[n + 2][i], state.sums[n + 3][i]};
        }
        if (t == 0) row[QUADS] = {state.largest[half], total, 0.f, 0.f};
        barrier();

        const uint quad = thread % QUADS, own_rows = takes_turns ? 8 : 8 * WARPS;
        NO_UNROLL for (uint at = thread / QUADS; at < own_rows; at += THREADS / QUADS) {
            const uint query = at / 8 * 16 + 8 * half + at % 8;
            if (query >= count) return;
            float largest = HIDDEN, total = 0.f;
            vec4 sum = 0.f;
            for (uint other = at; other < 8 * WARPS; other += own_rows)
                largest = max(largest, all[other * STRIDE + QUADS].x);
            for (uint other = at; other < 8 * WARPS; other += own_rows) {
                const vec4 softmax = all[other * STRIDE + QUADS];
                const float weight = exp(softmax.x - largest);
                sum += all[other * STRIDE + quad] * weight, total += softmax.y * weight;
            }
            finish(row_and_head(head, first_query + query), split, quad, sum, largest, total);
        }
    }

    DEVICE void run(uint, uint) {
        load_tile();
        State state;
        // A warp's queries may hold the ends of several sequences.
        const uint end_own = min(first_own + 16, count);
        NO_UNROLL for (uint begin = first_own, end = begin; begin < end_own; begin = end) {
            Span span = {owners[begin], start_of(begin), 0};
            for (; end < end_own && owners[end] == span.sequence; end++)
                span.start = min(span.start, start_of(end)),
                span.reach = max(span.reach, reaches[end]);
            attend(state, span, begin, end);
        }
        store(state, 0);
        if (count > 8) store(state, 1);
    }
};

// `kernels.rs` in graph-cuda names them.
ENTRY(attention_to_64, 4, Attention<8>)
ENTRY(attention_to_128, 2, Attention<16>)
ENTRY(attention_to_256, 2, Attention<32>)
