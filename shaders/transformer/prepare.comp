#version 450
// variants: subgroups

#include "dialect.glsl"

#include "../../kernels/transformer/prepare.h"
