// Turns tiles of the input into points.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"
#include "winograd.glsl"

vec4[SIDE] to_points(vec4 pixels[SIDE]) {
    const float NEAR2 = NEAR * NEAR, FAR2 = FAR * FAR;
    // The two points of a pair share their even and their odd terms.
    vec4 near_even = pixels[4] - FAR2 * pixels[2], near_odd = pixels[3] - FAR2 * pixels[1];
    vec4 far_even = pixels[4] - NEAR2 * pixels[2], far_odd = pixels[3] - NEAR2 * pixels[1];
    return vec4[](NEAR2 * FAR2 * pixels[0] - (NEAR2 + FAR2) * pixels[2] + pixels[4],
                  near_even + NEAR * near_odd, near_even - NEAR * near_odd,
                  far_even + FAR * far_odd, far_even - FAR * far_odd,
                  NEAR2 * FAR2 * pixels[1] - (NEAR2 + FAR2) * pixels[3] + pixels[5]);
}

void main() {
    uint tile = own_tile(), quad = workgroup().y;
    if (tile >= pass_tiles()) return;
    if (pass.is_first != 0 && tile == 0 && quad == 0) is_flagged = 0;

    uvec3 at = first_output();
    uint corner = place(pass.source, at) + quad * plane(pass.source);
    // A lane past the last channel meets a weight of zero, but may hold a NaN.
    bvec4 is_channel = lessThan(4 * quad + uvec4(0, 1, 2, 3), uvec4(pass.end_channel));
    vec4 rows[SIDE][SIDE];
    [[unroll]] for (uint y = 0; y < SIDE; y++) {
        vec4 pixels[SIDE];
        [[unroll]] for (uint x = 0; x < SIDE; x++) {
            uint down = y * DILATION_Y, across = x * DILATION_X;
            pixels[x] = vec4(0);
            if (pass.source.y + at.y + down < pass.source.height &&
                pass.source.x + at.x + across < pass.source.width) {
                vec4 pixel = source[corner + down * pass.source.width + across];
                pixels[x] = mix(vec4(0), pixel, is_channel);
            }
        }
        rows[y] = to_points(pixels);
    }
    [[unroll]] for (uint x = 0; x < SIDE; x++) {
        vec4 points[SIDE] = to_points(
            vec4[](rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]));
        [[unroll]] for (uint y = 0; y < SIDE; y++) {
            target[((y * SIDE + x) * pass.source.quads + quad) * pass_tiles() + tile] = points[y];
        }
    }
}
