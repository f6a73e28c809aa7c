#version 450

#include "dialect.glsl"

#include "../../kernels/transformer/delta_rule.h"
