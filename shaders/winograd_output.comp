// Turns the points' products into tiles of the output.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"
#include "winograd.glsl"
#include "epilogue.glsl"

vec4[OUTPUTS] to_outputs(vec4 points[SIDE]) {
    vec4 near_even = points[1] + points[2], near_odd = points[1] - points[2];
    vec4 far_even = points[3] + points[4], far_odd = points[3] - points[4];
    return vec4[](points[0] + near_even + far_even,
                  NEAR * near_odd + FAR * far_odd,
                  NEAR * NEAR * near_even + FAR * FAR * far_even,
                  NEAR * NEAR * NEAR * near_odd + FAR * FAR * FAR * far_odd + points[5]);
}

void main() {
    uint tile = own_tile(), quad = workgroup().y;
    if (tile >= pass_tiles()) return;

    vec4 columns[SIDE][OUTPUTS];
    [[unroll]] for (uint x = 0; x < SIDE; x++) {
        vec4 points[SIDE];
        [[unroll]] for (uint y = 0; y < SIDE; y++) {
            points[y] = source[((y * SIDE + x) * pass.target.quads + quad) * pass_tiles() + tile];
        }
        columns[x] = to_outputs(points);
    }
    uvec3 at = first_output();
    uint corner = place(pass.target, at) + quad * plane(pass.target);
    vec4 first_sum = start(quad);
    // By the bits, because a compiler may take `isnan` for false.
    const uint EXPONENT = 0x7f800000;
    uvec4 largest_exponent = uvec4(0);
    [[unroll]] for (uint y = 0; y < OUTPUTS; y++) {
        vec4 sums[OUTPUTS] = to_outputs(vec4[](columns[0][y], columns[1][y], columns[2][y],
                                               columns[3][y], columns[4][y], columns[5][y]));
        [[unroll]] for (uint x = 0; x < OUTPUTS; x++) {
            uint down = y * DILATION_Y, across = x * DILATION_X;
            largest_exponent = max(largest_exponent, floatBitsToUint(sums[x]) & EXPONENT);
            if (at.y + down < pass.height && at.x + across < pass.width) {
                uint place = corner + down * pass.target.width + across;
                target[place] = finish(place, first_sum + sums[x]);
            }
        }
    }
    if (any(equal(largest_exponent, uvec4(EXPONENT)))) is_flagged = 1;
}
