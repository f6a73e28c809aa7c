// A convolution as a matrix product of filters by pixels, tiled for shared memory and registers.
//
// A term is one tap of one quad of a group's channels. The weights have a row for each four filters
// of a group, and in it four vec4 for each term: a 4×4 matrix that takes a quad of channels to a
// quad of filters. The workgroups' axes are pixels, rows and groups.
//
// The including shader defines `Window`, `window_of`, `find_tap`, `TAPS` and `is_needed`.

#include "epilogue.glsl"

layout(constant_id = 6) const uint GROUP_CHANNELS = 4;
layout(constant_id = 7) const uint GROUP_FILTERS = 4;
layout(constant_id = 8) const bool HAS_GROUPS = false;

// All of a tile's sizes are powers of two.
layout(local_size_x_id = 9) in;
layout(constant_id = 10) const uint THREADS_ACROSS = 1;
layout(constant_id = 11) const uint THREAD_PIXELS = 1;
layout(constant_id = 12) const uint THREAD_ROWS = 1;
layout(constant_id = 13) const uint TILE_TERMS = 1;

const uint THREADS = gl_WorkGroupSize.x;
const uint THREADS_DOWN = THREADS / THREADS_ACROSS;
const uint TILE_PIXELS = THREADS_ACROSS * THREAD_PIXELS;
const uint TILE_ROWS = THREADS_DOWN * THREAD_ROWS;
const uint PIXEL_CELLS = TILE_TERMS * TILE_PIXELS;
const uint WEIGHT_CELLS = TILE_ROWS * TILE_TERMS * 4;
// With one thread along the pixels, each weight has one reader, which takes it straight from memory.
const bool SHARES_WEIGHTS = THREADS_ACROSS > 1;
// What each thread fetches for each step.
const uint PIXEL_LOADS = (PIXEL_CELLS + THREADS - 1) / THREADS;
const uint WEIGHT_LOADS = (WEIGHT_CELLS + THREADS - 1) / THREADS;
const uint WINDOWS = (TILE_PIXELS + THREADS - 1) / THREADS;

const uint GROUP_ROWS = (GROUP_FILTERS + 3) / 4;
const uint TERMS = (GROUP_CHANNELS + 3) / 4 * TAPS;
// Otherwise groups start within a quad, and their channels are moved one by one.
const bool READS_QUADS = !HAS_GROUPS || GROUP_CHANNELS % 4 == 0;
const bool WRITES_QUADS = !HAS_GROUPS || GROUP_FILTERS % 4 == 0;

shared vec4 pixel_tile[PIXEL_CELLS];
shared vec4 weight_tile[WEIGHT_CELLS];

bool is_bound(uint quad) {
    return quad - pass.source.first_quad < pass.source.quads;
}

// A lane that is none of the group's channels must be zero: its weight is, but it may hold a NaN.
vec4 load_pixel(Window window, uint term) {
    uint place, first = term / TAPS * 4, channel = workgroup().z * GROUP_CHANNELS + first;
    vec4 value = vec4(0);
    if (!find_tap(window, term % TAPS, place) || term >= pass.end_term) return value;
    if (READS_QUADS) {
        if (is_bound(channel / 4)) value = source[place + channel / 4 * plane(pass.source)];
        if (GROUP_CHANNELS % 4 == 0) return value;
        return mix(vec4(0), value, lessThan(first + uvec4(0, 1, 2, 3), uvec4(GROUP_CHANNELS)));
    }
    [[unroll]] for (uint lane = 0; lane < 4; lane++, channel++) {
        if (first + lane < GROUP_CHANNELS && is_bound(channel / 4)) {
            value[lane] = source[place + channel / 4 * plane(pass.source)][channel % 4];
        }
    }
    return value;
}

vec4 load_weight(uint cell, uint first_term) {
    uint row = workgroup().y * TILE_ROWS + cell / (TILE_TERMS * 4);
    uint column = first_term * 4 + cell % (TILE_TERMS * 4);
    row += workgroup().z * GROUP_ROWS - pass.first_row;
    if (row >= pass.rows || column >= pass.end_term * 4) return vec4(0);
    return weights[row * TERMS * 4 + column];
}

bool is_in_region(uint channel) {
    return channel >= pass.first_channel && channel < pass.end_channel;
}

