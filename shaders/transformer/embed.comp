#version 450

#include "dialect.glsl"

layout(constant_id = 2) const uint FORMAT = 0;

#include "../../kernels/transformer/embed.h"
