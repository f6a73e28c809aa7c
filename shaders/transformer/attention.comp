#version 450
// variants: subgroups

#include "dialect.glsl"

layout(constant_id = 2) const uint QUERIES = 4;
layout(constant_id = 3) const uint MOST_OCTETS = 8;

#include "../../kernels/transformer/attention.h"