void store(uint pixel_place, uint row, vec4 sum) {
    uint channel = workgroup().z * GROUP_FILTERS + row * 4;
    if (WRITES_QUADS) {
        uint place = pixel_place + channel / 4 * plane(pass.target);
        if (row < GROUP_ROWS && is_in_region(channel)) target[place] = finish(place, sum);
        return;
    }
    [[dont_unroll]] for (uint lane = 0; lane < 4; lane++, channel++) {
        uint place = pixel_place + channel / 4 * plane(pass.target);
        if (row * 4 + lane < GROUP_FILTERS && is_in_region(channel)) {
            target[place][channel % 4] = finish(place, vec4(sum[lane]))[channel % 4];
        }
    }
}

void main() {
    if (!is_needed()) return;
    uint thread = gl_LocalInvocationID.x, first_pixel = workgroup().x * TILE_PIXELS;
    // A thread's pixels lie a row of threads apart, so that neighbours touch neighbouring memory.
    uint across = thread % THREADS_ACROSS, down = thread / THREADS_ACROSS;
    uint first_row = workgroup().y * TILE_ROWS + down;

    Window windows[WINDOWS];
    [[unroll]] for (uint at = 0; at < WINDOWS; at++) {
        windows[at] = window_of(locate(first_pixel + (thread + at * THREADS) % TILE_PIXELS));
    }
    vec4 sums[THREAD_ROWS * THREAD_PIXELS];
    [[unroll]] for (uint y = 0; y < THREAD_ROWS; y++) {
        vec4 sum = start(workgroup().z * GROUP_ROWS + first_row + y * THREADS_DOWN);
        [[unroll]] for (uint x = 0; x < THREAD_PIXELS; x++) sums[y * THREAD_PIXELS + x] = sum;
    }

    // Each round fetches one step into registers, and meanwhile multiplies the step before.
    for (uint term = pass.first_term;; term += TILE_TERMS) {
        vec4 next_pixels[PIXEL_LOADS], next_weights[WEIGHT_LOADS];
        [[unroll]] for (uint at = 0; at < PIXEL_LOADS; at++) {
            uint cell = (thread + at * THREADS) % PIXEL_CELLS;
            next_pixels[at] = load_pixel(windows[at % WINDOWS], term + cell / TILE_PIXELS);
        }
        [[unroll]] for (uint at = 0; at < WEIGHT_LOADS; at++) {
            uint cell = (thread + at * THREADS) % WEIGHT_CELLS;
            if (SHARES_WEIGHTS) next_weights[at] = load_weight(cell, term);
        }

        if (term != pass.first_term) {
            [[unroll]] for (uint step = 0; step < TILE_TERMS; step++) {
                vec4 pixels[THREAD_PIXELS];
                [[unroll]] for (uint x = 0; x < THREAD_PIXELS; x++) {
                    pixels[x] = pixel_tile[step * TILE_PIXELS + x * THREADS_ACROSS + across];
                }
                [[unroll]] for (uint y = 0; y < THREAD_ROWS; y++) {
                    uint first = ((y * THREADS_DOWN + down) * TILE_TERMS + step) * 4;
                    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
                        vec4 weight = SHARES_WEIGHTS ? weight_tile[first + lane]
                                                     : load_weight(first + lane, term - TILE_TERMS);
                        [[unroll]] for (uint x = 0; x < THREAD_PIXELS; x++) {
                            sums[y * THREAD_PIXELS + x] += weight * pixels[x][lane];
                        }
                    }
                }
            }
        }
        if (term >= pass.end_term) break;

        barrier();
        [[unroll]] for (uint at = 0; at < PIXEL_LOADS; at++) {
            uint cell = thread + at * THREADS;
            if (PIXEL_CELLS >= THREADS || cell < PIXEL_CELLS) pixel_tile[cell] = next_pixels[at];
        }
        [[unroll]] for (uint at = 0; at < WEIGHT_LOADS; at++) {
            uint cell = thread + at * THREADS;
            if (SHARES_WEIGHTS && (WEIGHT_CELLS >= THREADS || cell < WEIGHT_CELLS)) {
                weight_tile[cell] = next_weights[at];
            }
        }
        barrier();
    }

    [[unroll]] for (uint x = 0; x < THREAD_PIXELS; x++) {
        uint pixel = first_pixel + x * THREADS_ACROSS + across;
        uint pixel_place = place(pass.target, locate(pixel));
        [[unroll]] for (uint y = 0; y < THREAD_ROWS; y++) {
            uint row = first_row + y * THREADS_DOWN;
            if (pixel < region_pixels()) store(pixel_place, row, sums[y * THREAD_PIXELS + x]);
        }
    }
}
