// The pixels that an output reads.

layout(constant_id = 0) const uint TAPS_Y = 1;
layout(constant_id = 1) const uint TAPS_X = 1;
layout(constant_id = 2) const uint STRIDE_Y = 1;
layout(constant_id = 3) const uint STRIDE_X = 1;
layout(constant_id = 4) const uint DILATION_Y = 1;
layout(constant_id = 5) const uint DILATION_X = 1;

const uint TAPS = TAPS_Y * TAPS_X;

struct Window {
    // Of the first tap, which may be outside the part.
    uint place, y, x;
};

Window window_of(uvec3 at) {
    at.xy *= uvec2(STRIDE_X, STRIDE_Y);
    return Window(place(pass.source, at), pass.source.y + at.y, pass.source.x + at.x);
}

// False in the padding, and in other parts of the input.
bool find_tap(Window window, uint tap, out uint place) {
    uint down = tap / TAPS_X * DILATION_Y, across = tap % TAPS_X * DILATION_X;
    place = window.place + down * pass.source.width + across;
    return window.y + down < pass.source.height && window.x + across < pass.source.width;
}
