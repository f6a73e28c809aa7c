// The mean of each plane. A term is a pixel of the input's part. The workgroups' axes are images
// and quads, and their size is a power of two.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"

layout(local_size_x_id = 9) in;

shared vec4 sums[gl_WorkGroupSize.x];

void main() {
    uint thread = gl_LocalInvocationID.x, image = workgroup().x, quad = workgroup().y;
    uint planes = (pass.source.image + image) * pass.source.quads + quad - pass.source.first_quad;
    vec4 sum = vec4(0);
    for (uint term = pass.first_term + thread; term < pass.end_term; term += gl_WorkGroupSize.x) {
        sum += source[planes * plane(pass.source) + term];
    }
    sums[thread] = sum;
    for (uint rest = gl_WorkGroupSize.x / 2; rest > 0; rest /= 2) {
        barrier();
        if (thread < rest) sums[thread] += sums[thread + rest];
    }
    if (thread == 0) {
        uint result = place(pass.target, uvec3(0, 0, image)) + quad;
        target[result] = sums[0] * pass.scale + (pass.is_first == 0 ? target[result] : vec4(0));
    }
}
