#version 450

#include "dialect.glsl"

#include "../../kernels/transformer/rowwise.h"
