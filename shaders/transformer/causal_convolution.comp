#version 450

#include "dialect.glsl"

#include "../../kernels/transformer/causal_convolution.h"
