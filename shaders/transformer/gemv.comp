#version 450
// variants: subgroups byte_dot subgroups+byte_dot

#include "dialect.glsl"

layout(constant_id = 2) const uint FORMAT = 0;
layout(constant_id = 3) const uint TOKENS = 1;
layout(constant_id = 4) const uint ROWS = 4;
layout(constant_id = 5) const uint SLABS_AHEAD = 1;

#include "../../kernels/transformer/gemv.h"
