// Any convolution. The im2col matrix is gathered into shared memory, a tile at a time.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"
#include "window.glsl"

layout(binding = 5) readonly buffer Flag { uint is_flagged; };

bool is_needed() {
    return pass.waits_for_flag == 0 || is_flagged != 0;
}

#include "tiled_product.glsl"
