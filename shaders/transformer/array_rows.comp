#version 450

#include "dialect.glsl"

#include "../../kernels/transformer/array_rows.h"
