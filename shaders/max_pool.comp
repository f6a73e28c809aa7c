// The largest value in each window. A term is a tap. The workgroups' axes are pixels and quads.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"
#include "window.glsl"

layout(local_size_x_id = 9) in;

// A NaN in either is kept. It is told by its bits, because a driver may take `isnan` to be false.
vec4 larger(vec4 a, vec4 b) {
    bvec4 a_is_nan = greaterThan(floatBitsToUint(a) << 1, uvec4(0xff000000u));
    bvec4 b_is_nan = greaterThan(floatBitsToUint(b) << 1, uvec4(0xff000000u));
    return mix(mix(max(a, b), a, a_is_nan), b, b_is_nan);
}

void main() {
    uint pixel = workgroup().x * gl_WorkGroupSize.x + gl_LocalInvocationID.x, quad = workgroup().y;
    if (pixel >= region_pixels()) return;
    uvec3 at = locate(pixel);
    Window window = window_of(at);
    uint result = place(pass.target, at) + quad * plane(pass.target);

    vec4 largest = vec4(uintBitsToFloat(0xff800000u));
    if (pass.is_first == 0) largest = target[result];
    for (uint tap = pass.first_term; tap < min(pass.end_term, TAPS); tap++) {
        uint place;
        if (find_tap(window, tap, place)) {
            largest = larger(largest, source[place + quad * plane(pass.source)]);
        }
    }
    target[result] = largest;
}
