// Filters of 1×1 with no stride and no padding, where an output reads its own pixel.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"

const uint TAPS = 1;

struct Window {
    uint place;
};

Window window_of(uvec3 at) {
    return Window(place(pass.source, at));
}

bool find_tap(Window window, uint tap, out uint place) {
    place = window.place;
    return true;
}

bool is_needed() {
    return true;
}

#include "tiled_product.glsl"
