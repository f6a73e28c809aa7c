#version 450

#include "dialect.glsl"

#include "../../kernels/transformer/route.h"
