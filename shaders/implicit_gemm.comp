// Any convolution. The im2col matrix is gathered into shared memory, a tile at a time.
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_GOOGLE_include_directive : require

#include "pass.glsl"
#include "window.glsl"
#include "tiled_product.glsl"
