// One filter for each channel. A term is a tap, and the weights have a row of them for each quad.
// The workgroups' axes are pixels and quads.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"
#include "window.glsl"
#include "epilogue.glsl"

layout(local_size_x_id = 9) in;
layout(constant_id = 11) const uint THREAD_PIXELS = 1;

void main() {
    uint first = workgroup().x * gl_WorkGroupSize.x * THREAD_PIXELS + gl_LocalInvocationID.x;
    uint quad = workgroup().y;
    Window windows[THREAD_PIXELS];
    vec4 sums[THREAD_PIXELS], first_sum = start(quad);
    [[unroll]] for (uint at = 0; at < THREAD_PIXELS; at++) {
        windows[at] = window_of(locate(first + at * gl_WorkGroupSize.x));
        sums[at] = first_sum;
    }
    for (uint tap = pass.first_term; tap < pass.end_term; tap++) {
        vec4 weight = weights[(quad - pass.first_row) * TAPS + tap];
        [[unroll]] for (uint at = 0; at < THREAD_PIXELS; at++) {
            uint place;
            vec4 pixel = vec4(0);
            if (find_tap(windows[at], tap, place)) {
                pixel = source[place + quad * plane(pass.source)];
            }
            sums[at] += weight * pixel;
        }
    }
    [[unroll]] for (uint at = 0; at < THREAD_PIXELS; at++) {
        uint pixel = first + at * gl_WorkGroupSize.x;
        uint place = place(pass.target, locate(pixel)) + quad * plane(pass.target);
        if (pixel < region_pixels()) target[place] = finish(place, sums[at]);
    }
}
